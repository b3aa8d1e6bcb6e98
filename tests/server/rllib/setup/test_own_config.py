"""A user's own AlgorithmConfig, with its RLModule, connectors and callbacks."""

import collections
import functools

import numpy as np
import pytest
import torch
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.impala import IMPALAConfig
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from bridge_server import CheckpointError, ConfigError, load_policy
from sims import counter
from sims.counter import Counter
from tests.support.harness import bench, play_env, spaces_of
from tests.support.own_parts import Named, gearbox, small


def test_an_own_module_gets_the_dict_as_it_is_and_comes_back_only_when_named(tmp_path):
    observation = {"speed": [1000, 990], "gear": 2}
    with bench(f"{__name__}:gearbox") as run:
        run.adapter("gym", f"{__name__}:Named")
        line = run.train_until(lambda line: line["iteration"] == 2)
        run.trainer.save(tmp_path)
        weights = run.weights()
        assert run.trainer.algorithm.config.lr == PPOConfig().lr
    assert line["learner"]["default_policy"]["entropy"] <= np.log(2) + 1e-5
    for load in (load_policy, lambda path: bench(restore=path).__enter__()):
        with pytest.raises(CheckpointError, match=r"own RLModule \(Gearbox\).*config="):
            load(tmp_path)
    assert load_policy(tmp_path, config=gearbox()).act(observation, mask=[0, 1, 0]) == 1
    with bench(restore=tmp_path, config=f"{__name__}:gearbox") as run:
        np.testing.assert_equal(run.weights(), weights)


class Tally(ConnectorV2):
    def __init__(self):
        super().__init__()
        self.state = {"seen": 0, None: (np.zeros(2), float("inf"))}

    def __call__(self, *, batch, episodes, **_):
        self.state["seen"] += len(episodes)
        return batch

    def get_state(self, *_, **__):
        return dict(self.state)

    def set_state(self, state):
        self.state = dict(state)


def filtered():
    connectors = lambda *_: [Tally(), FlattenObservations(), MeanStdFilter()]  # noqa: E731
    return (
        small()
        .env_runners(env_to_module_connector=connectors)
        .rl_module(
            rl_module_spec=RLModuleSpec(DefaultPPOTorchRLModule),
            model_config=DefaultModelConfig(fcnet_hiddens=[8]),
        )
    )


class Unmasked(Named):
    def step(self, action):
        return super().step(0)


def test_own_connectors_see_each_observation_once_and_their_state_is_saved(tmp_path):
    def connectors(run):
        return run.trainer.algorithm.env_runner.policy_set.pipelines["default_policy"].to_module

    log, greedy = [], []
    with bench(filtered()) as run:
        played = run.start(play_env, Unmasked(), 12, log, **spaces_of(Named))
        run.trainer.train()
        run.serve_until(played)
        run.serve_until(run.start(play_env, Unmasked(), 5, greedy, False, **spaces_of(Named)))
        assert connectors(run).connectors[0].state["seen"] == len(log) + 12
        run.trainer.save(tmp_path)
        state = [own.get_state() for own in connectors(run).connectors[:3]]
    with pytest.raises(CheckpointError, match="env-to-module connectors"):
        load_policy(tmp_path)
    policy = load_policy(tmp_path, config=filtered())
    assert [policy.act(step[0]) for step in greedy] == [step[1] for step in greedy]
    with bench(restore=tmp_path, config=filtered()) as run:
        restored = [own.get_state() for own in connectors(run).connectors[:3]]
    np.testing.assert_equal(restored[0], state[0])
    means = [own[2][None]["running_stats"][0]["mean_array"] for own in (restored, state)]
    assert means[0] == means[1]


def test_callbacks_fire_for_each_episode_and_step():
    calls, returns = collections.Counter(), []

    class Watching(RLlibCallback):
        def on_episode_start(self, **_):
            calls["start"] += 1

        def on_episode_step(self, **_):
            calls["step"] += 1

        def on_episode_end(self, *, episode, prev_episode_chunks, metrics_logger, **_):
            returns.append(sum(part.get_return() for part in [*prev_episode_chunks, episode]))
            metrics_logger.log_value("mine", 7.0)

        def on_train_result(self, *, result, **_):
            calls["mine"] = result["env_runners"]["mine"]

    log = []
    with bench(small().callbacks(Watching)) as run:
        run.start(play_env, Counter(), None, log, **spaces_of(Counter))
        line = run.train_until(lambda line: line["iteration"] == 3)
    assert (calls["step"], calls["mine"]) == (line["env_steps"], 7)
    assert line["custom"] == {"mine": 7}
    assert calls["start"] - line["episodes"] in (0, 1)
    assert np.mean(returns) == pytest.approx(line["episode_return_mean"])
    assert returns[1] == sum(step[2] for step in log[1 : 1 + counter.length(1)])


