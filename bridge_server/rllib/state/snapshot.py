"""An algorithm to and from the content of a checkpoint. docs/checkpoints.md has the format."""

import copy
import functools
import logging
from collections.abc import Container, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.utils import force_list

from bridge_server.checkpoints import Checkpoint, declaration_from_json, declaration_to_json
from bridge_server.errors import CheckpointError, SettingError
from bridge_server.rllib.acting.policy_set import PolicySet
from bridge_server.rllib.algorithms import SPECS
from bridge_server.rllib.compat import internals, introspection
from bridge_server.rllib.setup.binding import bind, map_policies
from bridge_server.rllib.setup.config_builder import ConfigBuilder
from bridge_server.rllib.setup.live_settings import on_each_learner
from bridge_server.rllib.state import connector_state, replay_state

logger = logging.getLogger(__name__)

Tensors = dict[str, np.ndarray]

STATISTICS = "statistics"
# At the start of a run, those that keep their initial weights.
NEW_POLICIES = "new_policies"
_LOG_ALPHA = "log_alpha"
_DESCRIPTIONS = {
    "algorithm": "Algorithm class",
    "module": "RLModule",
    "env_to_module_connector": "env-to-module connectors",
    "module_to_env_connector": "module-to-env connectors",
    "policy_mapping": "policy_mapping_fn",
    "learner_connector": "learner connectors",
    "learner": "Learner class",
    "overrides": "settings for single policies",
}
_ONLY_FOR_TRAINING = {"learner_connector", "learner", "overrides"}


def take(
    builder: ConfigBuilder, algorithm: Any, replay: bool, held: Container[str] = ()
) -> Checkpoint:
    """It leaves out the segments of replay buffers that an earlier checkpoint has `held`."""
    checkpoint, policy_map = learned(algorithm), algorithm.env_runner.policy_set.policy_map
    checkpoint.content = {
        "algorithm": builder.spec.name,
        "spaces": declaration_to_json(policy_map.declaration),
        "agents": dict(policy_map.agents),
        **checkpoint.content,
        "settings": builder.resolved(),
        "given_settings": builder.settings,
        "own_config": builder.is_own_config,
        "own_code": _own_code(builder),
    }
    replay_state.save(algorithm.buffers_to_save() if replay else {}, checkpoint, held)
    return checkpoint


def learned(algorithm: Any) -> Checkpoint:
    """What updates change. It is enough for `restore`, in the same run."""
    policy_set: PolicySet = algorithm.env_runner.policy_set
    weights, optimizers, coefficients = on_each_learner(algorithm, _read_learner)[0]
    tensors = {"weights": weights, "optimizers": optimizers, "normalizers": {}, "connectors": {}}
    for name, policy in policy_set.policies.items():
        tensors["normalizers"] |= _prefixed(name, policy.observations.get_state())
    connectors = {
        name: connector_state.save(pipelines, name, tensors["connectors"])
        for name, pipelines in policy_set.pipelines.items()
    }
    tensors["connectors"] = copy.deepcopy(tensors["connectors"])  # They go on changing in place.
    tensors[STATISTICS] = algorithm.normalization.get_state()
    tensors["algorithm"] = algorithm.own_state()
    content = {"settings": {}, "coefficients": coefficients, "connectors": connectors}
    return Checkpoint(content, {part: own for part, own in tensors.items() if own})


def restore(saved: Checkpoint, algorithm: Any) -> None:
    # With none, it is the start of a new run, whose critic may learn other units.
    if (settings := saved.content["settings"]) and (
        settings.get("normalize_returns", False) != algorithm.config.normalize_returns
    ):
        raise CheckpointError("normalize_returns must stay as it was in training.")
    on_each_learner(algorithm, functools.partial(_write_learner, saved))
    if (new := saved.content.get(NEW_POLICIES)) is not None:
        algorithm.inherited = frozenset(algorithm.layouts().keys() - new)
    algorithm.normalization.set_state(saved.tensors.get(STATISTICS, {}))
    algorithm.normalize_learners()
    algorithm.send_weights()
    _restore_inputs(saved, algorithm.env_runner.policy_set)
    for name, (segments, priorities) in replay_state.read(saved).items():
        algorithm.load_buffer(name, segments, priorities)
    if own := saved.tensors.get("algorithm"):
        algorithm.load_own_state(own)


