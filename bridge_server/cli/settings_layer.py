"""Settings from a config file or from KEY=VALUE words, as dotted keys that know their origin."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from bridge_server.cli.config_file import Entry, add_once, missing_space_hint, parse_value
from bridge_server.errors import ConfigError, SettingError

Layer = dict[str, Entry]


def from_mapping(section: Entry) -> Layer:
    if section.value is None:
        return {}
    if not isinstance(section.value, dict):
        raise ConfigError(
            f"{section.origin}: settings: expected indented lines of `name: value` below it."
            + missing_space_hint(section.text)
        )
    layer: Layer = {}
    spellings: dict[str, str] = {}
    for name, child in section.children.items():
        for key, entry in _leaves(name, child):
            add_once(layer, spellings.setdefault(identity(key), key), entry)
    return layer


def from_words(words: Iterable[str], origin: str | None = None) -> Layer:
    """Of two words with one key, the later wins, as with flags."""
    layer: Layer = {}
    for word in words:
        name, _, text = (part.strip() for part in word.partition("="))
        if not name or not text:
            raise ConfigError(
                f'{origin or "--set"}: expected KEY=VALUE, such as lr=3e-4, got "{word}".'
            )
        entry = parse_value(text, origin or f"--set {name}")
        layer = merge(layer, dict(_leaves(name, entry)))
    return layer


def merge(lower: Layer, upper: Layer) -> Layer:
    """`upper` replaces the same setting under any spelling, and whatever lies within or around."""
    names = {identity(key) for key in upper}
    parents = {parent for name in names for parent in _parents(name)}
    kept = {
        key: entry
        for key, entry in lower.items()
        if identity(key) not in parents and names.isdisjoint([identity(key), *_parents(key)])
    }
    return {**kept, **upper}


def values(layer: Layer) -> dict[str, Any]:
    return {key: entry.value for key, entry in layer.items()}


def identity(key: str) -> str:
    """One name for all the spellings of a setting."""
    return _spelling(key)


@contextlib.contextmanager
def locating_errors(layer: Layer) -> Iterator[None]:
    """Put the file and line in front of an error about one of these settings."""
    try:
        yield
    except SettingError as error:
        wrong = identity(error.key)
        for key, entry in layer.items():
            name = identity(key)
            if wrong in (name, *_parents(name)) or name in _parents(wrong):
                raise ConfigError(f"{entry.origin}: {error}") from None
        raise


def _spelling(key: str) -> str:
    # The names of options belong to the simulator, dashes included.
    return key if key.startswith("options.") else key.replace("-", "_")


def _parents(key: str) -> list[str]:
    parts = _spelling(key).split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts))]


def _leaves(key: str, entry: Entry) -> Iterator[tuple[str, Entry]]:
    for name, child in entry.children.items():
        yield from _leaves(f"{key}.{name}", child)
    if not entry.children:
        if key == "mixer" and (entry.text or "").lower() == "none":
            entry = replace(entry, value="none")
        elif entry.value == "none" and not entry.quoted and not key.startswith("options."):
            entry = replace(entry, value=None)
        yield _spelling(key), entry
