"""Steps whose actions a client chose, sent as the protocol has them, and what becomes of each."""

import re
import threading

import numpy as np
import pytest
from gymnasium import spaces

from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration, Role
from bridge_client.wire.limits import Limits
from bridge_server import Trainer
from bridge_server.hub.admission import Unready, Unsuited
from bridge_server.hub.consumer import Consumer
from bridge_server.hub.hub import Hub
from bridge_server.policy.actions import NEVER, ActionMap
from bridge_server.rllib.algorithms.multi_agent.team import TEAM
from bridge_server.rllib.export.live_export import LiveExport
from bridge_server.sampling import sampler
from sims.counter import Counter
from tests.server.sampling.raw_steps import (
    ACT,
    CHOICE,
    END,
    FALLBACK,
    LOGGED,
    OPENING,
    SAMPLED,
    SEEN,
    Wire,
)
from tests.support.harness import bench, play_env, preset_config, spaces_of
from tests.support.wire import PATIENCE_S

CREW = Declaration({"crew": Role(SEEN, CHOICE)}, True, None)
BOTH_ACTORS = pytest.mark.parametrize("callbacks", [{}, {"on_episode_step": lambda **_: None}])


def settle(run):
    """Takes in whatever waits, and returns the sampler."""
    engine = run.trainer.algorithm.env_runner
    engine.sampler.run(lambda: False, timeout_s=0)
    return engine.sampler


def rollout(run):
    return settle(run).take_rollout(cut_all=True).chunks


def steps_of(run):
    steps = run.trainer.status()["steps"]
    places = steps["trained"] + steps["queued"] + steps["evaluation"]
    assert steps["received"] == places + sum(steps["dropped"].values())
    return steps


def local(run):
    wire = Wire(run.trainer._hub, local_inference=True)
    assert wire.send() is None  # There is no policy yet.
    settle(run)
    return wire, wire.replies[-1].policy.version


@BOTH_ACTORS
@pytest.mark.parametrize("lstm", [False, True])
def test_an_upload_reaches_the_learner_as_it_happened(callbacks, lstm):
    settings = {"frame_stack": 2, "model": {"use_lstm": lstm, "max_seq_len": 4}}
    with bench(preset_config("PPO", **callbacks), settings) as run:
        wire, version = local(run)
        rows = wire.rows([SAMPLED] * 5 + [END], version)
        wire.send(**OPENING, rows=rows, ends=[messages.End()], policy_version=version)
        assert steps_of(run)["queued"] == 5
        (chunk,) = rollout(run)
        status = run.trainer.status()
    assert chunk.observations.tolist() == [[max(t - 1, 0), t] for t in range(6)]
    assert chunk.actions.tolist() == [0, 1, 2, 0, 1]
    assert chunk.outputs["action_logp"].tolist() == [-0.5] * 5
    assert chunk.terminated
    assert chunk.off_policy
    assert (status["env_steps"], status["episode_return_mean"]) == (5, 15)
    assert not wire.replies[-1].HasField("policy")


@pytest.mark.parametrize(("algo", "kept"), [("PPO", [0, 1, 7]), ("DQN", list(range(8)))])
def test_lag_is_reported_and_too_old_steps_are_dropped_where_it_matters(algo, kept):
    with bench(algo) as run:
        wire, old = local(run)
        wire.send(**OPENING, rows=wire.rows([SAMPLED] * 2, old), policy_version=old)
        settle(run)
        for _ in range(5):
            run.trainer.algorithm.send_weights()
        wire.send(rows=wire.rows([SAMPLED] * 5, old), policy_version=old)
        settle(run)
        assert run.trainer.status()["policy_lag"] == 5
        new = wire.replies[-1].policy.version
        wire.send(rows=wire.rows([SAMPLED, END], new), policy_version=new)
        seen = [int(o[0]) for chunk in rollout(run) for o in chunk.observations[:-1]]
        assert steps_of(run)["dropped"] == ({"stale": 5} if algo == "PPO" else {})
    assert (new, seen) == (old + 5, kept)


