"""A continuous actor imitates a recording, but only while that can help it."""

import itertools

import numpy as np
import pytest
from gymnasium import spaces
from pyarrow import compute, parquet
from ray.rllib.algorithms.sac import SACConfig

from bridge_server.checkpoints import read_checkpoint
from bridge_server.recording.directory import files_of
from bridge_server.rllib.learning import imitation
from bridge_server.rllib.learning.replay import ReplayBuffer
from bridge_server.rllib.learning.transitions import Transitions
from bridge_server.rllib.models.modules import IMITATION
from bridge_server.sampling.chunk import Chunk
from tests.support.harness import TINY, UNSCALED, bench

SPACES = {
    "observation_space": spaces.Dict(side=spaces.Box(-1, 1, (1,))),
    "action_space": spaces.Box(0, 10, (2,)),
}
POLICY = "default_policy"
SHOWN = {-1: [2.0, 7.0], 1: [8.0, 4.0]}
RECORDED_PAY = 5
OWN_LEARNER = SACConfig().learners(
    learner_class=type("Own", (SACConfig().get_default_learner_class(),), {})
)


def play(client, pay, episodes=None, shown=None):
    """No action earns more than another, so only imitation leads to those that are shown."""
    for _ in itertools.repeat(None) if episodes is None else range(episodes):
        with client.start_episode() as episode:
            for side in (-1, 1, 1, -1):
                if shown:
                    episode.log_action({"side": [side]}, shown[side])
                else:
                    episode.act({"side": [side]})
            episode.end({"side": [0]}, pay(), terminated=True)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folder = tmp_path_factory.mktemp("episodes")
    with bench("SAC", record=folder) as run:
        run.serve_until(run.start(play, lambda: RECORDED_PAY, 3, SHOWN, **SPACES))
    return str(folder)


@pytest.fixture(autouse=True)
def no_first_steps(monkeypatch):
    monkeypatch.setattr(imitation, "FIRST_STEPS", 0)


def weights(run):
    """Trains for an iteration. Returns those of the next batch's played and recorded rows."""
    run.trainer.train()
    return np.split(run.trainer.algorithm.draw()[POLICY][IMITATION], 2)


def error(run):
    """How far the greedy actions are from those shown. At first it is 3."""

    def greedy(client):
        with client.start_episode(train=False) as episode:
            actions = [episode.act({"side": [side]}) for side in SHOWN]
            episode.end({"side": [0]}, 0, terminated=True)
        return actions

    actions = run.serve_until(run.start(greedy, **SPACES))
    return np.abs(np.subtract(actions, [*SHOWN.values()])).max()


@pytest.mark.parametrize("algo", ["SAC", "CrossQ", "TD3", OWN_LEARNER])
def test_updates_draw_the_policy_to_the_recorded_actions(recording, algo):
    settings = {**TINY["SAC"], "input": recording, "imitation_half_life": 10**6}
    settings |= {"actor_lr": 0.02, "critic_lr": 0, "training_intensity": 32}
    settings |= {} if algo == "TD3" else {"initial_alpha": 1e-4, "model.value_scale": 0.01}
    with bench(algo, settings) as run:
        run.start(play, lambda: 0, **SPACES)
        run.train_until(lambda line: line["env_steps"] >= 128)
        assert error(run) < 1


@pytest.mark.parametrize("algo", ["CrossQ", "TD3"])
def test_new_weights_are_fitted_at_once_and_those_of_another_run_are_not(
    recording, algo, tmp_path, monkeypatch
):
    monkeypatch.setattr(imitation, "FIRST_STEPS", 200)
    settings = {"input": recording, "actor_lr": 0.01}
    with bench(algo, settings) as run:
        run.start(play, lambda: 0, **SPACES)
        run.trainer.save(tmp_path / "untrained")
        for _ in range(2):
            run.trainer.train()
            assert error(run) < 1
            run.trainer.load_state(read_checkpoint(tmp_path / "untrained"))
            assert error(run) > 2
    with bench(algo, settings | {"start_from": str(tmp_path / "untrained")}) as run:
        run.start(play, lambda: 0, **SPACES)
        assert weights(run)[1].all()
        assert error(run) > 2


def test_before_any_episode_has_ended_a_new_policy_imitates_and_a_resumed_one_not(
    recording, tmp_path
):
    def endless(client):
        episode = client.start_episode()
        while True:
            episode.act({"side": [1]})

    with bench("SAC", {"input": recording}) as run:
        run.start(endless, **SPACES)
        assert weights(run)[1].all()
        run.trainer.save(tmp_path / "saved")
    with bench(restore=tmp_path / "saved") as run:
        run.start(endless, **SPACES)
        assert not np.any(weights(run))