def builder_of(saved: Checkpoint, config: Any, *, training: bool) -> ConfigBuilder:
    """How a checkpoint was trained. Code comes only from the caller's `config`."""
    content = saved.content
    name, needed = content["algorithm"], dict(content.get("own_code", {}))
    if needed.pop("callbacks", None) is not None and training and config is None:
        logger.warning("The run's callbacks are code, so they are left out. Give its config again.")
    algo = name if config is None and name in SPECS else config
    builder = None if algo is None else ConfigBuilder(algo, preset=False)
    missing = [
        _DESCRIPTIONS.get(kind, kind) + (f" ({label})" if label else "")
        for kind, label in needed.items()
        if (builder is None or kind not in _own_code(builder))
        and (training or kind not in _ONLY_FOR_TRAINING)
    ]
    if missing or builder is None:
        raise CheckpointError(
            f"The checkpoint was trained with the user's own {', '.join(missing) or name}, and "
            "holds no code. Supply that with config=, or with --algo module:callable."
        )
    if builder.spec.name != name:
        raise CheckpointError(f"The checkpoint was trained with {name}, not {builder.spec.name}.")
    given = content.get("given_settings", {})
    try:
        # A config of the user's own is still theirs to edit. Otherwise the saved values hold,
        # whatever a later preset or RLlib's default says.
        still_own = builder.is_own_config and content.get("own_config")
        restored = builder.changed(given if still_own else content["settings"])
    except SettingError as error:
        raise CheckpointError(f"The checkpoint's settings do not apply. {error}") from None
    restored.settings = dict(given)
    return restored


def policy_set_of(saved: Checkpoint, config: Any) -> PolicySet:
    """A checkpoint's policies, ready to act. No Ray cluster is started."""
    builder = builder_of(saved, config, training=False)
    policy_map = map_policies(builder, declaration_from_json(saved.content["spaces"]))
    policy_set = PolicySet(builder, policy_map, bind(builder, policy_map))
    load_acting_parts(saved, policy_set)
    return policy_set


def load_acting_parts(saved: Checkpoint, policy_set: PolicySet) -> None:
    for name, module in _networks(policy_set.module):
        _load_weights(name, module, saved.tensors.get("weights", {}), whole=False)
    _restore_inputs(saved, policy_set)


def _own_code(builder: ConfigBuilder) -> dict[str, str]:
    """The kinds of code that the user supplied, each with the name of their class if it has one."""
    base = builder.base
    parts = {kind: part for kind, part in internals.own_parts(base).items() if part is not None}
    spec = parts.pop("module", None)
    if not builder.uses_default_module() and (spec is not None or builder.spec.module):
        parts["module"] = internals.module_class(base)
    if builder.spec.own_class:
        parts["algorithm"] = base.algo_class
    if base.is_multi_agent:
        parts["policy_mapping"] = None
    if base.algorithm_config_overrides_per_module:
        parts["overrides"] = None
    functions = [own for name, own in vars(base).items() if name.startswith("callbacks_on_")]
    if any(functions) or force_list(base.callbacks_class) != [RLlibCallback]:
        parts["callbacks"] = None
    return {
        kind: part.__name__
        if isinstance(part, type) and not introspection.comes_with_ray(part)
        else ""
        for kind, part in parts.items()
    }


def _restore_inputs(saved: Checkpoint, policy_set: PolicySet) -> None:
    policy_set.policy_map.agents.update(saved.content.get("agents", {}))
    for name, policy in policy_set.policies.items():
        if name in saved.content.get(NEW_POLICIES, ()):
            continue
        state = _within(name, saved.tensors.get("normalizers", {}))
        if state.keys() != policy.observations.get_state().keys():
            raise CheckpointError("normalize_observations must stay as it was in training.")
        policy.observations.set_state(state)
    for name, pipelines in policy_set.pipelines.items():
        states = saved.content.get("connectors", {}).get(name, {})
        connector_state.load(pipelines, states, saved.tensors.get("connectors", {}))


def _networks(modules: Any) -> list[tuple[str, Any]]:
    """The modules that have weights; a scripted opponent has none."""
    unwrapped = [(name, module.unwrapped()) for name, module in modules.items()]
    return [(name, module) for name, module in unwrapped if isinstance(module, torch.nn.Module)]


