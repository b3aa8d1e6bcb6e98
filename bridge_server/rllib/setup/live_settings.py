"""Changing the settings of a built algorithm.

Most settings are read from a config each time that they are used, so setting every copy of the
config is enough. RLlib caches the others, and each of those has a setter here. An
algorithm of ours brings the setters of its own settings in its AlgorithmSpec.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.connectors.learner import GeneralAdvantageEstimation
from ray.rllib.utils.schedules.scheduler import Scheduler

from bridge_server.config import settings as schema
from bridge_server.errors import NeedsRebuild
from bridge_server.rllib.algorithms import SPECS, spec_of
from bridge_server.rllib.algorithms.spec import Setter
from bridge_server.rllib.compat import internals, introspection
from bridge_server.rllib.setup.config_builder import ConfigBuilder


def _learning_rate(*optimizers: str) -> Setter:
    def setter(learner: Any, policy: str, rate: Any, env_steps: int) -> None:
        for name, optimizer in learner.get_optimizers_for_module(policy):
            if name in optimizers:
                internals.set_learning_rate(learner, optimizer, rate, env_steps)

    return setter


def _entropy_coeff(learner: Any, policy: str, value: Any, env_steps: int) -> None:
    if (schedulers := introspection.entropy_schedulers(learner)) is not None:
        schedulers[policy] = Scheduler(value)
        schedulers[policy].update(env_steps)


def _kl_coeff(learner: Any, policy: str, value: float, _: int) -> None:
    learner.curr_kl_coeffs_per_module[policy].fill_(value)


def _target_entropy(learner: Any, policy: str, *_: Any) -> None:
    learner.target_entropy.pop(policy, None)  # The learner then takes it from its config again.


def _advantages(learner: Any, *_: Any) -> None:
    for connector in internals.learner_connectors(learner):
        if isinstance(connector, GeneralAdvantageEstimation):
            connector.gamma, connector.lambda_ = learner.config.gamma, learner.config.lambda_


_OPTIMIZERS = {
    "lr": ("default_optimizer",),
    "actor_lr": ("policy",),
    "critic_lr": ("qf", "qf_twin"),
    "alpha_lr": ("alpha",),
}
_SCHEDULED: dict[str, Setter] = {
    **{name: _learning_rate(*optimizers) for name, optimizers in _OPTIMIZERS.items()},
    "entropy_coeff": _entropy_coeff,
}
_SETTERS: dict[str, Setter] = {
    **_SCHEDULED,
    "kl_coeff": _kl_coeff,
    "target_entropy": _target_entropy,
    "gamma": _advantages,
    "lambda_": _advantages,
}
_READ_EACH_TIME = """
    train_batch_size_per_learner minibatch_size num_epochs shuffle_batch_per_epoch
    clip_param vf_clip_param vf_loss_coeff use_kl_loss kl_target grad_clip grad_clip_by
    vtrace_clip_rho_threshold vtrace_clip_pg_rho_threshold
    circular_buffer_num_batches circular_buffer_iterations_per_batch
    rollout_fragment_length training_intensity num_steps_sampled_before_learning_starts
    n_step tau target_network_update_freq td_error_loss_fn store_buffer_in_checkpoints
    min_time_s_per_iteration min_sample_timesteps_per_iteration
