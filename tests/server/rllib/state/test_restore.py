import copy
import json
import sys

import gymnasium
import numpy as np
import pytest
import torch
import tree

from bridge_client import InvalidData
from bridge_server import CheckpointError, load_policy
from bridge_server.checkpoints import read_checkpoint
from bridge_server.rllib.learning.replay import ReplayBuffer
from bridge_server.rllib.setup.config_builder import ConfigBuilder
from bridge_server.rllib.state import replay_state
from tests.support.harness import ONLINE, SIMULATORS, bench, play_env, spaces_of
from tests.support.processes import run as run_command


def assert_equal(one, other):
    tree.map_structure(np.testing.assert_array_equal, one, other)


def without_segments(saved):
    return {part: own for part, own in saved.tensors.items() if not part.startswith("replay_")}


@pytest.mark.parametrize("algo", ONLINE)
def test_a_restore_brings_back_everything_and_runners_have_the_learners_weights(algo, tmp_path):
    wanted = {"normalize_observations": True}
    wanted |= {"lr": [[0, 1e-2], [1000, 0]], "use_kl_loss": True}
    settings = {
        name: wanted[name] for name in wanted.keys() & ConfigBuilder(algo).resolved().keys()
    }

    def assert_served(run):
        for policy, module in run.trainer.algorithm.env_runner.policy_set.module.items():
            learned = run.learner.module[policy].state_dict()
            for name, value in module.state_dict().items():
                assert torch.equal(value, learned[name])

    with bench(algo, settings) as run:
        run.adapter(*SIMULATORS[algo], num_envs=2)
        line = run.train_until(lambda line: line["iteration"] == 3)
        assert_served(run)
        run.trainer.save(tmp_path / "first")
    with bench(restore=tmp_path / "first") as run:
        assert_served(run)
        run.trainer.save(tmp_path / "second")
        run.adapter(*SIMULATORS[algo], num_envs=2)
        following = run.trainer.train()
        lifetime = run.trainer.algorithm.metrics.peek(
            ("env_runners", "num_env_steps_sampled_lifetime")
        )
    first, second = (read_checkpoint(tmp_path / name) for name in ("first", "second"))
    assert {"weights", "optimizers", "normalizers"} <= first.tensors.keys()
    buffers = [replay_state.read(saved) for saved in (first, second)]
    assert bool(buffers[0]) == ConfigBuilder(algo).spec.replays
    assert_equal(*buffers)
    assert_equal(*(without_segments(saved) for saved in (first, second)))
    before, after = (saved.content["counters"].pop("steps") for saved in (first, second))
    assert (after["received"], after["trained"]) == (before["received"], before["trained"])
    assert after["dropped"].get("restart", 0) == before["queued"]
    second.content["counters"]["elapsed_s"] = first.content["counters"]["elapsed_s"]
    assert first.content == second.content
    assert following["iteration"] == 4
    assert line["env_steps"] + 32 <= following["env_steps"] == lifetime
    assert following["elapsed_s"] > line["elapsed_s"]
    text = (tmp_path / "first" / "checkpoint.json").read_text() + json.dumps(
        [*first.tensors["weights"]]
    )
    assert not any(word in text for word in ("ray.", "Torch", "RLModule", "net.mlp"))


def test_after_a_restore_the_next_update_of_ppo_is_bit_identical(tmp_path):
    def update(run, episodes):
        np.random.seed(0)
        run.learner.update(
            episodes=copy.deepcopy(episodes),
            num_epochs=3,
            minibatch_size=16,
            shuffle_batch_per_epoch=True,
        )
        return run.weights()

    schedule = [[0, 1e-2], [1000, 0]]
    with bench("PPO", {"use_kl_loss": True, "lr": schedule, "entropy_coeff": schedule}) as run:
        run.adapter("gym", "Pendulum-v1")
        line = run.train_until(lambda line: line["iteration"] == 3)
        assert line["learner"]["default_policy"]["curr_kl_coeff"] != pytest.approx(0.2)
        run.trainer.save(tmp_path)
        runner = run.trainer.algorithm.env_runner
        runner.on_rollout = lambda _: None  # The restored run will not have sampled these.
        episodes = runner.sample()
        before, expected = run.weights(), update(run, episodes)
    with bench(restore=tmp_path) as run:
        assert_equal(update(run, episodes), expected)
    assert all((value != before[name]).any() for name, value in expected.items())


def test_an_older_checkpoint_loads_into_a_live_trainer(tmp_path):
    with bench("PPO") as run:
        run.adapter("gym", "CartPole-v1")
        run.trainer.train()
        run.trainer.save(tmp_path)
        older = copy.deepcopy(run.trainer.algorithm.env_runner.module.state_dict())
        run.train_until(lambda line: line["iteration"] == 3)
        run.trainer.load_state(read_checkpoint(tmp_path))
        assert_equal(run.trainer.algorithm.env_runner.module.state_dict(), older)
        assert run.trainer.train()["iteration"] == 2


