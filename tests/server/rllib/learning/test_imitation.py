"""A continuous actor imitates a recording, but only while that can help it."""

import itertools

import numpy as np
import pytest
from gymnasium import spaces
from pyarrow import compute, parquet
from ray.rllib.algorithms.sac import SACConfig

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
    return np.split(run.trainer.algorithm.draw()[POLICY].get(IMITATION, np.zeros(32)), 2)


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
    settings = {**TINY["SAC"], "input": recording, "imitation_steps": 10**6}
    settings |= {"actor_lr": 0.02, "critic_lr": 0, "training_intensity": 32}
    settings |= {} if algo == "TD3" else {"initial_alpha": 1e-4, "model.value_scale": 0.01}
    with bench(algo, settings) as run:
        run.start(play, lambda: 0, **SPACES)
        run.train_until(lambda line: line["env_steps"] >= 128)
        assert error(run) < 1


@pytest.mark.parametrize("algo", ["CrossQ", "TD3"])
def test_new_weights_are_fitted_at_once_and_restored_ones_are_not(
    recording, algo, tmp_path, monkeypatch
):
    monkeypatch.setattr(imitation, "FIRST_STEPS", 200)
    with bench(algo, {"input": recording, "actor_lr": 0.01}) as run:
        run.start(play, lambda: 0, **SPACES)
        run.trainer.save(tmp_path / "untrained")
        run.trainer.train()
        assert error(run) < 1
    with bench(restore=tmp_path / "untrained") as run:
        run.start(play, lambda: 0, **SPACES)
        assert weights(run)[1].all()
        assert error(run) > 2


def test_it_imitates_only_while_it_returns_less_than_the_recording(recording):
    pay = [RECORDED_PAY]
    with bench("SAC", {"input": recording}) as run:
        run.start(play, lambda: pay[0], **SPACES)
        assert not np.any(weights(run))
        pay[0] = RECORDED_PAY - 1
        assert weights(run)[1].all()
        pay[0] = RECORDED_PAY + 1
        assert not np.any(weights(run))


def test_it_fades_until_imitation_steps_which_is_live(recording):
    with bench("SAC", {"input": recording, "imitation_steps": 128}) as run:
        run.start(play, lambda: 0, **SPACES)
        np.testing.assert_array_equal(weights(run), [[0] * 16, [1] * 16])
        assert not np.any(weights(run))
        run.trainer.reset_config({"imitation_steps": 768})
        np.testing.assert_array_equal(weights(run), [[0] * 16, [1.5] * 16])


def test_an_action_that_stood_in_for_a_late_one_is_not_imitated(recording, tmp_path):
    for file in files_of(recording):
        table = parquet.read_table(file)
        late = compute.if_else(compute.equal(table["step"], 0), "fallback", "logged")
        table = table.set_column(table.column_names.index("source"), "source", late)
        parquet.write_table(table, tmp_path / file.name)
    with bench("SAC", {"input": str(tmp_path), **UNSCALED}) as run:
        run.start(play, lambda: 0, **SPACES)
        assert 0 < np.count_nonzero(weights(run)[1]) < 16


def chunk(start, rewards, done=False, name="a"):
    steps = np.arange(start, start + len(rewards) + 1, dtype=np.float32)[:, None]
    return Chunk(POLICY, name, start, steps, -steps[:-1], np.array(rewards), truncated=done)


def test_returns_are_of_the_latest_episodes_that_were_seen_from_their_start():
    played = Transitions(ReplayBuffer(100, 0, 0), chunk(0, [0]), window=2)
    played.add(chunk(0, [100], True, "oldest"))
    played.add(chunk(0, [1, 2]))
    played.add(chunk(0, [7], True, "b"))
    played.add(chunk(2, [3], True))
    played.add(chunk(5, [50], name="joined late"))
    played.add(chunk(6, [50], True, "joined late"))
    assert list(played.returns) == [7, 6]