""".split()  # noqa: SIM905
# The trainer reads these from its ConfigBuilder.
_THE_TRAINERS = ("curriculum", "evaluation_interval", "evaluation_duration", "max_policy_lag")
_OF_SPECS = [n for spec in SPECS.values() for n, own in spec.settings.items() if own.live]
LIVE = frozenset({*_SETTERS, *_READ_EACH_TIME, *_THE_TRAINERS, *_OF_SPECS, "epsilon"})


def is_live(name: str) -> bool:
    return name in LIVE or name.startswith("options.")


def plan(
    builder: ConfigBuilder, settings: Mapping[str, Any], algorithm: Any
) -> tuple[ConfigBuilder, dict[str, Any]]:
    """Checks settings, and returns a builder that has them, and the values that differ."""
    if isinstance(settings, AlgorithmConfig):
        settings = settings.to_dict()
    if isinstance(settings, Mapping) and "framework" in settings:
        settings = _edited_entries(settings, builder, algorithm)
    changed = builder.changed(settings)
    changes = {n: v for n, v in changed.values.items() if not _same(v, builder.value(n))}
    given = schema.flatten(settings)
    for name in changes:
        if not is_live(name) or (algorithm is not None and _misses_optimizers(name, algorithm)):
            raise NeedsRebuild(
                given[name][0] if name in given else name,
                f"it cannot change while {builder.name} runs, since the algorithm would have to be "
                "built anew. Nothing was changed.",
            )
    return changed, changes


def _edited_entries(
    whole: Mapping[str, Any], builder: ConfigBuilder, algorithm: Any
) -> dict[str, Any]:
    """A whole config of RLlib's holds much that is no setting, or that the bridge has replaced."""
    running = (builder.config if algorithm is None else algorithm.config).to_dict()
    given = builder.base.to_dict()
    edited = {}
    for key, value in whole.items():
        name = key.lstrip("_") if key.lstrip("_") in schema.KINDS else key
        others = [running] if name in schema.KINDS and value is not None else [running, given]
        if not any(key in other and _same(value, other[key]) for other in others):
            edited[name] = value
    return edited


def _misses_optimizers(name: str, algorithm: Any) -> bool:
    """Whether a learning rate would reach nothing, as under a Learner with its own optimisers."""

    def names(learner: Any) -> set[str]:
        policies = learner.module.keys()
        return {own for policy in policies for own, _ in learner.get_optimizers_for_module(policy)}

    wanted = _OPTIMIZERS.get(name)
    return wanted is not None and on_each_learner(algorithm, names)[0].isdisjoint(wanted)


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(_same, one, other))
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    return bool(one == other)


def apply(algorithm: Any, changes: Mapping[str, Any], env_steps: int) -> None:
    """Makes checked changes take hold."""
    changes = _of_the_config(changes)
    for config in internals.config_copies(algorithm):
        for name, value in changes.items():
            internals.set_frozen(config, name, value)
    own = _own_setters(algorithm)
    setters = {name: setter for name, setter in (_SETTERS | own).items() if name in changes}
    on_each_learner(algorithm, functools.partial(_apply_to_learner, changes, setters, env_steps))
    if own.keys() & changes.keys():
        algorithm.send_weights()
    apply_to_runner(algorithm.env_runner, changes)


def apply_to_runner(env_runner: Any, changes: Mapping[str, Any]) -> None:
    """The part of `apply` that concerns acting."""
    for name, value in _of_the_config(changes).items():
        internals.set_frozen(env_runner.config, name, value)
    env_runner.sampler.batch_steps = env_runner.config.total_train_batch_size
    if "epsilon" in changes:
        for module in env_runner.policy_set.module.values():
            module.epsilon_schedule = Scheduler(changes["epsilon"])


def _of_the_config(changes: Mapping[str, Any]) -> dict[str, Any]:
    return {n: v for n, v in changes.items() if n not in _THE_TRAINERS and not schema.is_open(n)}


def advance_schedules(algorithm: Any, env_steps: int) -> None:
    """Moves schedules to where a restored run has got to, and puts settings over saved values."""
    values = {name: getattr(algorithm.config, name, None) for name in _SCHEDULED}
    values = {name: value for name, value in values.items() if isinstance(value, list | tuple)}
    values |= {name: getattr(algorithm.config, name) for name in _own_setters(algorithm)}
    apply(algorithm, values, env_steps)


def on_each_learner(algorithm: Any, function: Callable[[Any], Any]) -> list[Any]:
    return [result.get() for result in algorithm.learner_group.foreach_learner(function)]


def _own_setters(algorithm: Any) -> dict[str, Setter]:
    settings = spec_of(algorithm.config).settings
    return {name: own.setter for name, own in settings.items() if own.setter is not None}


def _apply_to_learner(
    changes: Mapping[str, Any], setters: Mapping[str, Setter], env_steps: int, learner: Any
) -> None:
    for name, value in changes.items():
        internals.set_frozen(learner.config, name, value)
    for name, setter in setters.items():
        for policy in learner.module.keys():  # noqa: SIM118 (a MultiRLModule is no mapping)
            own = getattr(learner.config.get_config_for_module(policy), name)
            setter(learner, policy, own, env_steps)
