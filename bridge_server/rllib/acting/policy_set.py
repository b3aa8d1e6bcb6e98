"""The policies of a run, ready to act. Training, serving and load_policy all use it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.utils.schedules.scheduler import Scheduler

from bridge_server.errors import TrainingDiverged
from bridge_server.policy.actions import ActionMap
from bridge_server.policy.observations import ObservationMap
from bridge_server.policy.policy_map import PolicyMap
from bridge_server.rllib.acting.direct_actor import DirectActor
from bridge_server.rllib.acting.pipeline_actor import PipelineActor, Pipelines
from bridge_server.rllib.compat import internals
from bridge_server.rllib.setup.config_builder import ConfigBuilder
from bridge_server.sampling.actor import Policy


class PolicySet:
    def __init__(
        self,
        builder: ConfigBuilder,
        policy_map: PolicyMap,
        config: AlgorithmConfig,
        notify: Callable[..., None] | None = None,
    ) -> None:
        self.policy_map = policy_map
        self.pipelines: dict[str, Pipelines] = {}
        self.spaces = {}
        self.spec = spec = builder.spec
        normalize, frames = builder.value("normalize_observations"), builder.value("frame_stack")
        maps = {}
        for name, role in policy_map.roles.items():
            observations = ObservationMap(
                role.observation_space,
                normalize=normalize,
                frame_stack=frames,
                state_space=policy_map.critic_state_space,
            )
            actions = ActionMap(
                role.action_space, unsquash=config.normalize_actions, continuous=spec.continuous
            )
            maps[name] = observations, actions
            model_space = observations.layout.space
            if notify is not None or _has_own_connectors(config):
                self.pipelines[name] = Pipelines(config, observations.layout, actions.layout)
                model_space = self.pipelines[name].to_module.observation_space
            self.spaces[name] = (model_space, actions.layout.space)
        modules = config.get_multi_rl_module_spec(spaces=self.spaces, inference_only=True)
        self.module = modules.build()
        self.actors: dict[str, DirectActor | PipelineActor] = {}
        self.policies: dict[str, Policy] = {}
        for name, (observations, actions) in maps.items():
            shared = (name, self.module[name], config, observations.layout, actions, spec.replays)
            kind: type = DirectActor
            extras: dict[str, Any] = {}
            if name in self.pipelines:
                kind, extras = PipelineActor, {"pipelines": self.pipelines[name], "notify": notify}
            if spec.actor is not None:
                kind = type(kind.__name__, (spec.actor, kind), {})
            self.actors[name] = kind(*shared, **extras)
            self.policies[name] = Policy(observations, actions, self.actors[name])
            trained = config.policies_to_train
            if not (trained is None or callable(trained) or name in trained):
                self._freeze(name)

    def _freeze(self, name: str) -> None:
        """A policy that is not trained must play alike throughout, and as it last did."""
        self.policies[name].observations.frozen = True
        module = self.module[name]
        if isinstance(epsilon := getattr(module, "model_config", {}).get("epsilon"), list):
            module.epsilon_schedule = Scheduler(epsilon[-1][1])

    def sample_at(self, env_steps: int | None) -> None:
        """Has every action drawn as training did at that step count. None undoes it."""
        for actor in self.actors.values():
            actor.samples_at = env_steps

    def set_weights(self, weights: Mapping[str, Mapping[str, Any]], version: int) -> None:
        for name, state in weights.items():
            if any(isinstance(own, np.ndarray) and np.isnan(own).any() for own in state.values()):
                raise TrainingDiverged(f'The weights of "{name}" turned NaN.')
        self.module.set_state(weights)
        for actor in self.actors.values():
            actor.weights_version = version


def _has_own_connectors(config: AlgorithmConfig) -> bool:
    parts = internals.own_parts(config)
    return not (
        parts["env_to_module_connector"] is None
        and parts["module_to_env_connector"] is None
        and config.add_default_connectors_to_env_to_module_pipeline
        and config.add_default_connectors_to_module_to_env_pipeline
    )
