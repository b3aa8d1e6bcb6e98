import itertools
import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from gymnasium import spaces

import bridge_client
from bridge_client import BridgeError, InvalidData
from bridge_client.wire.declaration import declare
from bridge_server import load_policy
from bridge_server.checkpoints import read_checkpoint, write_checkpoint
from bridge_server.errors import SettingError
from bridge_server.policy.observations import ObservationAndState
from bridge_server.recording.reader import read_stretches
from bridge_server.rllib.algorithms import SPECS
from bridge_server.rllib.export.exporter import export_checkpoint
from bridge_server.rllib.setup.binding import map_policies
from bridge_server.rllib.setup.config_builder import ConfigBuilder
from bridge_server.training.serving import serve
from bridge_server.transport.listener import Listener
from tests.support.harness import LOCAL, bench

SEEN, STATE = spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(-np.inf, np.inf, (3,))
SPACES = {"observation_space": SEEN, "action_space": spaces.Discrete(2), "state_space": STATE}
ROLES = {"worker": (SEEN, spaces.Discrete(2))}


def lottery(client, agents=None):
    """Only the state tells what an episode will pay. It is far from 0, so it must be scaled."""
    random = np.random.default_rng(0)
    while True:
        prize, seen = random.choice([-1.0, 1.0]), random.normal(size=2)
        with client.start_episode() as episode:
            for agent in agents or ():
                episode.join(agent)
            each = (lambda value: dict.fromkeys(agents, value)) if agents else (lambda value: value)
            episode.act(each(seen), state=[0, 1000 + prize, 0])
            episode.end(each(seen), each(prize), terminated=True)


def batch_of(prizes):
    states = torch.tensor([[0, 1000 + prize, 0] for prize in prizes])
    return {"obs": (torch.zeros(len(prizes), 2), states)}


@pytest.mark.parametrize(
    ("algo", "agents"),
    [("PPO", None), ("PPO", ["a", "b"]), ("APPO", None), ("SAC", None), ("CrossQ", None)],
)
def test_the_critic_learns_what_only_the_state_tells_and_the_policy_cannot(algo, agents, tmp_path):
    declared = {"roles": ROLES, "state_space": STATE} if agents else dict(SPACES)
    if algo == "CrossQ":
        declared["action_space"] = spaces.Box(-1, 1, (1,))
    with bench(algo, {"lr": 0.02}) as run:
        run.start(lottery, agents, **declared)
        run.trainer.train()
        (module,) = (own.unwrapped() for own in run.learner.module.values())
        judge = module.compute_q_values if SPECS[algo].replays else module.compute_values
        batch = batch_of([-1.0, 1.0])
        if algo == "CrossQ":
            batch["actions"] = torch.zeros(2, 1)
        run.train_until(lambda _: (judge(batch)[1] - judge(batch)[0]).min() > 1, most=40)
        poor, rich = module.forward_inference(batch)["action_dist_inputs"]
        assert torch.equal(poor, rich)
        run.trainer.save(saved := tmp_path / "saved")
    (tmp_path / "policy.onnx").write_bytes(export_checkpoint(saved))
    exported, restored = bridge_client.Policy.load(tmp_path / "policy.onnx"), load_policy(saved)
    for seen in np.random.default_rng(1).normal(size=(20, 2)):
        given = {"a": seen} if agents else seen
        assert exported.act(given) == pytest.approx(restored.act(given), abs=1e-5)


def counting(client, number):
    """Each state holds its row's observation. Two episodes of different lengths share a Step."""
    episodes, steps = [None, None], [0, 0]
    for time in itertools.count():
        for copy, length in enumerate((2, 3)):
            if episodes[copy] is not None and steps[copy] == length:
                last = [number, -time]
                episodes[copy].end(last, terminated=False, state=[*last, 7])
                episodes[copy] = None
            if episodes[copy] is None:
                episodes[copy], steps[copy] = client.start_episode(), 0
            steps[copy] += 1
        seen = np.array([[number, 2 * time], [number, 2 * time + 1]], np.float32)
        client.act(episodes, seen, states=np.c_[seen, [7, 7]])