@BOTH_ACTORS
@pytest.mark.parametrize(("algo", "kept"), [("PPO", [0, 3]), ("DQN", [0, 1, 2, 3])])
def test_logged_steps_never_pass_as_on_policy(algo, kept, callbacks):
    with bench(preset_config(algo, **callbacks)) as run:
        wire = Wire(run.trainer._hub)
        for fields, kinds in [(OPENING, [ACT]), ({}, [LOGGED, LOGGED, ACT]), ({}, [END])]:
            wire.send(**fields, rows=wire.rows(kinds), ends=[messages.End()] * (END in kinds))
            settle(run)
        chunks = rollout(run)
        assert steps_of(run)["dropped"] == ({"logged": 2} if algo == "PPO" else {})
        assert run.trainer.status()["episodes"] == 0
    assert [int(o[0]) for chunk in chunks for o in chunk.observations[:-1]] == kept
    if algo == "DQN":
        assert chunks[0].actions[1:3].tolist() == [1, 2]
    else:
        assert [(c.truncated, c.terminated) for c in chunks] == [(True, False), (False, True)]


@BOTH_ACTORS
def test_a_deadline_is_served_between_batches_and_the_learner_hears_what_was_applied(callbacks):
    with bench(preset_config("PPO", **callbacks)) as run:
        patient, hurried = Wire(run.trainer._hub), Wire(run.trainer._hub, action_deadline_s=0.02)
        assert hurried.send() is None
        settle(run)
        assert patient.send(**OPENING, rows=patient.rows([ACT])) is None
        (sent,) = hurried.send(**OPENING, rows=hurried.rows([ACT])).actions
        other = 1 + np.frombuffer(sent.columns[0], np.int64) % 3
        applied = [messages.Actions(lanes=[0], columns=[other.tobytes()])]
        assert hurried.send(applied=applied, rows=hurried.rows([FALLBACK, ACT])).actions
        hurried.send(rows=hurried.rows([END]))
        assert not patient.replies
        (chunk,) = rollout(run)
        assert run.trainer.status()["deadline_misses"] == 2
    assert chunk.actions[:2].tolist() == [other[0] - 1, 1]
    assert (chunk.outputs["action_logp"] == NEVER).tolist() == [True, True, False]
    assert chunk.off_policy


def test_steps_that_nobody_trains_on_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(sampler, "_LEAST_BACKLOG", 0)
    with bench("PPO") as run:
        wire = Wire(run.trainer._hub, action_deadline_s=0.02)
        settle(run).batch_steps = 5
        for step in range(100):
            wire.send(**{} if step else OPENING, rows=wire.rows([ACT]))
            assert steps_of(run)["queued"] <= 20
        assert steps_of(run)["dropped"]["backlog"] >= 79


def test_a_batch_of_many_agents_is_no_backlog(monkeypatch):
    monkeypatch.setattr(sampler, "_LEAST_BACKLOG", 0)
    joins = [messages.Join(lane=agent, number=agent) for agent in range(6)]
    with bench("PPO") as run:
        wire = Wire(run.trainer._hub, CREW, action_deadline_s=0.02)
        settle(run).batch_steps = 5
        for step in range(30):
            opening = {} if step else OPENING | {"joins": joins}
            wire.send(**opening, rows=wire.rows([ACT] * 6, lanes=range(6), ticks=[]))
            steps = steps_of(run)
            assert steps["queued"] <= 20 * 6
            assert bool(steps["dropped"]) == (step > 20)
        assert settle(run).rollout.env_steps * 6 == steps["queued"] > 0


@BOTH_ACTORS
def test_a_replay_buffer_joins_no_steps_across_a_dropped_backlog(callbacks, monkeypatch):
    monkeypatch.setattr(sampler, "_LEAST_BACKLOG", 0)
    with bench(preset_config("DQN", **callbacks)) as run:
        wire = Wire(run.trainer._hub, action_deadline_s=0.02)
        settle(run).batch_steps = 5
        for step in range(31):
            wire.send(**{} if step else OPENING, rows=wire.rows([ACT]))
            if step in (2, 4, 30):
                run.trainer.algorithm.store(rollout(run))
        assert steps_of(run)["dropped"] == {"backlog": 21}
        buffer = run.trainer.algorithm.buffer("default_policy")
    path, real = buffer.follow(np.arange(buffer.rows_added), 1)
    pairs = buffer.columns["observation/0"][path[real[:, 0]], 0]
    assert pairs.tolist() == [[t, t + 1] for t in [*range(4), *range(25, 30)]]
    assert buffer.rows_added == len(pairs) + 2


