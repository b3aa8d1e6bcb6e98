"""The config file's syntax: reads its entries as options, and writes what reads back alike."""

import io
import shlex
from collections.abc import Mapping
from typing import Any

from ruamel import yaml

from bridge_client.files.scalars import resolve
from bridge_client.files.yaml_reader import Entry, Reader, missing_space_hint
from bridge_server.config.option_types import COMMAND, SPACE
from bridge_server.config.options import Option
from bridge_server.errors import ConfigError, SettingError

READER = Reader(
    ConfigError,
    "config file",
    example="algo: PPO",
    place="{name}, line {line}",
    limit_advice=" Raise the limit with --max-config-bytes.",
)


def option_name(key: str) -> str:
    """One name for `stop_steps`, `Stop-Steps` and `--stop-steps`."""
    return key.strip().lstrip("-").replace("-", "_").lower()


def option_value(option: Option, entry: Entry) -> Any:
    text = entry.text
    words = [item.text for item in entry.items if item.text is not None]
    if option.type is COMMAND and words and len(words) == len(entry.items):
        return shlex.join(words)
    if option.type is SPACE and entry.children:
        parts = (f"{key!r}: {option_value(option, part)}" for key, part in entry.children.items())
        text = f"Dict({', '.join(parts)})"
    if text is None:
        kind = "a list" if isinstance(entry.value, list) else "a mapping"
        raise ConfigError(f"{entry.origin}: {option.name}: expected one value, got {kind}.")
    if entry.value == "none" and option.default is None:
        return None
    try:
        return option.parse(text)
    except SettingError as error:
        raise ConfigError(f"{entry.origin}: {error}") from None


def children(heading: str, entry: Entry) -> dict[str, Entry]:
    """The entries under a heading, which may be left empty."""
    if entry.value is not None and not isinstance(entry.value, dict):
        raise ConfigError(
            f"{entry.origin}: {heading}: expected indented lines of `name: value` below it."
            + missing_space_hint(entry.text)
        )
    return entry.children


def dump(document: Mapping[str, Any]) -> str:
    library = yaml.YAML(typ="safe", pure=True)
    library.Representer = _Representer
    # By the older rules, so that a script with PyYAML also reads 1.0e-05 and '12:30' rightly.
    library.version = (1, 1)
    library.default_flow_style, library.allow_unicode, library.width = False, False, 2**20
    library.representer.sort_base_mapping_type_on_output = False
    library.dump(document, text := io.StringIO())
    return text.getvalue().removeprefix("%YAML 1.1\n---\n")


class _Representer(yaml.SafeRepresenter):
    """Quotes the text that our reader would take for something else."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None if resolve(text) == text else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def represent_items(self, items: Any) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=True)


_Representer.add_representer(str, _Representer.represent_text)
_Representer.add_representer(list, _Representer.represent_items)
_Representer.add_representer(tuple, _Representer.represent_items)
