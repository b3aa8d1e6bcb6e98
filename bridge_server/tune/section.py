"""Read the `tune:` section of a config file."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from bridge_client.files.yaml_reader import Entry, missing_space_hint
from bridge_server.config import settings as schema
from bridge_server.config import settings_layer
from bridge_server.config.config_file import READER, children, option_name, option_value
from bridge_server.config.option_types import OptionType, Refused, one_of, whole
from bridge_server.config.options import STOPPING, TRAIN, Option, given
from bridge_server.config.run_config import RunConfig
from bridge_server.errors import ConfigError, suggest
from bridge_server.tune.search_space import LISTS, RANGES, Dimension, count_trials

MAX_TRIALS = 10_000
SEARCHABLE_OPTIONS = ("algo", "seed")
EVALUATION = "evaluation.episode_return_mean"

_KINDS = (*LISTS, *RANGES)
_EXAMPLE = "such as {grid: [1, 2]} or {loguniform: [1e-4, 1e-2]}"
_METRICS = (
    "episode_return_mean",
    "episode_len_mean",
    EVALUATION,
    "evaluation.episode_len_mean",
    "env_steps",
    "episodes",
    "elapsed_s",
    "steps_per_s",
)
_OWN_METRIC = re.compile(r"(evaluation\.)?stats\..+|policies\..+\.return_mean")
_OF_ONE_SCHEDULER = {"grace_steps": "asha", "interval_steps": "pbt", "mutations": "pbt"}
_ELSEWHERE_CALLED = {
    "param_space": "search",
    "parameters": "search",
    "trials": "samples",
    "population": "samples",
    "max_concurrent_trials": "concurrency",
    "grace_period": "grace_steps",
    "perturbation_interval": "interval_steps",
    "hyperparam_mutations": "mutations",
    "randint": "integer",
    "int": "integer",
    "grid_search": "grid",
}


def _metric(word: str) -> str:
    if _OWN_METRIC.fullmatch(word):
        return word
    name = word.replace("/", ".")  # As Tune spells it.
    if name not in _METRICS and not _OWN_METRIC.fullmatch(name):
        raise Refused(hint=suggest(name, _METRICS))
    return name


_METRIC = OptionType(
    "NAME", "a figure of the metrics, such as episode_return_mean or stats.NAME", _metric
)


def _key(type: OptionType, default: Any = None) -> Any:
    return field(default=default, metadata={"type": type})


@dataclass
class TuneSection:
    samples: int = _key(whole(1), 1)
    scheduler: str = _key(one_of("none", "asha", "pbt"), "none")
    metric: str = _key(_METRIC, "episode_return_mean")
    mode: str = _key(one_of("max", "min"), "max")
    concurrency: int | None = _key(whole(1, 1024))
    grace_steps: int | None = _key(whole(1))
    interval_steps: int | None = _key(whole(1))
    search: dict[str, Dimension] = field(default_factory=dict)
    mutations: dict[str, Dimension] = field(default_factory=dict)
    # Where each searched or mutated setting stands in the file.
    searched_at: dict[str, Entry] = field(default_factory=dict)
    mutated_at: dict[str, Entry] = field(default_factory=dict)


_OPTIONS = {
    each.name: Option(each.name, each.metadata["type"], "", each.default)
    for each in fields(TuneSection)
    if each.metadata
}


def read_section(config: RunConfig) -> TuneSection:
    if "tune" not in config.sections:
        raise ConfigError(
            "Give --config a file with a `tune:` section, such as:\n"
            "  tune:\n    search:\n      lr: {grid: [1e-4, 1e-3]}"
        )
    entries: dict[str, Entry] = {}
    for key, entry in children("tune", config.sections["tune"]).items():
        name = option_name(key)
        if name not in (known := ("search", "mutations", *_OPTIONS)):
            hint = missing_space_hint(key) or _suggest(name, known)
            hint = hint or " Settings to search, such as lr, go under `search:`."
            raise ConfigError(f'{entry.origin}: tune: unknown key "{key[:100]}".{hint}')
        if entry.value not in (None, "none"):
            READER.add_once(entries, name, entry)
    values = {n: option_value(_OPTIONS[n], entry) for n, entry in entries.items() if n in _OPTIONS}
    section = TuneSection(**values)
    section.search, section.searched_at = _space("search", entries.get("search"))
    section.mutations, section.mutated_at = _space("mutations", entries.get("mutations"))
    _complete(section, entries, config)
    return section


def _complete(section: TuneSection, entries: Mapping[str, Entry], config: RunConfig) -> None:
    """Checks the keys against each other, and fills in the defaults that depend on others."""
    options = config.options

    def refuse(key: str, problem: str) -> ConfigError:
        return ConfigError(f"{entries.get(key, config.sections['tune']).origin}: {key}: {problem}")

    for key, scheduler in _OF_ONE_SCHEDULER.items():
        if key in entries and section.scheduler != scheduler:
            raise refuse(key, f"it needs `scheduler: {scheduler}`.")
    if section.scheduler == "pbt" and not section.mutations:
        raise refuse("scheduler", "pbt needs `mutations:`, the settings that it may change.")
    if not section.search and not section.mutations:
        raise refuse(
            "tune", f"nothing to search. Add `search:`, and a setting with a range {_EXAMPLE}."
        )
    if not given(options, STOPPING):
        raise refuse("tune", "trials would never end. Add stop_steps, stop_seconds or stop_return.")
    trials = count_trials(section.search, section.samples)
    if trials > MAX_TRIALS:
        raise refuse("tune", f"it makes {trials:,} trials, and the limit is {MAX_TRIALS:,}.")
    if section.scheduler != "none":
        if trials < 2:
            raise refuse("scheduler", "it compares trials, and there is one. Add `samples: 4`.")
        key = "grace_steps" if section.scheduler == "asha" else "interval_steps"
        steps = options["stop_steps"]
        if key not in entries and steps is None:
            raise refuse("scheduler", f"{section.scheduler} needs {key}, or stop_steps.")
        if key not in entries:
            setattr(section, key, math.ceil(steps / 10))
        elif steps is not None and getattr(section, key) >= steps:
            raise refuse(key, f"expected fewer than stop_steps, {steps:,}.")
    if options["sim"] is None and (section.concurrency or 1) > 1:
        raise refuse(
            "concurrency", "simulators started by hand serve one trial at a time. Add sim."
        )
    fixed = schema.flatten(settings_layer.values(config.settings))
    evaluates = fixed.get("evaluation_interval", ("", None))[1]
    if "metric" not in entries and evaluates:
        section.metric = EVALUATION
    elif section.metric.startswith("evaluation.") and not evaluates:
        raise refuse("metric", "it needs `evaluation_interval: 1`, or more, under `settings:`.")


def _space(heading: str, entry: Entry | None) -> tuple[dict[str, Dimension], dict[str, Entry]]:
    space: dict[str, Dimension] = {}
    origins: dict[str, Entry] = {}
    spellings: dict[str, str] = {}
    for name, child in children(heading, entry).items() if entry else ():
        for key, leaf in _leaves(name, child):
            key = spellings.setdefault(settings_layer.identity(key), key)
            READER.add_once(origins, key, leaf)
            space[key] = _dimension(key, leaf, heading)
    return space, origins


def _leaves(key: str, entry: Entry) -> Iterator[tuple[str, Entry]]:
    """Walks down headings such as `model:` to the settings."""
    is_heading = key.lower() in ("model_config", "settings") or any(
        name.startswith(f"{key.lower()}.") for name in schema.KINDS
    )
    if not (is_heading or schema.is_heading(key.lower())):
        ((spelling, _),) = schema.flatten({key: 0}).values()
        yield spelling, entry
        return
    for name, child in children(key, entry).items():
        yield from _leaves(name if key.lower() == "settings" else f"{key}.{name}", child)


def _dimension(key: str, entry: Entry, heading: str) -> Dimension:
    def refuse(problem: str) -> ConfigError:
        return ConfigError(f"{entry.origin}: {key}: {problem}")

    searchable = SEARCHABLE_OPTIONS if heading == "search" else ()
    if key in TRAIN and key not in searchable:
        raise refuse(f"it is not a setting, so it cannot stand under `{heading}:`.")
    if isinstance(entry.value, list):
        kind, listed = "grid", entry
    elif len(entry.children) == 1:
        ((kind, listed),) = entry.children.items()
    else:
        got = "nothing" if entry.value is None else repr(entry.value)[:100]
        raise refuse(
            f"expected one range {_EXAMPLE}, got {got}. Fixed values go under `settings:`."
        )
    if kind not in _KINDS:
        hint = missing_space_hint(kind) or _suggest(kind, _KINDS)
        raise refuse(f'"{kind[:100]}" is none of {", ".join(_KINDS)}.{hint}')
    if not listed.items:
        raise refuse(f"{kind}: expected a list with values, got {listed.value!r}.")
    values = tuple(_value(key, item) for item in listed.items)
    if kind in RANGES:
        types = (int,) if kind == "integer" else (int, float)
        numbers = all(type(value) in types and math.isfinite(value) for value in values)
        if not (len(values) == 2 and numbers and values[0] < values[1]):
            what = "whole numbers" if kind == "integer" else "numbers"
            raise refuse(f"{kind}: expected two {what}, the lower first, got {list(values)}.")
        if kind == "loguniform" and values[0] <= 0:
            raise refuse(f"loguniform: expected numbers above 0, got {list(values)}.")
    return Dimension(kind, values)


def _value(key: str, item: Entry) -> Any:
    """What the item would mean under `settings:`."""
    layer = settings_layer.from_mapping(Entry({}, item.origin, children={key: item}))
    return layer[key].value if key in layer else item.value


def _suggest(name: str, known: tuple[str, ...]) -> str:
    return suggest(ours if (ours := _ELSEWHERE_CALLED.get(name)) in known else name, known)