@pytest.mark.parametrize(("abandoned", "rewards"), [(False, [1, 2]), (True, [1])])
def test_a_team_learns_how_a_demonstration_ended(abandoned, rewards):
    with bench("QMIX") as run:
        wire = Wire(run.trainer._hub, CREW)
        wire.send(
            **OPENING | {"joins": [messages.Join(number=0)]},
            rows=wire.rows([LOGGED, LOGGED, END]),
            ends=[messages.End(abandoned=abandoned)],
        )
        settle(run)
        buffer = run.trainer.algorithm.buffer(TEAM)
    assert buffer.columns["reward"][: buffer.steps_added].tolist() == rewards


def test_a_local_client_that_died_waiting_for_its_policy_does_not_end_the_run():
    with bench("PPO") as run:
        dead = Wire(run.trainer._hub, local_inference=True)
        dead.send()
        run.trainer._hub.dismiss(dead.client)
        settle(run)
        assert local(run)[1] > 0


def test_what_departed_clients_left_does_not_pile_up():
    hub = Hub(Limits(clients=2))
    hub.attach(Consumer())
    for _ in range(4):
        wire = Wire(hub)
        reply = wire.send(**OPENING, rows=wire.rows([LOGGED, END]), ends=[{}], last=True)
        assert not reply.refusal
    with pytest.raises(Unready, match="4 clients"):
        Wire(hub)
    assert len(hub.take()) == 4
    assert Wire(hub).client


def test_each_step_is_accounted_for_through_training_and_a_restart(tmp_path):
    resting, woken = threading.Event(), threading.Event()

    def rest(client):
        episode = client.start_episode()
        for step in range(4):
            episode.act([9, 0, step])
        resting.set()
        woken.wait()

    with bench("IMPALA") as run:
        run.start(rest, **spaces_of(Counter))
        watcher = run.start(play_env, Counter(1), 3, None, False, **spaces_of(Counter))
        run.start(play_env, Counter(0), **spaces_of(Counter))
        batches = run.spy()
        try:
            run.train_until(lambda _: resting.is_set() and watcher.done())
            run.trainer.train()
            before = steps_of(run)
            run.trainer.save(tmp_path / "saved")
        finally:
            woken.set()
    assert before["trained"] == sum(b["default_policy"]["loss_mask"].sum() for b in batches)
    assert before["evaluation"] == 1 + 8 + 4
    with Trainer.restore(tmp_path / "saved", listen="127.0.0.1:0") as trainer:
        after = trainer.status()["steps"]
    assert (after["trained"], after["queued"]) == (before["trained"], 0)
    assert after["received"] == after["trained"] + 13 + after["dropped"].get("restart", 0)


def test_several_agents_rows_at_one_tick_are_one_step():
    hub = Hub()
    hub.attach(Consumer())
    wire = Wire(hub, Declaration({"a": Role(SEEN, CHOICE), "b": Role(SEEN, CHOICE)}, True, None))
    joins = [messages.Join(lane=role, role=role, number=role) for role in (0, 1)]
    rows = [*wire.rows([LOGGED] * 3), *wire.rows([LOGGED] * 3, role=1, lanes=[1] * 3)]
    wire.send(starts=[messages.Start()], joins=joins, rows=rows)
    (arrival,) = hub.take()
    assert (len(arrival.stepped), arrival.agent_steps) == (2, 4)
    assert [[b.rewards for b in tick.blocks] for tick in arrival.by_tick()] == [
        [[tick], [tick + 3]] for tick in range(3)
    ]


