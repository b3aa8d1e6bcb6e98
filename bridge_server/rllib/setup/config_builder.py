"""An algorithm with its settings: all that it takes to make RLlib's config."""

import copy
import itertools
import logging
from collections.abc import Iterator, Mapping
from typing import Any, cast

from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule, MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from bridge_client.errors import InvalidData
from bridge_client.loading import load_callable
from bridge_server.config import settings as schema
from bridge_server.config.model_settings import ModelSettings
from bridge_server.errors import ConfigError, SettingError, suggest
from bridge_server.rllib.algorithms import SPECS, spec_of
from bridge_server.rllib.algorithms.dqn import REPLAY_SETTINGS
from bridge_server.rllib.compat import internals, introspection
from bridge_server.rllib.learning.loops import BridgeAlgorithm
from bridge_server.rllib.learning.replay_loop import ReplayLoop, allow_any_n_step
from bridge_server.rllib.setup import learner_group

logger = logging.getLogger(__name__)

PRIVILEGED_CRITIC = "model.privileged_critic"
# The settings that the bridge carries out itself, with their defaults.
_OURS: dict[str, Any] = {
    "normalize_observations": False,
    "normalize_returns": False,
    "frame_stack": 1,
    "curriculum": [],
    "evaluation_interval": None,
    "evaluation_duration": 10,
    "max_policy_lag": 4,
    "start_from": None,
    "self_play": False,
    "pool_size": 12,
    "pool_interval": 10_000,
    "self_play_entropy": 0.2,
}
# RLlib's settings that are passed on as they are, besides those of settings.KINDS.
_PASSED_ON = {
    "metrics_num_episodes_for_smoothing",
    "min_train_timesteps_per_iteration",
    "torch_skip_nan_gradients",
    "log_gradients",
    "log_level",
    "torch_ddp_kwargs",
    "custom_resources_per_learner",
    *learner_group.SETTINGS,
}
_INSTEAD = {
    "seed": "Use --seed, or Trainer(seed=).",
    "observation_filter": "Use normalize_observations.",
    "num_env_runners": "Use --runners, --num-sims, or bridge-client's --num-envs.",
    "num_envs_per_env_runner": "Use bridge-client's --num-envs.",
    "env": "The simulator dials in; see --sim.",
    "hiddens": "Use model.head_fcnet_hiddens.",
    "lr_schedule": "Give lr a schedule.",
    "entropy_coeff_schedule": "Give entropy_coeff a schedule.",
    "policies": "Use policy_of.ROLE.",
}
# Settings that count only while another has a certain value.
_SWITCHED = [
    (("kl_coeff", "kl_target"), "use_kl_loss", True),
    (
        ("replay_buffer_config.alpha", "replay_buffer_config.beta"),
        "replay_buffer_config.type",
        "PrioritizedEpisodeReplayBuffer",
    ),
]
_IN_REWARD_UNITS = {"model.value_scale", "v_min", "v_max"}
# From this many multiplications in the hidden layers, a second thread saves more than it costs.
_LARGE_UPDATE = 2**26
_ABSENT = object()