def _parameters(learner: Any) -> Iterator[tuple[str, torch.Tensor, Any]]:
    """Each trained parameter by our name for it, with its optimiser."""
    log_alphas = introspection.log_alphas(learner)
    for policy, module in _networks(learner.module):
        names = {id(value): name for name, value in module.named_parameters()}
        if policy in log_alphas:
            names[id(log_alphas[policy])] = _LOG_ALPHA
        for _, optimizer in learner.get_optimizers_for_module(policy):
            for value in (value for group in optimizer.param_groups for value in group["params"]):
                if id(value) in names:
                    yield f"{policy}/{names[id(value)]}", value, optimizer


def _read_learner(learner: Any) -> tuple[Tensors, Tensors, dict[str, Any]]:
    weights: Tensors = {}
    optimizers, coefficients = {}, {}
    target_updates = internals.last_target_updates(learner)
    log_alphas = introspection.log_alphas(learner)
    for policy, module in _networks(learner.module):
        state = dict(module.state_dict())
        if policy in log_alphas:
            state[_LOG_ALPHA] = log_alphas[policy]
        weights |= {f"{policy}/{name}": _array(value) for name, value in state.items()}
        own: dict[str, float] = {}
        if (kl_coefficients := introspection.kl_coefficients(learner)) is not None:
            own["kl_coeff"] = float(kl_coefficients[policy])
        if target_updates is not None:
            own["last_target_update"] = int(target_updates[policy])
        coefficients[policy] = own
    for name, parameter, optimizer in _parameters(learner):
        for key, value in optimizer.state.get(parameter, {}).items():
            if value is not None:
                optimizers[f"{name}/{key}"] = _array(torch.as_tensor(value))
    return weights, optimizers, coefficients


def _write_learner(saved: Checkpoint, learner: Any) -> None:
    weights = saved.tensors.get("weights", {})
    target_updates = internals.last_target_updates(learner)
    log_alphas = introspection.log_alphas(learner)
    for policy, module in _networks(learner.module):
        if policy in saved.content.get(NEW_POLICIES, ()):
            continue
        _load_weights(policy, module, weights, whole=True)
        if policy in log_alphas:
            log_alphas[policy].data.copy_(torch.tensor(weights[f"{policy}/{_LOG_ALPHA}"]))
        own = saved.content.get("coefficients", {}).get(policy, {})
        # A kl_coeff that was given anew since the checkpoint wins over the adapted one.
        given = saved.content["settings"].get("kl_coeff")
        if "kl_coeff" in own and given in (None, learner.config.kl_coeff):
            learner.curr_kl_coeffs_per_module[policy].fill_(own["kl_coeff"])
        if "last_target_update" in own and target_updates is not None:
            target_updates[policy] = own["last_target_update"]
    for name, parameter, optimizer in _parameters(learner):
        fused = optimizer.defaults.get("fused")  # Others keep their count of steps on the CPU.
        optimizer.state[parameter] = {
            key: torch.tensor(value, device=parameter.device if value.ndim or fused else None)
            for key, value in _within(name, saved.tensors.get("optimizers", {})).items()
        }


def _load_weights(policy: str, module: Any, weights: Tensors, *, whole: bool) -> None:
    """A module that only acts needs less than the `whole` of what was saved."""
    saved, wanted = _within(policy, weights), module.state_dict()
    if wanted and not saved:
        held = sorted({name.partition("/")[0] for name in weights})
        raise CheckpointError(
            f'The checkpoint has the policies {held}, and no "{policy}". To begin a run with other '
            f"policies, set start_from.{policy}=PATH:NAME."
        )
    for name, value in wanted.items():
        found = saved[name].shape if name in saved else "nothing"
        if found != value.shape:
            raise CheckpointError(
                f'The checkpoint does not fit the model of "{policy}": {name} needs the shape '
                f"{tuple(value.shape)}, and it has {found}. The model's settings must stay as "
                "they were in training."
            )
    if whole and (extra := saved.keys() - wanted.keys() - {_LOG_ALPHA}):
        raise CheckpointError(
            f'The checkpoint does not fit the model of "{policy}", which has no {min(extra)}. '
            "The model's settings must stay as they were in training."
        )
    module.load_state_dict({name: torch.tensor(saved[name]) for name in wanted})


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy().copy()


def _prefixed(prefix: str, tensors: Mapping[str, np.ndarray]) -> Tensors:
    return {f"{prefix}/{name}": value for name, value in tensors.items()}


def _within(prefix: str, tensors: Mapping[str, np.ndarray]) -> Tensors:
    start = f"{prefix}/"
    return {name[len(start) :]: value for name, value in tensors.items() if name.startswith(start)}