@pytest.mark.parametrize(
    ("kinds", "damage", "complaint"),
    [
        ([LOGGED], {"actions": []}, "expected 1 columns"),
        ([LOGGED], {"actions": [np.int64(4).tobytes()]}, r"a value of Discrete\(3, start=1\)"),
        ([LOGGED], {"masks": [bytes([0, 1, 1])]}, "mask forbids"),
        ([LOGGED, LOGGED], {"ticks": []}, "two rows at tick 0"),
        ([LOGGED, LOGGED], {"ticks": [1, 0]}, "never fall"),
        ([ACT, LOGGED], {}, "no answer yet"),
        ([SAMPLED], {"samples": b""}, "4 bytes of samples"),
        ([SAMPLED], {"log_probabilities": [np.nan]}, "finite"),
        ([SAMPLED], {}, "those that this server has sent"),
    ],
)
def test_a_wrong_given_row_is_refused(kinds, damage, complaint):
    hub = Hub()
    hub.attach(Consumer())
    wire = Wire(hub)
    assert re.search(complaint, wire.send(**OPENING, rows=wire.rows(kinds, **damage)).refusal)
    assert not hub.take()


@pytest.mark.parametrize(("late", "complaint"), [(2, ""), (1, "action.*z.*the mask forbids 1")])
def test_a_late_action_is_held_to_its_own_leafs_mask(late, complaint):
    hub = Hub()
    hub.attach(Consumer())
    unsorted = spaces.Dict([("z", CHOICE), ("a", spaces.Discrete(2))])
    wire = Wire(hub, Declaration.single(SEEN, unsorted), action_deadline_s=0.02)
    wire.send(**OPENING, rows=wire.rows([ACT], masks=[bytes([0, 1, 1]), bytes([1, 0])]))
    hub.answer(hub.take()[0].blocks[0].lanes, [np.array([0]), np.array([3])])
    hub.send()
    columns = [np.int64(late).tobytes(), np.int64(0).tobytes()]
    reply = wire.send(applied=[messages.Actions(lanes=[0], columns=columns)], last=True)
    assert re.fullmatch(complaint, reply.refusal.rstrip("."))


def test_an_env_adapter_takes_no_action_of_the_clients():
    hub = Hub()
    consumer = Consumer()
    consumer.driven = True
    hub.attach(consumer)
    with pytest.raises(Unsuited, match="env adapter"):
        Wire(hub, local_inference=True)
    wire = Wire(hub)
    assert "env adapter" in wire.send(**OPENING, rows=wire.rows([LOGGED])).refusal


def test_a_simulators_action_leads_back_to_itself():
    space = spaces.Dict(
        force=spaces.Box(np.float32([300, 1, -np.inf]), np.float32([500, 1, np.inf])),
        gear=spaces.Box(-2, 2, (2, 2), np.int8),
        key=CHOICE,
        lamps=spaces.MultiBinary(2),
        seed=0,
    )
    actions = ActionMap(space, unsquash=True)
    columns = actions.target.pack([space.sample() for _ in range(9)])
    for again, column in zip(actions.to_simulator(actions.to_model(columns)), columns, strict=True):
        np.testing.assert_allclose(again, column, rtol=1e-6)


@pytest.mark.parametrize(("minor", "most"), [(2, "1,024"), (1, "65,536")])
def test_a_step_of_too_many_ticks_is_refused(minor, most):
    with bench("PPO") as run:
        wire = Wire(run.trainer._hub, version=messages.Version(major=1, minor=minor))
        refusal = wire.send(**OPENING, rows=wire.rows([LOGGED] * 100_000)).refusal
        assert f"99,999 rows after its first tick, and the limit is {most}." in refusal
        assert not wire.send(**OPENING, rows=wire.rows([LOGGED] * 1025)).refusal


def test_others_are_served_while_the_first_policy_file_is_made(monkeypatch):
    began, released, real = threading.Event(), threading.Event(), LiveExport.__call__

    def slowly(*arguments):
        began.set()
        assert released.wait(PATIENCE_S)
        return real(*arguments)

    monkeypatch.setattr(LiveExport, "__call__", slowly)
    with bench("PPO") as run:
        run.start(play_env, Counter(0), **spaces_of(Counter))
        run.trainer.train()
        local = run.start(play_env, Counter(1), 3, **spaces_of(Counter), inference_mode="local")
        run.train_until(lambda _: began.is_set())
        run.trainer.train()
        released.set()
        run.train_until(lambda _: local.done())