def observed_rows(run):
    """A list that gets the columns of each batch of training that a policy observes."""
    batches = []
    with (sampler := run.trainer.algorithm.env_runner.sampler).paused():
        (policy,) = sampler.policies.values()
        observe = policy.actor.observe
        policy.actor.observe = lambda rows: (batches.append(rows), observe(rows))
    return batches


@pytest.mark.parametrize(
    ("modes", "settings"),
    [
        ([{}], {}),
        (
            [{}, {"inference_mode": "local"}, {"action_deadline_s": 0.01, "fallback_action": 0}],
            {},
        ),
        ([{"inference_mode": "local"}], {"frame_stack": 2, "model.use_lstm": True}),
    ],
    ids=["alone", "mixed", "recurrent"],
)
def test_each_row_has_its_own_state_however_it_arrives(modes, settings):
    small = {"model.lstm_cell_size": 4, "model.max_seq_len": 4}
    with bench("PPO", small | settings) as run:
        run.start(counting, 0, **SPACES, **modes[0])
        batches = observed_rows(run)
        run.trainer.train()
        for number, mode in enumerate(modes[1:], 1):
            run.start(counting, number, **SPACES, **mode)

        def all_have_ended(_):
            ends = (rows.observations[1] for rows in list(batches) if rows.kinds[0])
            return len({number for states in ends for number in states[:, 0]}) == len(modes)

        run.train_until(all_have_ended)
    for seen, states in (rows.observations for rows in batches):
        np.testing.assert_array_equal(states, np.c_[seen[:, -2:], np.full(len(seen), 7)])


def test_a_missing_state_is_refused_in_training_and_not_in_evaluation():
    def forgetful(client):
        client.start_episode(train=False).act([0, 0])
        episode = client.start_episode()
        with pytest.raises(InvalidData, match=r"state: missing.*model\.privileged_critic=false"):
            episode.act([0, 0])
        episode.act([0, 0], state=[0, 0, 0])
        with pytest.raises(InvalidData, match="cut short needs its last state"):
            episode.end([0, 0], terminated=False)
        episode.end([0, 0], terminated=True)

    with bench("PPO") as run:
        run.serve_until(run.start(forgetful, **SPACES))


def test_a_run_resumes_with_its_critic_and_its_normalisers(tmp_path):
    with bench("PPO", {"normalize_observations": True, "model.normalize_inputs": False}) as run:
        run.start(lottery, **SPACES)
        run.trainer.train()
        run.trainer.save(saved := tmp_path / "saved")
        weights = run.weights()
    with bench(restore=saved) as run:
        np.testing.assert_equal(run.weights(), weights)
        (policy,) = run.trainer.algorithm.env_runner.sampler.policies.values()
        assert policy.observations.normalizers[1].mean[1] == pytest.approx(1000, abs=1)


def test_a_checkpoint_from_before_the_setting_resumes_without_the_state(tmp_path, caplog):
    with bench("PPO", {"model.privileged_critic": False}) as run:
        run.start(lottery, ["a"], roles=ROLES, state_space=STATE)
        run.trainer.train()
        run.trainer.save(tmp_path / "saved")
    saved = read_checkpoint(tmp_path / "saved")
    for settings in ("settings", "given_settings"):
        del saved.content[settings]["model.privileged_critic"]
    write_checkpoint(tmp_path / "old", saved)
    for begin in (
        {"restore": tmp_path / "old"},
        {"settings": {"start_from": str(tmp_path / "old")}},
    ):
        with caplog.at_level(logging.INFO, "bridge_server"), bench(**begin) as run:
            run.start(lottery, ["a"], roles=ROLES, state_space=STATE)
            run.trainer.train()
            space = run.learner.module["worker"].unwrapped().observation_space
        assert not isinstance(space, ObservationAndState)
    assert "does not use the simulator's state: model.privileged_critic is false" in caplog.text


