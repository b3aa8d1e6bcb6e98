"""Settings from a config file or from KEY=VALUE words, as dotted keys that know their origin."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from bridge_client.files.scalars import resolve
from bridge_client.files.yaml_reader import Entry
from bridge_server.config import settings as schema
from bridge_server.config.config_file import READER, children
from bridge_server.errors import ConfigError, SettingError

Layer = dict[str, Entry]


def from_mapping(section: Entry) -> Layer:
    layer: Layer = {}
    spellings: dict[str, str] = {}
    for name, child in children("settings", section).items():
        for key, entry in _leaves(name, child):
            READER.add_once(layer, spellings.setdefault(identity(key), key), entry)
    return layer


def from_words(words: Iterable[str], origin: str = "--set") -> Layer:
    """Of two words with one key, the later wins, as with flags."""
    layer: Layer = {}
    for word in words:
        name, _, text = (part.strip() for part in word.partition("="))
        if not name or not text:
            raise ConfigError(f'{origin}: expected KEY=VALUE, such as lr=3e-4, got "{word}".')
        entry = replace(READER.parse_value(text, f"{origin} {name}"), origin=origin)
        layer = merge(layer, dict(_leaves(name, entry)))
    return layer


def merge(lower: Layer, upper: Layer) -> Layer:
    """`upper` replaces the same setting under any spelling, and whatever lies within or around."""
    names = {identity(key) for key in upper}
    parents = {parent for name in names for parent in _parents(name)}
    kept = {
        key: entry
        for key, entry in lower.items()
        if identity(key) not in parents
        and names.isdisjoint([identity(key), *_parents(identity(key))])
    }
    return {**kept, **upper}


def values(layer: Layer) -> dict[str, Any]:
    return {key: entry.value for key, entry in layer.items()}


def identity(key: str) -> str:
    """One name for all the spellings of a setting."""
    return next(iter(schema.flatten({key: 0})))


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


def _parents(name: str) -> list[str]:
    """`start_from` is a setting beside `start_from.POLICY`, and no heading above it."""
    starts = [name[:end] for end, character in enumerate(name) if character == "."]
    return [start for start in starts if start not in schema.KINDS]


def _leaves(key: str, entry: Entry) -> Iterator[tuple[str, Entry]]:
    ((spelling, _),) = schema.flatten({key: 0}).values()  # As the trainer's errors have it.
    if schema.is_open(spelling):
        yield spelling, entry
    elif isinstance(entry.value, dict):
        for name, child in entry.children.items():
            yield from _leaves(f"{key}.{name}", child)
    elif schema.flatten({key: entry.value}):  # Not a heading left empty.
        yield spelling, replace(entry, value=_meaning(entry))


def _meaning(entry: Entry) -> Any:
    if entry.text is None:
        return entry.value
    if entry.text.lower() == "none":
        return None
    # Templates and exports quote everything, and no setting takes "0.5" as a name.
    unquoted = resolve(entry.text)
    return unquoted if isinstance(unquoted, int | float) else entry.value
