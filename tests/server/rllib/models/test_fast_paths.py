"""No subclass inherits a short cut that would skip its overrides."""

import pytest
import torch
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.examples.rl_modules.classes.action_masking_rlm import ActionMaskingTorchRLModule

from bridge_server.rllib.acting.direct_actor import DirectActor
from bridge_server.rllib.algorithms.pg import PGLearner
from bridge_server.rllib.export.exporter import Exporter
from bridge_server.rllib.export.graph_builder import ExportError
from bridge_server.rllib.models.fast_paths import FastPath, fast_paths
from bridge_server.rllib.models.modules import ActorCritic
from bridge_server.rllib.setup.config_builder import ConfigBuilder
from tests.support.harness import bench, chunk_collector, preset_config
from tests.support.own_parts import small

CARTPOLE = ("gym", "CartPole-v1")


class AlwaysRight(ActorCritic):
    def _forward(self, batch, **_):
        return {"action_dist_inputs": torch.tensor([[-50.0, 50.0]]).expand(len(batch["obs"]), 2)}


class Noisy(ActorCritic):
    def _forward(self, batch, **_):
        return {"action_dist_inputs": torch.randn(len(batch["obs"]), 2)}


class OwnPG(PGLearner):
    pass


class Bare(Algorithm):
    """It has no ancestor with a spec."""

    @classmethod
    def get_default_config(cls):
        return small()

    def training_step(self):
        chunks = self.env_runner.sample()
        self.metrics.aggregate(self.learner_group.update(episodes=chunks), key="learners")
        self.env_runner_group.sync_weights()


def with_module(module, **callbacks):
    return preset_config("PPO", **callbacks).rl_module(rl_module_spec=RLModuleSpec(module))


def test_a_subclass_of_a_default_module_acts_by_its_own_code_and_learns_in_rllibs_update():
    chunks, on_sample_end = chunk_collector()
    with bench(with_module(AlwaysRight, on_sample_end=on_sample_end)) as run:
        run.adapter(*CARTPOLE)
        run.trainer.train()
        assert not run.learner.fast
        assert not run.trainer.algorithm.env_runner.policy_set.actors[
            "default_policy"
        ].decides_early
    assert {action for chunk in chunks for action in chunk["actions"]} == {1}


def test_the_trace_of_a_subclass_of_a_default_module_is_checked():
    with bench(with_module(Noisy)) as run:
        run.adapter(*CARTPOLE)
        with pytest.raises(ExportError, match="gives other results once traced"):
            Exporter(run.trainer.algorithm.env_runner.policy_set)


def test_a_subclass_of_our_learner_learns_in_rllibs_update():
    with bench(preset_config("PG").learners(learner_class=OwnPG)) as run:
        run.adapter(*CARTPOLE)
        assert isinstance(run.learner, OwnPG)
        assert not run.learner.fast


def test_neither_a_subclass_of_the_actor_nor_an_example_of_rllibs_has_a_fast_path():
    assert fast_paths(DirectActor) is FastPath.ACTING
    assert fast_paths(type("Own", (DirectActor,), {})) is FastPath.NONE
    assert fast_paths(ActionMaskingTorchRLModule) is FastPath.NONE


@pytest.mark.parametrize("base", [Algorithm, PPO])
@pytest.mark.parametrize(("config", "replays"), [(PPOConfig, False), (DQNConfig, True)])
def test_a_users_algorithm_replays_if_its_config_has_a_buffer(base, config, replays):
    spec = ConfigBuilder(config(type("Own", (base,), {}))).spec
    assert (spec.own_class, spec.replays) == (True, replays)


def test_an_algorithm_with_no_spec_trains():
    with bench(Bare) as run:
        run.adapter(*CARTPOLE)
        before = run.weights()
        assert run.trainer.train()["env_steps"] >= 32
        assert any((value != before[name]).any() for name, value in run.weights().items())