def test_a_discrete_policy_takes_the_recording_without_imitation():
    with bench("SAC", {"input": TINY["BC"]["input"]}) as run:
        run.adapter("gym", "CartPole-v1")
        run.trainer.train()
        assert IMITATION not in run.trainer.algorithm.draw()[POLICY]


@pytest.mark.parametrize(
    ("shown", "pay", "least", "most"),
    [
        pytest.param(lambda _: 8.0, 0, 0.15, 0.25, id="steady"),
        pytest.param(lambda turn: 10.0 * (turn % 2), 0, 0.85, 1.1, id="random"),
        pytest.param(lambda _: 8.0, RECORDED_PAY, 0.9, 1.1, id="no better"),
    ],
)
@pytest.mark.parametrize("free", [False, True])
def test_noise_falls_only_as_far_as_a_better_recording_is_fitted(
    shown, pay, least, most, free, tmp_path, monkeypatch
):
    def demonstrate(client):
        with client.start_episode() as episode:
            for turn in range(8):
                episode.log_action({"side": [1]}, [shown(turn)] * 2)
            episode.end({"side": [0]}, RECORDED_PAY, terminated=True)

    def noise(run):
        learner = run.trainer.algorithm.local_learner
        head = learner.module[POLICY].policy_head
        log_std = head.log_std if free else head.output.bias[2:]
        return np.array(
            [*log_std.exp().tolist(), learner.curr_log_alpha[POLICY].exp().item() ** 0.5]
        )

    with bench("SAC", record=tmp_path) as run:
        run.serve_until(run.start(demonstrate, **SPACES))
    monkeypatch.setattr(imitation, "FIRST_STEPS", 200)
    settings = {"input": str(tmp_path), "actor_lr": 0.005, "model.free_log_std": free}
    with bench("CrossQ", settings | {"initial_alpha": 1}) as run:
        run.start(play, lambda: pay, **SPACES)
        np.testing.assert_array_equal(noise(run), 1)
        run.trainer.train()
        assert least < min(noise(run)) <= max(noise(run)) < most


def test_it_imitates_only_while_it_returns_less_than_the_recording(recording):
    pay = [RECORDED_PAY]
    with bench("SAC", {"input": recording}) as run:
        run.start(play, lambda: pay[0], **SPACES)
        assert not np.any(weights(run))
        pay[0] = RECORDED_PAY - 1
        assert weights(run)[1].all()
        pay[0] = RECORDED_PAY + 1
        assert not np.any(weights(run))


def test_it_fades_by_its_half_life_which_is_live(recording):
    with bench("SAC", {"input": recording, "imitation_half_life": 64}) as run:
        run.start(play, lambda: 0, **SPACES)
        np.testing.assert_array_equal(weights(run), [[0] * 16, [1] * 16])
        np.testing.assert_array_equal(weights(run), [[0] * 16, [0.5] * 16])
        run.trainer.reset_config({"imitation_half_life": 192})
        np.testing.assert_array_equal(weights(run), [[0] * 16, [1] * 16])
        run.trainer.reset_config({"imitation_half_life": 0})
        assert not np.any(weights(run))


def test_an_action_that_stood_in_for_a_late_one_is_not_imitated(recording, tmp_path):
    for file in files_of(recording):
        table = parquet.read_table(file)
        late = compute.if_else(compute.equal(table["step"], 0), "fallback", "logged")
        table = table.set_column(table.column_names.index("source"), "source", late)
        parquet.write_table(table, tmp_path / file.name)
    with bench("SAC", {"input": str(tmp_path), **UNSCALED}) as run:
        run.start(play, lambda: 0, **SPACES)
        assert 0 < np.count_nonzero(weights(run)[1]) < 16


def chunk(name, start, rewards, **ending):
    steps = np.zeros((len(rewards) + 1, 1), np.float32)
    return Chunk(POLICY, name, start, steps, steps[1:], np.array(rewards), **ending)


def test_played_returns_are_of_episodes_that_were_seen_from_their_start():
    played = Transitions(ReplayBuffer(100, 0, 0), chunk("", 0, [0]))
    played.add(chunk("a", 0, [1, 2]))
    played.add(chunk("b", 0, [7], terminated=True))
    played.add(chunk("a", 2, [3], truncated=True))
    played.add(chunk("joined late", 5, [50]))
    played.add(chunk("joined late", 6, [50], terminated=True))
    assert list(played.returns) == [7, 6]


def test_recorded_episodes_that_broke_off_do_not_count_for_the_return():
    failed, timed_out = chunk("", 0, [2], terminated=True), chunk("", 0, [2] * 5, truncated=True)
    assert imitation.mean_return([failed, timed_out, chunk("", 0, [2] * 2, truncated=True)]) == 6
