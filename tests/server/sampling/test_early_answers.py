"""A lone client is answered before its Step is booked. That must change nothing but the wait."""

import collections
import contextlib
import math
import threading

import numpy as np
import pytest
import tree

from bridge_client.wire import messages
from bridge_server.errors import TrainingDiverged
from bridge_server.hub.early_answer import EarlyAnswer
from tests.server.sampling.raw_steps import ACT, END, OPENING, Wire
from tests.support.harness import bench, chunk_collector, preset_config
from tests.support.wire import PATIENCE_S, in_thread


@pytest.fixture
def ways(monkeypatch):
    """Counts the Replies that have gone early: after a full check, and to an expected Step."""
    counts = collections.Counter()

    def count(name):
        def counting(*arguments):
            result = real(*arguments)
            counts[name] += result is not False
            return result

        real = getattr(EarlyAnswer, name)
        monkeypatch.setattr(EarlyAnswer, name, counting)

    count("send")
    count("send_expected")
    return counts


@pytest.mark.parametrize(
    ("kind", "env", "settings", "steady"),
    [
        ("gym", "CartPole-v1", {}, True),
        ("gym", "Pendulum-v1", {"normalize_observations": True, "frame_stack": 2}, True),
        ("gym", "tests.server.sampling.simulators:Mixed", {}, False),
        ("gym", "benchmarks.simulators:Camera", {}, True),
        ("pettingzoo", "sims.carry:parallel_env", {}, False),
    ],
)
def test_training_is_the_same_bit_for_bit(kind, env, settings, steady, ways):
    def train(early):
        chunks, collect = chunk_collector()
        with bench(preset_config("PPO", on_sample_end=collect), settings) as run:
            run.adapter(kind, env, num_envs=2)
            for actor in run.trainer.algorithm.env_runner.policy_set.actors.values():
                actor.decides_early &= early
            run.train_until(lambda line: line["iteration"] == 4)
            return [{**chunk, "id": 0} for chunk in chunks], run.weights()

    plain = train(early=False)
    assert not ways.total()
    tree.map_structure(np.testing.assert_array_equal, train(early=True), plain)
    assert ways["send"]
    assert bool(ways["send_expected"]) == steady


@contextlib.contextmanager
def expecting(ways):
    """Yields a client whose next Step is expected to be like its last."""
    with bench() as run:
        hub, over = run.trainer._hub, threading.Event()
        wire = Wire(hub)
        sampler = run.trainer.algorithm.env_runner.sampler
        run.serving = in_thread(sampler.run, over.is_set, least_steps=math.inf)
        assert hub.wait_for(lambda: sampler._early_below, PATIENCE_S)
        wire.send(**OPENING, rows=[asking()])
        wire.send(rows=[asking()])
        assert ways == {"send": 1, "send_expected": 1}
        try:
            yield run, wire
        finally:
            over.set()
            run.serving.exception(PATIENCE_S)


def asking(value=1.0, **fields):
    whole = {"lanes": [0], "kinds": [ACT], "rewards": [1.0]}
    return messages.Rows(**whole | {"observations": [np.float32(value).tobytes()]} | fields)


def test_the_reply_leaves_before_the_step_counts_and_a_repeat_gets_the_same(ways):
    with expecting(ways) as (run, wire):
        step, heard = messages.Step(sequence=9, rows=[asking()]), []

        def deliver(reply):
            heard.append((run.trainer.status()["env_steps"], reply.SerializeToString()))

        for _ in range(2):
            wire.hub.receive(wire.client, wire, step, deliver)
    (before, first), (after, second) = heard
    assert (before, after, first) == (1, 2, second)
    assert messages.Reply.FromString(first).sequence == 9