@pytest.fixture(scope="module")
def recurrent(tmp_path_factory):
    """A checkpoint with every kind of state, and greedy episodes that its server played."""
    path, log = tmp_path_factory.mktemp("recurrent"), []
    settings = {"normalize_observations": True, "frame_stack": 2, "lr": 0.02}
    with bench("PPO", {**settings, "model": {"use_lstm": True, "max_seq_len": 4}}) as run:
        env = gymnasium.wrappers.TransformObservation(
            gymnasium.make("Pendulum-v1", max_episode_steps=10),
            lambda observation: observation + 1000,
            gymnasium.spaces.Box(0, 2000, (3,)),
        )
        trainer = run.start(play_env, env, 10, **spaces_of(env))
        run.train_until(lambda line: line["iteration"] == 3)
        run.serve_until(trainer)
        run.serve_until(run.start(play_env, env, 2, log, False, **spaces_of(env)))
        run.trainer.save(path)
    return path, log


def test_a_loaded_policy_acts_as_the_server_did(recurrent):
    path, log = recurrent
    policy = load_policy(path)
    for before, action, _, _, ending in log:
        twin = policy.copy()
        twin.act(before + 1)
        np.testing.assert_allclose(policy.act(before.tolist()), action, atol=1e-5)
        if any(ending):
            policy.reset()
    assert np.ptp([step[1] for step in log]) > 0.01


def test_a_wrong_observation_gets_the_expected_form(recurrent):
    with pytest.raises(
        InvalidData, match=r"expected shape \(3,\), got \(2,\).*takes Box\(0.0, 2000"
    ):
        load_policy(recurrent[0]).act([1, 2])


def test_loading_a_policy_starts_no_other_process(recurrent):
    code = (
        "import sys, psutil, ray, bridge_server;"
        "bridge_server.load_policy(sys.argv[1]).act([1, 2, 3]);"
        "print(ray.is_initialized(), psutil.Process().children())"
    )
    assert run_command(sys.executable, "-c", code, recurrent[0]) == "False []\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"model.fcnet_hiddens": [8]}}, r"does not fit the model.*needs the shape"),
        ({"settings": {"normalize_observations": False}}, "normalize_observations must stay"),
        ({"settings": {"model.normalize_inputs": False}}, "model's settings must stay"),
        ({"settings": {"normalize_returns": False}}, "normalize_returns must stay"),
        ({"config": "DQN"}, "trained with PPO, not DQN"),
    ],
)
def test_a_restore_into_something_else_is_refused(recurrent, options, message):
    with pytest.raises(CheckpointError, match=message), bench(restore=recurrent[0], **options):
        pass


def test_a_restored_run_refuses_other_spaces(recurrent):
    with bench(restore=recurrent[0]) as run, pytest.raises(InvalidData, match="spaces differ"):
        run.start(play_env, None, **spaces_of(gymnasium.make("CartPole-v1")))


def fill(buffer, values):
    serials = buffer.append({"value": np.array(values)})
    buffer.link(serials, {"reward": np.array(values[:-1])})


@pytest.mark.parametrize("capacity", [5, 7, 20])
def test_a_wrapped_replay_buffer_keeps_its_links_in_any_capacity(capacity):
    buffer, loaded = ReplayBuffer(7, 0.0, seed=0), ReplayBuffer(capacity, 0.0, seed=0)
    for first in (0, 10, 20):
        fill(buffer, [first, first + 1, first + 2, first + 3])
    loaded.load([buffer.segment(own) for own in buffer.segments().values()], buffer.priorities())
    path, real = loaded.follow(loaded.sample(200, beta=0)[0], 2)
    paths = {tuple(values) for values in loaded.columns["value"][path].tolist()}
    older = {(11, 12, 13), (12, 13, 13)} if capacity > 5 else set()
    assert paths == {(20, 21, 22), (21, 22, 23), (22, 23, 23)} | older
    assert (real[:, 1] == (path[:, 1] != path[:, 2])).all()


def test_prioritised_replay_draws_by_error_and_corrects_for_it():
    buffer = ReplayBuffer(10, alpha=1.0, seed=0)
    fill(buffer, [0, 1, 2])
    buffer.prioritize(np.array([0, 1]), np.array([1.0, -3.0]))
    rows, weights = buffer.sample(4000, beta=1.0)
    assert rows.mean() == pytest.approx(0.75, abs=0.03)
    np.testing.assert_allclose(weights, np.where(rows, 1 / 3, 1), rtol=1e-4)
