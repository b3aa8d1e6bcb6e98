"""A task's units make no difference to what is learned, and the scales go with the policy."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation, TransformReward
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.connectors.env_to_module import MeanStdFilter

import bridge_client
from bridge_client.wire.layout import Layout
from bridge_server import load_policy
from bridge_server.checkpoints import read_checkpoint, write_checkpoint
from bridge_server.policy.observations import LARGEST
from bridge_server.rllib.export.exporter import export_checkpoint
from bridge_server.rllib.learning.normalization import Moments, Normalization
from bridge_server.rllib.setup.config_builder import ConfigBuilder
from tests.support.harness import bench, play_env, spaces_of

POLICY = "default_policy"


def pendulum(factor=1.0, offset=0.0):
    env = gymnasium.make("Pendulum-v1", max_episode_steps=20)
    space = spaces.Box(-np.inf, np.inf, (3,))
    env = TransformObservation(env, lambda seen: (seen + offset) * factor, space)
    return TransformReward(env, lambda reward: reward * factor)


def test_moments_are_those_of_all_the_rows_without_the_missing_readings():
    rows = np.random.default_rng(0).normal([5, -1e5], [1e-4, 30], (100, 2))
    sent = rows.copy()
    sent[:30, 0], rows[:30, 0] = np.float32(LARGEST), np.nan
    moments = Moments(2)
    for part in np.split(sent, [1, 20, 50]):
        moments.add(part)
    np.testing.assert_allclose(moments.mean, np.nanmean(rows, 0))
    np.testing.assert_allclose(moments.spread(moments.mean), np.nanstd(rows, 0))


def test_a_rare_value_stays_in_reach_and_rounding_is_not_blown_up():
    rows = np.zeros((10_000, 3))
    rows[0, 0], rows[::2, 1], rows[:, 2] = 1, 1e-12, 1e6 + 1e-3 * (np.arange(10_000) % 2)
    moments = Moments(3)
    moments.add(rows)
    np.testing.assert_allclose(moments.spread(moments.mean), [0.2, 0, 0], atol=1e-4)


@pytest.mark.parametrize("stray", [9999, -1e6, 1e11])
@pytest.mark.parametrize("batch", [0, 3])
def test_one_stray_reading_leaves_the_scale_alone_and_a_lasting_change_moves_it(stray, batch):
    layout = Layout(spaces.Box(-np.inf, np.inf, (2,)), "observation")
    normalization = Normalization({POLICY: layout}, inputs=True, returns=False)
    batches = np.random.default_rng(0).normal(0, [0.1, 0], (5, 500, 2))
    batches[batch, 7] = stray

    def highest(parts):
        for part in parts:
            normalization.add_inputs(POLICY, [[part]])
        state = normalization.get_state()
        return np.maximum(state[f"{POLICY}/0/high"], -state[f"{POLICY}/0/low"])

    assert (highest(batches) < 1).all()
    assert highest(np.full((20, 1, 2), stray)).tolist() == [abs(stray)] * 2


@pytest.mark.parametrize(("shape", "axis"), [((8, 8, 3), 3), ((3, 8, 8), 1)])
def test_an_image_has_statistics_for_each_channel(shape, axis):
    layout = Layout(spaces.Box(0, 255, shape, np.uint8), "observation")
    images = np.moveaxis(np.broadcast_to(np.uint8([1, 2, 200]), (5, 8, 8, 3)), 3, axis)
    normalization = Normalization({POLICY: layout}, inputs=True, returns=False)
    normalization.add_inputs(POLICY, [[images]])
    assert normalization.get_state()[f"{POLICY}/0/mean"].tolist() == [1, 2, 200]


@pytest.mark.parametrize("algo", ["PPO", "APPO", "IMPALA", "PG", "SAC", "TD3"])
def test_the_same_is_learned_in_any_units(algo):
    def learned(*units):
        env = pendulum(*units)
        with bench(algo) as run:
            run.start(play_env, env, **spaces_of(env))
            # So that the first steps, which come before any statistics, are the same too.
            run.learner.module[POLICY].policy_head.output.weight.data.zero_()
            run.trainer.algorithm.send_weights()
            before = run.weights()
            run.train_until(lambda line: line["iteration"] == 2)
            return np.concatenate([(v - before[n]).ravel() for n, v in run.weights().items()])

    own = learned()
    for other in (learned(1e3, 50), learned(1e-5, 50)):
        assert np.linalg.norm(other - own) < 0.05 * np.linalg.norm(own)


def test_a_replay_buffer_holds_what_the_simulator_sent():
    env, log = pendulum(1e3, 50), []
    with bench("SAC") as run:
        run.start(play_env, env, None, log, **spaces_of(env))
        run.train_until(lambda line: line["iteration"] == 2)
        columns = run.trainer.algorithm.buffers[POLICY].columns
    seen, _, rewards, *_ = zip(*log[:20], strict=True)
    np.testing.assert_allclose(columns["observation/0"][:20], seen, rtol=1e-6)
    np.testing.assert_allclose(columns["reward"][:20], rewards, rtol=1e-6)


def test_a_returns_size_is_followed_across_chunks():
    def play(client):
        with client.start_episode() as episode:
            while True:
                episode.act(0, 3.0)

    with bench("PPO", {"gamma": 0.99}) as run:
        run.start(play, observation_space=spaces.Discrete(1), action_space=spaces.Discrete(2))
        steps = run.train_until(lambda line: line["iteration"] == 4)["env_steps"]
        typical = run.trainer.algorithm.normalization.typical_return(POLICY)
    sums = 300 * (1 - 0.99 ** np.arange(1, steps + 1))
    assert typical == pytest.approx(np.sqrt(np.mean(sums**2)))


def test_a_policy_that_is_not_trained_keeps_its_scales():
    with bench("PPO", {"policies_to_train": ["drone"]}) as run:
        run.adapter("pettingzoo", "sims.crowd:Crowd", num_envs=2)
        before = run.trainer.snapshot().tensors["weights"]
        run.trainer.train()
        after = run.trainer.snapshot().tensors["weights"]
    moved = {name for name, value in after.items() if (value != before[name]).any()}
    assert {name.partition("/")[0] for name in moved} == {"drone"}
    assert any(name.endswith(".offset") for name in moved)


def dim_camera():
    env = gymnasium.make("Pendulum-v1", max_episode_steps=20)

    def picture(seen):
        return np.broadcast_to((seen * [4, 4, 0.5] + [200, 4, 50]).astype(np.uint8), (9, 9, 3))

    return TransformObservation(env, picture, spaces.Box(0, 255, (9, 9, 3), np.uint8))


@pytest.mark.parametrize("env", [pendulum(1e3, 50), dim_camera()], ids=["vector", "image"])
def test_the_server_a_checkpoint_and_its_export_scale_alike(env, tmp_path):
    saved, exported, log = tmp_path / "saved", tmp_path / "policy.onnx", []
    with bench("PPO", {"lr": 0.003}) as run:
        training = run.start(play_env, env, 6, **spaces_of(env))
        run.train_until(lambda line: line["iteration"] == 3)
        run.serve_until(training)
        run.serve_until(run.start(play_env, env, 2, log, False, **spaces_of(env)))
        run.trainer.save(saved)
    exported.write_bytes(export_checkpoint(saved))
    served = [action for _, action, *_ in log]
    assert np.ptp(served) > 1e-3
    for policy in (load_policy(saved), bridge_client.Policy.load(exported)):
        np.testing.assert_allclose([policy.act(seen) for seen, *_ in log], served, atol=2e-5)


def test_a_run_that_starts_from_a_checkpoint_goes_on_from_its_statistics(tmp_path):
    with bench("PPO") as run:
        run.adapter("gym", "Pendulum-v1")
        run.trainer.train()
        run.trainer.save(tmp_path)
    with bench("APPO", {"start_from": str(tmp_path)}) as run:
        found = run.trainer.snapshot().tensors["statistics"]
    np.testing.assert_equal(found, read_checkpoint(tmp_path).tensors["statistics"])


def test_settings_that_are_younger_than_a_checkpoint_stay_off(tmp_path):
    younger = {"model.normalize_inputs": False, "normalize_returns": False, "max_kl": None}
    with bench("PPO", younger) as run:
        run.adapter("gym", "CartPole-v1")
        saved = run.trainer.snapshot()
    for name in younger:
        del saved.content["settings"][name], saved.content["given_settings"][name]
    write_checkpoint(tmp_path, saved)
    with bench(restore=tmp_path) as run:
        assert younger.items() <= run.trainer.snapshot().content["settings"].items()
    with bench("PPO", {"start_from": str(tmp_path)}) as run:
        found = run.trainer.snapshot().content["settings"]
    assert {name: found[name] for name in younger} == younger | {"max_kl": 0.03}


def test_asking_for_observations_as_they_are_turns_the_presets_scaling_off():
    def scales(settings):
        return ConfigBuilder("PPO", settings).value("model.normalize_inputs")

    assert scales({})
    assert not scales({"normalize_observations": False})
    assert scales({"normalize_observations": False, "model.normalize_inputs": True})


def test_values_in_the_rewards_units_turn_the_presets_scaling_off(caplog):
    atoms = {"num_atoms": 51, "v_min": 0, "v_max": 500}
    assert ConfigBuilder("DQN", atoms | {"normalize_returns": True}).config.normalize_returns
    assert "not normalised" not in caplog.text
    assert not ConfigBuilder("DQN", atoms).config.normalize_returns
    assert "v_max is taken to be in your rewards' units" in caplog.text


def test_a_class_with_its_own_connector_gets_the_preset_without_the_scaling():
    class Filtered(PPO):
        @classmethod
        def get_default_config(cls):
            return PPOConfig().env_runners(env_to_module_connector=lambda *_: MeanStdFilter())

    builder = ConfigBuilder(Filtered)
    builder.spec.check_parts(builder.config)
    assert (builder.value("model.normalize_inputs"), builder.value("max_kl")) == (False, 0.03)
