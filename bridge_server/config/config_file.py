"""Reads a config file with the shared reader, and writes one that reads back the same."""

import io
from collections.abc import Mapping
from typing import Any

from ruamel import yaml

from bridge_client.files.scalars import resolve
from bridge_client.files.yaml_reader import Reader
from bridge_server.errors import ConfigError

READER = Reader(
    ConfigError,
    "config file",
    example="algo: PPO",
    place="{name}, line {line}",
    limit_advice=" Raise the limit with --max-config-bytes.",
)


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