def test_an_error_in_a_callback_reaches_the_caller():
    config = small().callbacks(on_episode_step=lambda **_: 1 / 0)
    with bench(config) as run:
        run.start(play_env, Counter(), **spaces_of(Counter))
        with pytest.raises(ZeroDivisionError):
            run.trainer.train()


@pytest.mark.parametrize(
    "make",
    [
        functools.partial(DQNConfig().training, num_steps_sampled_before_learning_starts=950),
        functools.partial(IMPALAConfig().reporting, min_time_s_per_iteration=0),
    ],
)
def test_rllibs_default_configs_train_and_restore_without_code(make, tmp_path):
    with bench(
        make().environment("CartPole-v1").rl_module(model_config={"fcnet_hiddens": [8]})
    ) as run:
        run.adapter("gym", "CartPole-v1", num_envs=8)
        assert run.trainer.train()["learner"]["default_policy"]
        run.trainer.save(tmp_path)
        config = run.trainer.algorithm.config
    with bench(restore=tmp_path) as run:
        restored = run.trainer.algorithm.config
        for name in ("lr", "gamma", "train_batch_size_per_learner", "rollout_fragment_length"):
            assert getattr(restored, name) == getattr(config, name)


class Counting(PPO):
    steps = 0

    def training_step(self):
        self.steps += 1
        return super().training_step()


def test_an_algorithm_subclass_keeps_its_training_step_and_gets_the_preset():
    with bench(f"{__name__}:Counting", {"train_batch_size": 32}) as run:
        run.adapter("gym", "CartPole-v1")
        run.trainer.train()
        assert run.trainer.algorithm.steps == 1
        assert run.trainer.algorithm.config.clip_param == 0.2


def test_a_restore_without_the_config_keeps_its_values_or_names_what_it_cannot(tmp_path):
    config = small().training(train_batch_size_per_learner=64)
    with bench(config) as run:
        run.adapter("gym", "CartPole-v1")
        run.trainer.save(tmp_path / "plain")
        run.trainer.reset_config(config.training(lr=0.25, train_batch_size_per_learner=32))
        assert run.trainer.train()["changes"] == {"lr": 0.25, "train_batch_size_per_learner": 32}
    with bench(restore=tmp_path / "plain") as run:
        assert run.trainer.algorithm.config.minibatch_size == 16
    overrides = {"default_policy": PPOConfig.overrides(lr=0)}
    with bench(small().rl_module(algorithm_config_overrides_per_module=overrides)) as run:
        run.adapter("gym", "CartPole-v1")
        run.trainer.save(tmp_path / "overridden")
    with pytest.raises(CheckpointError, match="settings for single policies"):
        bench(restore=tmp_path / "overridden").__enter__()


class OwnOptimizer(PPOTorchLearner):
    def configure_optimizers_for_module(self, module_id, config=None):
        parameters = self.get_parameters(self.module[module_id])
        optimizer = torch.optim.SGD(parameters, lr=0.1)
        self.register_optimizer(
            module_id=module_id, optimizer_name="mine", optimizer=optimizer, params=parameters
        )


def test_what_cannot_work_with_an_own_config_is_refused_by_name():
    with bench(gearbox().learners(learner_class=OwnOptimizer), {"model.outputs": 9}) as run:
        run.adapter("gym", f"{__name__}:Named")
        assert run.learner.module["default_policy"].layer.out_features == 9
        with pytest.raises(ConfigError, match="lr: it cannot change"):
            run.trainer.reset_config({"lr": 0})
        with pytest.raises(ConfigError, match=r"Use Trainer\.evaluate"):
            run.trainer.algorithm.evaluate()
    config = small().env_runners(env_to_module_connector=lambda *_: MeanStdFilter(multi_agent=True))
    with bench(config) as run:
        run.adapter("gym", "CartPole-v1")
        with pytest.raises(ConfigError, match="Leave out multi_agent=True"):
            run.trainer.train()
