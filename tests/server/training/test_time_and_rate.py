"""Where the time goes, and the rate of steps, by a clock that only the test moves."""

import time
import types

import pytest

from bridge_server.hub import client, hub
from bridge_server.sampling import metrics, sampler
from tests.support.harness import bench
from tests.support.processes import wait_until
from tests.support.wire import CHOICE, VECTOR, ZEROS

SPACES = {"observation_space": VECTOR, "action_space": CHOICE}


@pytest.fixture
def clock(monkeypatch):
    """It runs ahead of the real one by what the test has `skipped`."""
    clock = types.SimpleNamespace(skipped=0.0, time=time.time)
    clock.monotonic = lambda: time.monotonic() + clock.skipped
    for module in (metrics, sampler, hub, client):
        monkeypatch.setattr(module, "time", clock)
    return clock


def play(simulator, run, clock, step_s):
    with simulator.start_episode() as episode:
        while True:
            episode.act(ZEROS)
            run.trainer.status()  # It waits until the Step is booked.
            clock.skipped += step_s()


def shares(run):
    before = run.train_until(lambda line: line["iteration"] == 1)["time_s"]
    after = run.train_until(lambda line: line["iteration"] == 3)["time_s"]
    spent = {part: after[part] - before[part] for part in after}
    return {part: seconds / sum(spent.values()) for part, seconds in spent.items()}


def each_update(run, action):
    backward = run.learner.backward
    run.learner.backward = lambda batch: (action(), backward(batch))[1]


@pytest.mark.parametrize("algo", ["PPO", "DQN"])
@pytest.mark.parametrize("slow", ["simulator", "learner"])
def test_the_time_goes_to_whoever_holds_the_run_up(clock, algo, slow):
    def update():
        own = run.trainer.algorithm.env_runner.sampler
        # An update that overlaps with sampling outlasts it.
        wait_until(lambda: own._enough() or run.futures[0].done(), "the simulator's steps")
        with own.paused():
            clock.skipped += 1000 * (slow == "learner")

    with bench(algo) as run:
        run.start(play, run, clock, lambda: 100 * (slow == "simulator"), **SPACES)
        each_update(run, update)
        assert shares(run)[slow] > 0.85


def test_the_rate_is_the_present_one(clock):
    step_s = 10.0
    with bench("PPO") as run:
        run.start(play, run, clock, lambda: step_s, **SPACES)
        for step_s in (10.0, 100.0, 20.0):  # The simulator reads it.
            run.trainer.train()
            assert run.trainer.status()["steps_per_s"] == pytest.approx(1 / step_s, rel=0.35)
