"""The config of one Tune trial: what is about the run, and what is a setting."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

from bridge_server.config import settings as schema
from bridge_server.config.options import OF_ONE_START, TRAIN, defaults, given
from bridge_server.errors import ConfigError, SettingError, suggest
from bridge_server.rllib.setup.config_builder import ConfigBuilder

_OPTIONS = [option for option in TRAIN.values() if option not in OF_ONE_START]
RUN_KEYS = frozenset(option.name for option in _OPTIONS)
_BATCH, _MINIBATCH = "train_batch_size_per_learner", "minibatch_size"


def merge(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """One flat config, in which `upper` wins under any spelling."""
    merged: dict[str, tuple[str, Any]] = {}
    for config in (lower, upper):
        top = {key: value for key, value in config.items() if key != "settings"}
        merged |= schema.flatten(config.get("settings")) | schema.flatten(top)
    return {name if name in RUN_KEYS else key: value for name, (key, value) in merged.items()}


def options_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """The value of each option, checked."""
    config = merge({}, config)
    if "token" in config:
        raise ConfigError(
            "token: Tune writes each trial's config to files. Use token_file, or set BRIDGE_TOKEN."
        )
    options: dict[str, Any] = defaults(_OPTIONS) | {"algo": "PPO", "checkpoint_seconds": None}
    for name, value in given(config, _OPTIONS).items():
        option = TRAIN[name]
        options[name] = option.parse(value) if isinstance(value, str) else option.check(value)
    if options["sim"] is not None:  # Trials run side by side, so each needs a port of its own.
        options["listen"] = options["listen"].rpartition(":")[0] + ":0"
    return options


def builder_for(config: Mapping[str, Any]) -> tuple[ConfigBuilder, list[str]]:
    """Returns a trial's checked builder, and a sentence for each repair that it took."""
    base = ConfigBuilder(options_of(config)["algo"])
    asked = {key: value for key, value in merge({}, config).items() if key not in RUN_KEYS}
    repaired = {key: _nearest(name, v) for name, (key, v) in schema.flatten(asked).items()}
    repaired = fit_minibatch(base, repaired)
    try:
        builder = base.changed(repaired)
    except SettingError as error:
        if "no such setting" in str(error) and "Did you mean" not in str(error):
            raise SettingError(error.key, error.args[1] + suggest(error.key, RUN_KEYS)) from None
        raise
    return builder, [
        f"{key} cannot be {asked.get(key, base.value(_MINIBATCH))}, so it is {value}."
        for key, value in repaired.items()
        if value is not asked.get(key) and value != asked.get(key)
    ]


def fit_minibatch(base: ConfigBuilder, settings: Mapping[str, Any]) -> dict[str, Any]:
    """A search draws the two sizes apart from each other, so the minibatch may not fit."""
    flat = schema.flatten(settings)
    # A preset's minibatch shrinks by itself.
    key, size = flat.get(_MINIBATCH, (_MINIBATCH, base.is_own_config and base.value(_MINIBATCH)))
    batch = flat[_BATCH][1] if _BATCH in flat else base.value(_BATCH)
    too_large = _is_number(size) and _is_number(batch) and size > batch > 0
    return {**settings, key: batch} if too_large else dict(settings)


def _nearest(name: str, value: Any) -> Any:
    """Undoes the harm of PBT's multiplying. What else is wrong stays so, and is refused later."""
    if not _is_number(value) or value < 0 or _accepts(name, value):
        return value
    if _accepts(name, 2) and not _accepts(name, 2.5):
        return round(value) if _accepts(name, round(value)) else 1
    if _accepts(name, 0.5) and not _accepts(name, 2):
        return 1.0
    return value


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _accepts(name: str, value: Any) -> bool:
    try:
        schema.convert(name, value)
    except SettingError:
        return False
    return True
