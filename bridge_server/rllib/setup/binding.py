"""Fits a config to a simulator's spaces."""

from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core import DEFAULT_MODULE_ID

from bridge_client.wire.declaration import Declaration, Role
from bridge_client.wire.layout import Layout
from bridge_client.wire.spaces import sort_keys
from bridge_server.config import settings as schema
from bridge_server.errors import ConfigError, SettingError, suggest
from bridge_server.policy.policy_map import PolicyMap
from bridge_server.rllib.learning.replay_loop import ReplayLoop, allow_any_n_step
from bridge_server.rllib.models.fast_paths import fast_paths
from bridge_server.rllib.setup.config_builder import ConfigBuilder
from bridge_server.rllib.setup.privileged_critic import critic_state_space


def map_policies(builder: ConfigBuilder, declaration: Declaration) -> PolicyMap:
    """Raises if the algorithm or its settings do not suit these spaces."""
    if objection := builder.spec.objection(declaration):
        raise ConfigError(objection)
    if builder.value("self_play") and not declaration.multi_agent:
        raise SettingError("self_play", "the simulator has one agent, so nobody is its opponent.")
    config = builder.config
    chosen = schema.group(builder.values, "policy_of")
    if config.is_multi_agent and not chosen:
        mapping = config.policy_mapping_fn
        declared = {name: _declared_role(spec) for name, spec in config.policies.items()}
        policy_map = PolicyMap(declaration, {}, lambda agent: mapping(agent, None), declared)
    else:
        policy_map = PolicyMap(declaration, chosen)
    for name in () if callable(config.policies_to_train) else config.policies_to_train or ():
        if name not in policy_map.roles:
            known = list(policy_map.roles)
            raise SettingError(
                "policies_to_train", f'"{name}" is none of {known}.{suggest(name, known)}'
            )
    policy_map.critic_state_space = critic_state_space(builder, declaration)
    return policy_map


def bind(builder: ConfigBuilder, policy_map: PolicyMap, seed: int | None = None) -> AlgorithmConfig:
    """Returns the config to build from."""
    config, spec = builder.config.copy(copy_frozen=False), builder.spec
    if seed is not None:
        config.seed = seed
    if policy_map.roles.keys() != {DEFAULT_MODULE_ID}:
        config.multi_agent(policies=list(policy_map.roles))
    # Without it, play goes round in circles: each policy is the best answer to the one before.
    if builder.value("self_play") and getattr(config, "entropy_coeff", None) == 0:
        config.entropy_coeff = builder.value("self_play_entropy") * _only_chooses(policy_map)
    spec.check_parts(config)
    if spec.bind is not None:
        spec.bind(config, policy_map)
    if (loop := builder.loop_for(config)) is ReplayLoop:
        allow_any_n_step(config)
    config.algo_class = _with_base(config.algo_class, loop)
    config.learners(learner_class=_with_base(config.learner_class, spec.learner))
    return config


def _only_chooses(policy_map: PolicyMap) -> bool:
    """The entropy of a Box has no bound, so a bonus of that size would drown every action."""
    layouts = (Layout(role.action_space, "action") for role in policy_map.roles.values())
    return not any(leaf.is_box for layout in layouts for leaf in layout.leaves)


def _declared_role(spec: Any) -> Role | None:
    is_tuple = isinstance(spec, tuple | list)
    pair = spec[1:3] if is_tuple else (spec.observation_space, spec.action_space)
    return None if any(space is None for space in pair) else Role(*map(sort_keys, pair))


def _with_base(top: type, addition: type) -> type:
    """Puts an addition between RLlib's class and a subclass of it, whose overrides still win."""
    if issubclass(top, addition):
        return top
    bases = (addition,) if issubclass(addition, top) else (top, addition)
    return type(top.__name__, bases, {"fast_paths": fast_paths(top) & fast_paths(addition)})
