"""What a run was asked to do: a config file, overlaid by flags."""

import argparse
import contextlib
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bridge_client.files.yaml_reader import Entry, missing_space_hint
from bridge_client.wire.declaration import Role
from bridge_server.config import settings_layer
from bridge_server.config.config_file import READER, dump, option_name, option_value
from bridge_server.config.option_types import FILE
from bridge_server.config.options import MAX_CONFIG_BYTES, OF_ONE_START, TRAIN, defaults, given
from bridge_server.config.settings_layer import Layer
from bridge_server.errors import ConfigError, suggest


@dataclass(frozen=True)
class RunConfig:
    given: dict[str, Entry] = field(default_factory=dict)  # By the option's name.
    settings: Layer = field(default_factory=dict)
    sections: dict[str, Entry] = field(default_factory=dict)

    @property
    def options(self) -> dict[str, Any]:
        """The value of every option, defaults included."""
        values = {name: entry.value for name, entry in self.given.items()}
        return {**defaults(TRAIN.values()), "roles": None, **values}

    def over(self, lower: "RunConfig") -> "RunConfig":
        return RunConfig(
            {**lower.given, **self.given},
            settings_layer.merge(lower.settings, self.settings),
            {**lower.sections, **self.sections},
        )

    def to_yaml(self, settings: Mapping[str, Any]) -> str:
        """Text that `--config` accepts, from any working directory."""
        options = {name: value for name, value in self.options.items() if value is not None}
        for option in OF_ONE_START:
            options.pop(option.name, None)
        for name in options.keys() & TRAIN.keys():
            if TRAIN[name].type is FILE:
                options[name] = os.path.abspath(options[name])
        sections = {name: entry.value for name, entry in self.sections.items()}
        return dump({**options, "settings": dict(settings), **sections})


def load(arguments: argparse.Namespace, sections: Collection[str] = ()) -> RunConfig:
    """Read `--config`, `--set` and the flags. The file may also have the top-level `sections`."""
    flags = given(vars(arguments), TRAIN.values())
    config = RunConfig(
        {name: Entry(value, TRAIN[name].flag) for name, value in flags.items()},
        settings_layer.from_words(arguments.set or ()),
    )
    if arguments.config is None:
        return config
    path = Path(os.path.expanduser(arguments.config))
    return config.over(read(path, arguments.max_config_bytes, sections))


def read(path: Path, max_bytes: int, sections: Collection[str] = ()) -> RunConfig:
    entries: dict[str, Entry] = {}
    for key, entry in READER.read(path, max_bytes).children.items():
        name = option_name(key)
        if name not in (*TRAIN, "roles", "settings", "set", *sections):
            raise ConfigError(f"{entry.origin}: {_unknown_key(key, name, sections)}")
        READER.add_once(entries, name, entry)

    config = RunConfig()
    for name, entry in entries.items():
        if name in sections:
            config.sections[name] = entry
        elif name in ("settings", "set"):
            for key, setting in _settings(name, entry).items():
                READER.add_once(config.settings, key, setting)
        elif entry.value is not None:
            value = _roles(entry) if name == "roles" else option_value(TRAIN[name], entry)
            config.given[name] = Entry(value, entry.origin)
    return config


@contextlib.contextmanager
def locating_algo_errors(algo: Entry) -> Iterator[None]:
    """An error about `--algo` names the file and line instead, if that is where it was given."""
    try:
        yield
    except ConfigError as error:
        if algo.origin == "--algo" or not str(error).startswith("--algo"):
            raise
        raise ConfigError(f"{algo.origin}: {str(error).removeprefix('--')}") from None


def _roles(entry: Entry) -> dict[str, dict[str, str]]:
    roles = {}
    for role, about in (entry.children or {"NAME": entry}).items():
        spaces = {
            option_name(key): own for key, own in about.children.items() if own.value != "none"
        }
        if len(about.children) != 2 or spaces.keys() != set(Role._fields):
            raise ConfigError(
                f"{about.origin}: roles: expected each role's name, and indented under it a line "
                "for observation_space and one for action_space."
            )
        roles[role] = {key: option_value(TRAIN[key], spaces[key]) for key in Role._fields}
    return roles


def _settings(name: str, entry: Entry) -> Layer:
    if name == "set" and isinstance(entry.value, str | list):
        words = [entry.value] if isinstance(entry.value, str) else entry.value
        return settings_layer.from_words(map(str, words), entry.origin)
    layer = settings_layer.from_mapping(entry)
    for key, setting in layer.items():
        if key in TRAIN and key != "seed":
            raise ConfigError(
                f'{setting.origin}: "{key}" is not a setting. Move it to the top level, unindented.'
            )
    return layer


def _unknown_key(key: str, name: str, sections: Collection[str]) -> str:
    if name in ("config", MAX_CONFIG_BYTES.name):
        return f'"{key}" can be given on the command line only.'
    hint = missing_space_hint(key) or (
        suggest(name, [*TRAIN, "roles", "settings", *sections])
        + " Settings of the algorithm, such as lr, go under `settings:`."
    )
    return f'unknown key "{key[:100]}".{hint}'