class ConfigBuilder:
    """`algo` is a name, "module:callable", an Algorithm class or an AlgorithmConfig.

    Without `preset`, what is not given has RLlib's default or ours, and those never change.
    """

    def __init__(
        self, algo: Any, settings: Mapping[str, Any] | None = None, *, preset: bool = True
    ) -> None:
        self.base, self.is_own_config = _resolve(algo)
        self.spec = spec_of(self.base)
        self.name = self.base.algo_class.__name__
        # As the user gave them, and with the preset beneath.
        self.settings: dict[str, Any] = {}
        self.values: dict[str, Any] = {}
        if preset and not self.is_own_config:
            self.values = self._preset_for(schema.flatten(settings))
        # What rules out the several learners that a user's own config asks for, if anything.
        self.why_one_learner = ""
        self.config = self._make_config()
        self._change(settings)

    def changed(self, settings: Mapping[str, Any] | None) -> "ConfigBuilder":
        """Returns a copy with more settings, all of them checked."""
        other = copy.copy(self)
        other.settings, other.values = dict(self.settings), dict(self.values)
        other._change(settings)
        return other

    def value(self, name: str) -> Any:
        """The value that a setting has, wherever it came from."""
        if name in self.values:
            return self.values[name]
        group, _, key = name.partition(".")
        if group == "model":
            field = ModelSettings.model_fields.get(key)
            return self.config.model_config.get(key, None if field is None else field.default)
        if key:
            value = getattr(self.config, group, {}).get(key)
            return value.__name__ if isinstance(value, type) else value
        value = getattr(self.base if name in _OURS else self.config, name, _OURS.get(name))
        return _OURS[name] if name == "evaluation_duration" and value == "auto" else value

    def resolved(self) -> dict[str, Any]:
        """Every setting that shapes training, so that neither a preset nor RLlib's default does."""
        values = {}
        for name in self._known():
            try:
                values[name] = schema.convert(name, self.value(name))
            except SettingError:
                continue  # A user's own config holds something that only it can supply.
        return values | self.values

    def loop_for(self, config: AlgorithmConfig) -> type:
        """A replay buffer of the user's own runs in RLlib's own loop."""
        loop = self.spec.loop
        own = loop is ReplayLoop and introspection.is_own_buffer(
            config.replay_buffer_config["type"]
        )
        return BridgeAlgorithm if own else loop

    def uses_default_module(self) -> bool:
        spec = internals.own_parts(self.base)["module"]
        plain = spec is None or (
            isinstance(spec, RLModuleSpec)
            and not (spec.module_class or spec.catalog_class or spec.load_state_path)
        )
        # RLlib's own modules know these, and ours do not.
        initializers = [v for k, v in self.base.model_config.items() if "_initializer" in k]
        return self.spec.module is not None and plain and not any(initializers)

    def has_large_updates(self) -> bool:
        widths = self.value("model.fcnet_hiddens") or ()
        rows = self.config.minibatch_size or self.config.train_batch_size_per_learner
        return rows * sum(a * b for a, b in itertools.pairwise(widths)) >= _LARGE_UPDATE

    def _change(self, settings: Mapping[str, Any] | None) -> None:
        flat, batch = schema.flatten(settings), self.values.get("train_batch_size_per_learner")
        for name, (given, value) in flat.items():
            try:
                for target in self.spec.shorthands.get(name, (name,)):
                    if (checked := self._check(target, value)) is not _ABSENT:
                        self.settings[target] = self.values[target] = checked
            except SettingError as error:
                raise SettingError(given, error.args[1]) from None
        if "train_batch_size_per_learner" in flat:
            self._fit_minibatch(batch)
        self._warn_of_idle(flat)
        self.config = self._make_config()

    def _fit_minibatch(self, former_batch: int | None) -> None:
        """The preset's minibatch shrinks to fit the user's batch, and grows back with it."""
        size = self.values.get("minibatch_size")
        if size and "minibatch_size" not in self.settings:
            if size == former_batch:
                size = max(size, self.spec.preset.get("minibatch_size") or 0)
            self.values["minibatch_size"] = min(size, self.value("train_batch_size_per_learner"))

    def _preset_for(self, given: Mapping[str, tuple[str, Any]]) -> dict[str, Any]:
        """The preset, without a normalisation that would undo what the user has asked for."""
        preset, name = dict(self.spec.preset), "normalize_observations"
        if getattr(self.spec.module, "critic_takes_state", False) and not self.spec.recorded_spaces:
            preset[PRIVILEGED_CRITIC] = "auto"
        if "self_play" in given and schema.convert("self_play", given["self_play"][1]):
            preset |= self.spec.self_play or {}
        unwanted = name in given and not schema.convert(name, given[name][1])
        if unwanted or internals.own_parts(self.base)["env_to_module_connector"]:
            preset.pop("model.normalize_inputs", None)
        fitted = sorted(given.keys() & _IN_REWARD_UNITS)
        if fitted and "normalize_returns" not in given and preset.pop("normalize_returns", False):
            logger.warning(
                "%s is taken to be in your rewards' units, so returns are not normalised. "
                "Set normalize_returns to choose.",
                fitted[0],
            )
        return preset

    def _warn_of_idle(self, given: Mapping[str, Any]) -> None:
        for names, switch, needed in _SWITCHED:
            idle = [name for name in names if name in given]
            # A whole config names the switch too.
            if idle and switch not in given and str(needed) not in str(self.value(switch)):
                logger.warning("%s has no effect until %s is %s.", idle[0], switch, needed)

    def _known(self) -> Iterator[str]:
        for name in schema.KINDS:
            group = name.partition(".")[0]
            if group == "model":
                known = self.uses_default_module() or name[6:] in self.config.model_config
            else:
                known = name in _OURS or name in self.spec.settings or hasattr(self.base, group)
            if known and name not in self.spec.unused and name not in self.spec.shorthands:
                yield name

    def _check(self, name: str, value: Any) -> Any:
        known = list(self._known())
        stock = vars(self.spec.algorithm.get_default_config())
        own = vars(self.base).keys() - stock.keys() if self.spec.preset else vars(self.base)
        own_model = name.startswith("model.") and not self.uses_default_module()
        if name in known or name in _PASSED_ON or name in own or own_model or schema.is_open(name):
            return schema.convert(name, value, self.value(name))
        if "." not in name and hasattr(self.base, name):
            if value == getattr(self.config, name):
                return _ABSENT
            instead = self.spec.unused.get(name) or _INSTEAD.get(name, "")
            raise SettingError(name, f"it has no effect on {self.name} here. {instead}".strip())
        groups = ["options.KEY", "policy_of.ROLE"]
        shown = [*known, *self.spec.shorthands, *groups, *schema.FORMER_NAMES]
        hint = suggest(f"model.{name}" if f"model.{name}" in known else name, shown)
        if name in self.spec.unused:
            hint = f" {self.spec.unused[name]}"
        elif name in schema.KINDS:
            hint = " It belongs to another algorithm."
        elif name.replace("_", "") == "learningrate":
            hint = suggest("lr", shown)
        raise SettingError(name, f"{self.name} has no such setting.{hint}")

    def _make_config(self) -> AlgorithmConfig:
        config = self.base.copy(copy_frozen=False)
        if self.uses_default_module():
            own = internals.own_parts(config)["module"]
            if own is not None and own.model_config is not None:
                internals.set_model_config(config, own.model_config)
            config.rl_module(rl_module_spec=RLModuleSpec(self.spec.module))
        model = schema.group(self.values, "model")
        internals.set_model_config(config, model)
        spec = internals.own_parts(config)["module"]
        if isinstance(spec, MultiRLModuleSpec):
            for own in spec.rl_module_specs.values():
                if not (own.module_class or own.catalog_class or own.load_state_path):
                    own.module_class = self.spec.module
        elif spec is not None and spec.model_config is not None:
            # The spec's own would win.
            spec.model_config = introspection.model_config_dict(spec.model_config) | model
        if hasattr(config, "store_buffer_in_checkpoints"):
            config.store_buffer_in_checkpoints = True  # Unlike RLlib: these steps cost much.
        for name, value in self.values.items():
            group, _, key = name.partition(".")
            if group in ("replay_buffer_config", "learner_config_dict"):
                getattr(config, group)[key] = value
            elif not key and name not in _OURS:
                setattr(config, name, value)
        config.normalize_returns = self.value("normalize_returns")
        for name in self.spec.settings.keys() - vars(config).keys():
            setattr(config, name, None)
        # The bridge has runners of its own, and the trainer runs the evaluations.
        config.env = config.evaluation_interval = None
        config.num_env_runners = config.evaluation_num_env_runners = 0
        config.num_aggregator_actors_per_learner = 0
        config.num_envs_per_env_runner = 1
        config.log_sys_usage = config.evaluation_parallel_to_training = False
        config.evaluation_duration = _OURS["evaluation_duration"]
        if "rollout_fragment_length" in self.spec.unused:
            config.rollout_fragment_length = "auto"
        self.why_one_learner = ""
        if "num_learners" not in self.values:
            # One is IMPALA's default, and would only add a process.
            if (config.num_learners or 0) > 1:
                try:
                    self._validate(config)
                    return config
                except ConfigError as refusal:
                    self.why_one_learner = str(refusal)
            config.num_learners = 0
        self._validate(config)
        return config

    def _validate(self, config: AlgorithmConfig) -> None:
        if not (config.enable_rl_module_and_learner and config.framework_str == "torch"):
            raise ConfigError("The config must use torch and RLlib's new API stack.")
        if self.value("self_play") and self.spec.self_play is None:
            able = ", ".join(name for name, spec in SPECS.items() if spec.self_play is not None)
            raise SettingError("self_play", f"{self.name} cannot. Use one of {able}.")
        if self.loop_for(config) is not self.spec.loop:
            self._check_own_buffer(config)
        learner_group.check_learners(config, self.spec, self.values)
        spec = internals.own_parts(config)["module"]
        if isinstance(spec, MultiRLModuleSpec) and spec.multi_rl_module_class is not MultiRLModule:
            raise ConfigError(
                "Each policy acts by its own RLModule, so a MultiRLModule class of your own would "
                "never be called. Map agents to one policy to share a network."
            )
        if self.base.evaluation_interval and config.evaluation_duration_unit != "episodes":
            raise ConfigError('evaluation_duration_unit: only "episodes" is supported.')
        if config.model_config.get("use_lstm") and not self.spec.recurrent:
            raise SettingError(
                "model.use_lstm",
                f"{self.name} has no LSTM. Use frame_stack, or PPO, APPO, IMPALA, PG or QMIX.",
            )
        size, batch = config.minibatch_size, config.train_batch_size_per_learner
        if size and size > batch:
            raise SettingError("minibatch_size", f"{size} is more than train_batch_size, {batch}.")
        if size and size < 3 and hasattr(config, "vtrace_clip_rho_threshold"):
            raise SettingError("minibatch_size", "V-trace needs 3 or more, to bootstrap from.")
        sequence = config.model_config.get("max_seq_len", ModelSettings().max_seq_len)
        if size and config.model_config.get("use_lstm") and size < 2 * sequence:
            raise SettingError("minibatch_size", f"it must hold two sequences of {sequence} steps.")
        trial = config.copy(copy_frozen=False)
        trial.policies_to_train = None  # The policies are known only at the first hello.
        if self.loop_for(config) is ReplayLoop:
            allow_any_n_step(trial)
        try:
            trial.validate()
        except ValueError as error:
            reason = str(error).partition("\nTo suppress")[0]
            raise ConfigError(f"RLlib refuses these settings: {reason}") from None

    def _check_own_buffer(self, config: Any) -> None:
        if name := next(filter(self.values.get, REPLAY_SETTINGS), None):
            raise SettingError(name, "it has no effect with a replay buffer class of your own.")
        # RLlib fails on the next two with a TypeError that names neither.
        if isinstance(kind := config.replay_buffer_config["type"], type):
            raise SettingError(
                "replay_buffer_config.type",
                f'RLlib takes a class only by its path: "{kind.__module__}.{kind.__qualname__}".',
            )
        takes_range = isinstance(config.n_step, tuple) and config.rollout_fragment_length == "auto"
        if not (isinstance(config.n_step, int) or takes_range):
            raise SettingError(
                "n_step",
                "with a replay buffer of your own, a range must be a tuple in your config, and "
                'rollout_fragment_length must be "auto".',
            )


def _resolve(algo: Any) -> tuple[AlgorithmConfig, bool]:
    """Returns the config to start from, and whether it is the user's own."""
    if isinstance(algo, str):
        algo = _named(algo)
    if isinstance(algo, type) and issubclass(algo, Algorithm):
        config = cast(Any, algo).get_default_config()
        config.algo_class = algo
        return config, False
    if isinstance(algo, AlgorithmConfig) and isinstance(algo.algo_class, type):
        return algo.copy(copy_frozen=False), True
    raise ConfigError(
        f"--algo: expected a name, an Algorithm class or an algorithm's config, got {algo!r}."
    )


def _named(algo: str) -> Any:
    if ":" not in algo:
        by_name = {name.upper(): spec for name, spec in SPECS.items()}
        if (spec := by_name.get(algo.strip().upper())) is None:
            raise ConfigError(
                f'--algo: "{algo}" is none of {", ".join(SPECS)}, nor module:callable.'
                + suggest(algo, SPECS)
            )
        return spec.algorithm
    try:
        found: Any = load_callable(algo)
    except InvalidData as error:
        raise ConfigError(f"--algo {error}") from None
    return found if isinstance(found, type) and issubclass(found, Algorithm) else found()
