"""Evaluations between iterations: each is reported once, and leaves training's batches alone."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from bridge_server.run import status_text
from tests.support.harness import bench, chunk_collector, play_env, preset_config, spaces_of

LENGTH, COPIES, BATCH = 60, 4, 32
PERIODIC = {"evaluation_interval": 1, "evaluation_duration": 2}


class Clock(gymnasium.Env):
    """It observes its step. Each episode pays more than the one before."""

    observation_space = spaces.Box(0, LENGTH, (1,))
    action_space = spaces.Discrete(2)
    episodes = 0

    def reset(self, *, seed=None, options=None):
        self.steps, self.episodes = 0, self.episodes + 1
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        over = self.steps == LENGTH
        return np.array([self.steps], np.float32), float(over * self.episodes), over, False, {}


def lines_of(run, count):
    run.adapter("gym", f"{__name__}:Clock", COPIES)
    return [run.trainer.train() for _ in range(count)]


@pytest.mark.parametrize(
    ("algo", "settings", "most"),
    [
        ("PPO", {}, BATCH + COPIES),
        ("PPO", {"model.use_lstm": True, "model.max_seq_len": 4}, BATCH + COPIES),
        ("APPO", {}, 2 * BATCH),
    ],
)
def test_batches_keep_their_size(algo, settings, most):
    with bench(algo, PERIODIC | settings) as run:
        lines = lines_of(run, 5)
    for counts in ([own["env_steps"] for own in lines], [own["steps"]["trained"] for own in lines]):
        assert max(np.diff([0, *counts])) <= most
    assert min(np.diff([own["steps"]["trained"] for own in lines])) >= BATCH
    steps = lines[-1]["steps"]
    assert steps["received"] == steps["trained"] + steps["queued"] + steps["evaluation"]


def test_steps_do_not_pile_up_where_an_evaluation_completes_the_episodes_of_a_batch():
    with bench("ES", PERIODIC) as run:
        lines = lines_of(run, 4)
    assert min(np.diff([own["steps"]["trained"] for own in lines])) > 0


def test_training_still_sees_every_part_of_episodes_that_outlast_a_batch():
    chunks, on_sample_end = chunk_collector()
    config = preset_config("PPO", on_sample_end=on_sample_end)
    with bench(config, PERIODIC | {"normalize_observations": False}) as run:
        lines_of(run, 10)
    seen = np.concatenate([chunk["observations"][:-1, 0] for chunk in chunks])
    thirds, _ = np.histogram(seen, 3, (0, LENGTH))
    assert min(thirds) > len(seen) / 6
    assert all((np.diff(chunk["observations"][:, 0]) == 1).all() for chunk in chunks)


def test_each_evaluation_is_in_one_line_and_the_summary_has_the_latest():
    with bench("PPO", PERIODIC | {"evaluation_interval": 2}) as run:
        lines = lines_of(run, 7)
        status = run.trainer.status()
    assert [bool(line["evaluation"]) for line in lines] == [False, True] * 3 + [False]
    first, second, third = (line["evaluation"]["episode_return_mean"] for line in lines[1::2])
    assert first < second < third == status["evaluation"]["episode_return_mean"]
    assert f"evaluation: mean return {third:g}, after iteration 6" in status_text.details(status)


def test_no_line_repeats_an_evaluation_that_was_called_for():
    with bench("PPO") as run:
        run.start(play_env, Clock(), **spaces_of(Clock))
        result = run.trainer.evaluate(2)
        assert run.trainer.train()["evaluation"] == {}
        shown = run.trainer.status()["evaluation"]
    assert shown["episode_return_mean"] == result["episode_return_mean"] == 1.5
