"""Settings as users spell them, turned into checked values under one dotted name each."""

import functools
import json
import math
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt

from bridge_client.errors import InvalidData
from bridge_client.wire.values import decode_json, encode_json
from bridge_server.config.model_settings import ModelSettings
from bridge_server.errors import ConfigError, SettingError

FORMER_NAMES = {
    "num_sgd_iter": "num_epochs",
    "sgd_minibatch_size": "minibatch_size",
    "lambda": "lambda_",
    "train_batch_size": "train_batch_size_per_learner",
    "buffer_size": "replay_buffer_config.capacity",
    "learning_starts": "num_steps_sampled_before_learning_starts",
    "model.post_fcnet_hiddens": "model.head_fcnet_hiddens",
    "model.post_fcnet_activation": "model.head_fcnet_activation",
}
# What follows these is the user's own name, and is kept as it is spelled.
OPEN_GROUPS = ("options", "policy_of", "team_of", "start_from", "learner_config_dict")


def _starts_at_zero(schedule: list[tuple[int, float]]) -> list[tuple[int, float]]:
    steps = [step for step, _ in schedule]
    if len(steps) < 2 or steps[0] != 0 or steps != sorted(set(steps)):
        raise ValueError
    return schedule


def _rises(bounds: tuple[int, int]) -> tuple[int, int]:
    if bounds[0] > bounds[1]:
        raise ValueError
    return bounds


def _lower(value: Any) -> Any:
    return "none" if value is None else value.lower() if isinstance(value, str) else value


_Real = Annotated[float, Field(allow_inf_nan=False)]
_NotNegative = Annotated[_Real, Field(ge=0)]
_Positive = Annotated[_Real, Field(gt=0)]
_Fraction = Annotated[_Real, Field(ge=0, le=1)]
_Schedule = (
    _NotNegative
    | Annotated[list[tuple[NonNegativeInt, _NotNegative]], AfterValidator(_starts_at_zero)]
)


class _Stage(pydantic.BaseModel, extra="forbid"):
    at_return: _Real
    options: dict[str, Any]


class Kind(NamedTuple):
    """A type for pydantic, and how an error describes it."""

    annotation: Any
    description: str


SCHEDULE = Kind(_Schedule, "a number from 0, or a schedule [[0, value], [step, value], ...]")
FRACTION = Kind(_Fraction, "a number from 0 to 1")
CORRELATION = Kind(
    _Fraction
    | Annotated[list[tuple[NonNegativeInt, _Fraction]], AfterValidator(_starts_at_zero)]
    | Literal["auto"]
    | None,
    "a number from 0 to 1, a schedule [[0, value], [step, value], ...], or auto",
)
NOT_NEGATIVE = Kind(_NotNegative, "a number from 0")
POSITIVE = Kind(_Positive, "a number above 0")
LIMIT = Kind(_Positive | None, "a number above 0, or null")
COUNT = Kind(PositiveInt, "a whole number from 1")
WHOLE = Kind(NonNegativeInt, "a whole number from 0")
WHOLE_OR_NULL = Kind(NonNegativeInt | None, "a whole number from 0, or null")
SWITCH = Kind(bool, "true or false")


def choice(*choices: str) -> Kind:
    annotation: Any = Literal[choices]
    return Kind(Annotated[annotation, BeforeValidator(_lower)], " or ".join(choices))


def _each(kind: Kind, names: str) -> dict[str, Kind]:
    return dict.fromkeys(names.split(), kind)


# RLlib's settings and the bridge's. Each algorithm of ours adds its own, through `declare`.
KINDS: dict[str, Kind] = {
    **_each(SCHEDULE, "lr actor_lr critic_lr alpha_lr entropy_coeff epsilon"),
    **_each(FRACTION, "gamma lambda_ tau replay_buffer_config.alpha replay_buffer_config.beta"),
    **_each(NOT_NEGATIVE, "clip_param kl_coeff kl_target vf_loss_coeff self_play_entropy"),
    "vf_clip_param": Kind(Annotated[float, Field(gt=0)], "a number above 0"),
    "initial_alpha": POSITIVE,
    **_each(Kind(_Real, "a number"), "v_min v_max"),
    **_each(
        LIMIT,
        "grad_clip training_intensity vtrace_clip_rho_threshold vtrace_clip_pg_rho_threshold",
    ),
    "min_time_s_per_iteration": Kind(_NotNegative | None, "a number from 0, or null"),
    "target_entropy": Kind(_Real | Literal["auto"], "a number, or auto"),
    **_each(
        COUNT,
        "train_batch_size_per_learner num_epochs num_atoms frame_stack evaluation_duration "
        "circular_buffer_num_batches circular_buffer_iterations_per_batch pool_size pool_interval",
    ),
    "replay_buffer_config.capacity": Kind(Annotated[int, Field(ge=2)], "a whole number from 2"),
    **_each(
        WHOLE,
        "target_network_update_freq num_steps_sampled_before_learning_starts "
        "min_sample_timesteps_per_iteration episode_lookback_horizon max_policy_lag",
    ),
    "minibatch_size": Kind(PositiveInt | None, "a whole number from 1, or null"),
    "evaluation_interval": WHOLE_OR_NULL,
    "rollout_fragment_length": Kind(PositiveInt | Literal["auto"], "a whole number, or auto"),
    "n_step": Kind(
        PositiveInt | Annotated[tuple[PositiveInt, PositiveInt], AfterValidator(_rises)],
        "a whole number, or a range from the least to the most",
    ),
    **_each(
        SWITCH,
        "normalize_observations normalize_returns normalize_actions use_kl_loss use_critic "
        "double_q dueling twin_q shuffle_batch_per_epoch store_buffer_in_checkpoints "
        "use_circular_buffer explore self_play",
    ),
    "policies_to_train": Kind(list[str] | None, "a list of policies, or null"),
    "start_from": Kind(str | None, "the path of a checkpoint"),
    "curriculum": Kind(list[_Stage], "a list of {at_return: R, options: {...}}"),
    "grad_clip_by": choice("value", "norm", "global_norm"),
    "td_error_loss_fn": choice("huber", "mse"),
    "batch_mode": choice("truncate_episodes", "complete_episodes"),
    "replay_buffer_config.type": Kind(
        Annotated[str, Field(pattern="^(MultiAgent)?(Prioritized)?EpisodeReplayBuffer$")],
        "EpisodeReplayBuffer or PrioritizedEpisodeReplayBuffer",
    ),
    **{
        f"model.{name}": Kind(field.rebuild_annotation(), "")
        for name, field in ModelSettings.model_fields.items()
    },
}