def test_only_a_run_that_trains_on_the_state_insists_on_it(tmp_path):
    blind = SPACES | {"state_space": None}
    with bench("PPO") as run:
        run.start(lottery, **SPACES)
        run.trainer.train()
        with pytest.raises(BridgeError, match="state_space: expected Box"):
            bridge_client.connect(run.trainer.address, **blind)
        run.trainer.save(tmp_path / "saved")
    listener = Listener(LOCAL)
    with ThreadPoolExecutor() as pool:
        pool.submit(serve, tmp_path / "saved", listener)
        try:
            for declared, state in [(blind, None), (SPACES | {"state_space": SEEN}, [1, 2])]:
                with bridge_client.connect(listener.address, **declared) as client:
                    action = client.start_episode().act([3, 4], state=state)
                assert action == load_policy(tmp_path / "saved").act([3, 4])
        finally:
            listener.close(finished=True)


def test_a_run_that_began_without_a_state_leaves_out_a_later_one(tmp_path):
    with bench("PPO", record=str(tmp_path)) as run:
        bridge_client.connect(run.trainer.address, **SPACES | {"state_space": None}).close()
        run.start(lottery, **SPACES)
        assert run.trainer.train()["env_steps"] >= 32


def test_a_recording_brings_its_plausible_states_into_the_replay_buffer(tmp_path, caplog):
    def play(client, number, episodes, third=7):
        for _ in range(episodes):
            with client.start_episode() as episode:
                for step in range(3):
                    episode.act([number, step], state=[number, step, third if step == 1 else 7])
                episode.end([number, 3], terminated=False, state=[number, 3, 7])

    with bench("SAC", record=tmp_path) as run:
        run.serve_until(run.start(play, 1, 2, **SPACES))
        run.serve_until(run.start(play, 3, 1, 1e9, **SPACES))
    with bench("SAC", {"input": str(tmp_path)}) as run:
        run.start(play, 2, 10**6, **SPACES)
        batches = run.spy()
        run.trainer.train()
    for seen, states in (batches[0]["default_policy"][key] for key in ("obs", "new_obs")):
        assert set(seen[:, 0]) == {1, 2}
        np.testing.assert_array_equal(states, np.c_[seen, np.full(len(seen), 7)])
    assert "such as 1e+09 in state. Episodes left out for them: 1." in caplog.text
    other = declare(**SPACES | {"state_space": SEEN})
    assert read_stretches(tmp_path, other, "all")[0].states is None
    with pytest.raises(BridgeError, match="has another state than this run"):
        read_stretches(tmp_path, other, "all", with_states=True)


SCREEN = {"roles": ROLES, "state_space": spaces.Box(0, 255, (560, 880, 3), np.uint8)}


@pytest.mark.parametrize(
    ("algo", "settings", "declared", "reason"),
    [
        ("DQN", {}, SPACES, "DQN has no critic that takes one"),
        ("PPO", {"model.vf_share_layers": True}, SPACES, "the policy would see"),
        ("PPO", {}, {**SPACES, "state_space": None}, "declares no state_space"),
        ("PPO", {}, SCREEN, None),
    ],
)
def test_a_state_that_cannot_be_used_is_left_unless_the_setting_insists(
    algo, settings, declared, reason
):
    builder, declaration = ConfigBuilder(algo, settings), declare(**declared)
    assert map_policies(builder, declaration).critic_state_space is None
    insisting = builder.changed({"model.privileged_critic": True})
    if reason is None:
        assert map_policies(insisting, declaration).critic_state_space is declaration.state_space
    else:
        with pytest.raises(SettingError, match=reason):
            map_policies(insisting, declaration)