@pytest.mark.parametrize(
    ("fields", "refusal"),
    [
        ({"rows": [asking(math.nan)]}, "expected a finite number, got nan"),
        ({"rows": [asking(rewards=[math.nan])]}, "reward: expected a finite number"),
        ({"rows": [asking(rewards=[-1e300])]}, "reward: expected a number that fits"),
        ({"rows": [asking(rewards=[1, 1])]}, "2 rewards"),
        ({"rows": [asking(lanes=[1])]}, "lane 1 is not open"),
        ({"rows": [asking(role=1)]}, "role 1 was not declared"),
        ({"rows": [asking(observations=[b"abc"])]}, "expected 4 bytes"),
        ({"rows": [asking(observations=[], infos=["{}"])]}, "expected 1 columns"),
        ({"rows": [asking(infos=["["])]}, "expected a JSON object"),
        ({"rows": [asking(masks=[bytes(3)])]}, "mask"),
        ({"rows": [asking(), asking()]}, "its previous row has no answer yet"),
        ({"rows": [asking()], "last": True}, "it asks for an action as it ends"),
        ({"rows": [asking()], "ends": [messages.End()]}, "it asks for an action as it ends"),
        ({"rows": [asking()], "partial": True, **OPENING}, "episode 0 is open already"),
    ],
)
def test_a_bad_step_that_looks_like_the_expected_one_is_only_refused(fields, refusal, ways):
    with expecting(ways) as (run, wire):
        wire.replies.clear()
        wire.send(**fields)
        (reply,) = wire.replies
        assert refusal in reply.refusal
        assert wire.send(rows=[asking()]).actions
        assert run.trainer.status()["env_steps"] == 2


def test_what_an_unexpected_step_adds_is_heeded(ways):
    with expecting(ways) as (run, wire):
        for choice in [0, 1, 2] * 3:
            mask = np.arange(3) == choice
            (actions,) = wire.send(rows=[asking(masks=[mask.tobytes()])]).actions
            assert np.frombuffer(actions.columns[0], np.int64) == 1 + choice
        wire.send(rows=[asking()])
        wire.send(rows=[asking(-5.0)])
        wire.send(rows=[asking(infos=['{"a": 1}'])])
        wire.send(rewards=messages.Rewards(lanes=[0], values=[10]))
        wire.send(rows=[asking()])
        assert not wire.send(rows=[asking(kinds=[END])]).actions
        (chunk,) = run.trainer.algorithm.env_runner.sampler.take_rollout(cut_all=True).chunks
        assert wire.hub.watch.counts == {"observation": 1}
    assert chunk.rewards.tolist() == [1] * 13 + [11, 1]
    assert chunk.infos[-3:] == [{"a": 1}, {}, {}]
    assert chunk.terminated


def test_no_reply_is_filled_twice_since_its_message_would_grow_for_ever(ways):
    with expecting(ways) as (_, wire):
        replies = [wire.send(rows=[asking()]) for _ in range(3)]
    assert ([reply.sequence for reply in replies], ways["send_expected"]) == ([3, 4, 5], 4)


def test_new_options_go_with_the_next_reply(ways):
    with expecting(ways) as (_, wire):
        wire.hub.set_options({"level": 2})
        assert wire.send(rows=[asking()]).options == '{"level": 2}'


def test_a_second_client_ends_the_early_answers(ways):
    with expecting(ways) as (_, wire):
        other = Wire(wire.hub)
        assert other.send(rows=[asking()]).refusal == "lane 0 is not open."
        assert wire.send(rows=[asking()]).actions
        assert ways.total() == 2


def test_a_policy_that_has_diverged_ends_the_run_and_sends_no_action(ways):
    with expecting(ways) as (run, wire):
        run.trainer.algorithm.env_runner.module.policy_head.output.bias.data.fill_(math.nan)
        assert wire.send(rows=[asking()]) is None
        assert isinstance(run.serving.exception(PATIENCE_S), TrainingDiverged)


def test_after_a_fault_in_booking_the_client_is_not_blamed(ways, monkeypatch):
    with expecting(ways) as (run, wire):
        monkeypatch.setattr(
            "bridge_server.rllib.acting.direct_actor.RolloutStorage.claim", lambda *_: 1 / 0
        )
        assert wire.send(rows=[asking()]).actions
        heard = len(wire.replies)
        wire.send(rows=[asking()])
        assert len(wire.replies) == heard  # It waits, until the run ends.
        assert isinstance(run.serving.exception(PATIENCE_S), ZeroDivisionError)