def declare(name: str, kind: Kind) -> None:
    """Adds a setting. A name means the same in every algorithm."""
    if KINDS.setdefault(name, kind) != kind:
        raise TypeError(f"The setting {name} is taken, as {KINDS[name].description}.")


def flatten(settings: Mapping[str, Any] | None) -> dict[str, tuple[str, Any]]:
    """Returns {name: (name as given, value)}. Of two spellings of one name, the later wins."""
    if not isinstance(settings, Mapping | None):
        raise ConfigError(f"settings: expected a mapping, got {settings!r}.")
    flat = {}
    for given, value in _walk(settings or {}, ""):
        name = given
        if not is_open(given):
            name = given.lower().replace("model_config.", "model.", 1)
        flat[FORMER_NAMES.get(name, name)] = given, value
    return flat


def learns_offline(settings: Mapping[str, Any]) -> bool:
    """Whether a run learns from its recording alone. Others that have one also have a buffer."""
    return bool(settings.get("input")) and "replay_buffer_config.capacity" not in settings


def is_open(name: str) -> bool:
    return "." in name and name.partition(".")[0] in OPEN_GROUPS


def _walk(settings: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        group, dot, rest = f"{prefix}{key}".strip().partition(".")
        group = group.replace("-", "_")
        name = group + dot + (rest if group in OPEN_GROUPS else rest.replace("-", "_"))
        if isinstance(value, Mapping) and not is_open(name):
            yield from _walk(value, f"{name}.")
        elif value is not None or not is_heading(name):  # One that is left empty says nothing.
            yield name, value


def is_heading(name: str) -> bool:
    return name in (*OPEN_GROUPS, "model") and name not in KINDS


def convert(name: str, value: Any, default: Any = None) -> Any:
    """Returns a setting's value, checked. One that KINDS lacks is read as its default's type."""
    if name.startswith("options.") or name == "curriculum":
        _refuse_nan(name, value)
    if name.startswith("options."):
        try:
            return decode_json(encode_json({"value": value}, "value"), name)["value"]
        except InvalidData as error:
            raise SettingError(name, str(error).removeprefix("value: ")) from None
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    annotation: Any
    if name.startswith("policy_of."):
        annotation, description = str, "the name of a policy"
    elif name.startswith("team_of."):
        value = str(value) if type(value) is int else value
        annotation, description = str, "the name of a team"
    elif name.startswith("start_from."):
        annotation, description = str, "the path of a checkpoint"
    elif name in KINDS:
        annotation, description = KINDS[name]
    elif isinstance(default, bool):
        annotation, description = SWITCH
    elif isinstance(default, int | float):
        annotation, description = int | float, "a number"
    else:
        return value
    adapter = _adapter(name) if name in KINDS else pydantic.TypeAdapter(annotation)
    try:
        checked = adapter.validate_python(value)
    except pydantic.ValidationError as error:
        reasons = dict.fromkeys(problem["msg"] for problem in error.errors())
        expected = description or " or ".join(reasons).replace("Input should be ", "")
        raise SettingError(name, f"expected {expected}, got {value!r}.") from None
    if isinstance(value, bool) and not isinstance(checked, bool):
        raise SettingError(name, f"expected {description or 'a number'}, got {value!r}.")
    if name == "curriculum":
        return [stage.model_dump() for stage in checked]
    # As it will read after a trip through a checkpoint, so that equal settings compare equal.
    return json.loads(json.dumps(checked))


def _refuse_nan(name: str, value: Any) -> None:
    """It would reach every simulator, and come back in its observations."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float) and math.isnan(value):
        raise SettingError(name, 'expected a number, got NaN. For the text, write "nan" in quotes.')
    if isinstance(value, Mapping | list | tuple):
        for own in value.values() if isinstance(value, Mapping) else value:
            _refuse_nan(name, own)


@functools.cache
def _adapter(name: str) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(KINDS[name].annotation)


def group(settings: Mapping[str, Any], name: str) -> dict[str, Any]:
    """The settings under one heading, without it."""
    prefix = f"{name}."
    return {key[len(prefix) :]: value for key, value in settings.items() if key.startswith(prefix)}
