"""Reads a task file's YAML into nodes that know their line. It knows no term's meaning."""

import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from bridge_client.errors import suggest
from bridge_client.tasks import nodes
from bridge_client.tasks.nodes import TaskError

MAX_BYTES = 2**20
_SETTINGS = ("step", "horizon", "communication_step", "new_instance")
_LISTS = ("act", "observe", "reward", "success", "failure")
_BY_NAME = ("reset", "set_point", "option")
_KEYS = (*_SETTINGS, *_LISTS, *_BY_NAME)
_OTHER_WORDS = {"inputs": "act", "outputs": "observe", "start": "reset", "time_limit": "horizon"}
# Word processors and web pages put these in.
_LOOKALIKES = str.maketrans({"\N{NO-BREAK SPACE}": " ", "\N{MINUS SIGN}": "-", "\u200b": ""})


class Node(nodes.Node):
    noun = "key"
    listing = "alone or in [brackets]"

    def __init__(self, tag: str, where: str) -> None:
        super().__init__(tag)
        self.where = where
        self._lists: dict[str, list[str]] = {}

    def option_example(self, name: str) -> str:
        return f"option: {{{name}: [0, 1]}}"

    def names(self, key: str) -> list[str]:
        """Unlike words, the names of variables may hold spaces."""
        self.words(key)
        return self._lists[key]

    def put(self, key: str, value: yaml.Node) -> None:
        items = value.value if isinstance(value, yaml.SequenceNode) else [value]
        if not all(isinstance(item, yaml.ScalarNode) for item in items):
            raise self.error(f"{key}: expected a value, or a list of values such as [0, 1].")
        self._lists[key] = [item.value.strip() for item in items]
        self.set(key, " ".join(self._lists[key]))


def read(path: Path) -> dict[str, list[Node]]:
    """The entries under each key that a task may have."""
    root = _compose(path)
    if not isinstance(root, yaml.MappingNode):
        raise TaskError(f"{path}: expected lines of `key: value`, such as `step: 0.1`.")
    found: dict[str, list[Node]] = {key: [] for key in _KEYS}
    for key, where, value in _pairs(root, path):
        if key not in _KEYS:
            hint = suggest(_OTHER_WORDS.get(key.lower(), key), _KEYS)
            raise TaskError(
                f'{where}: unexpected key "{key}".{hint} A task has: {", ".join(_KEYS)}.'
            )
        if key in _SETTINGS:
            found[key] = [_setting(Node(key, where), value)]
        elif value.value == "":
            continue
        elif key in _LISTS:
            items = value.value if isinstance(value, yaml.SequenceNode) else [value]
            found[key] = [
                _fill(Node(key, _at(item, path)), item, "variable", path) for item in items
            ]
        elif isinstance(value, yaml.MappingNode):
            for name, line, given in _pairs(value, path):
                found[key].append(_fill(Node(key, line), given, "value", path))
                if "name" in found[key][-1].attrib:
                    raise found[key][-1].error(f'"{name}" is its name already; remove "name".')
                found[key][-1].set("name", name)
        else:
            raise Node(key, where).error("expected lines of `name: value` below it.")
    return found


def _setting(node: Node, value: yaml.Node) -> Node:
    if not isinstance(value, yaml.ScalarNode):
        raise node.error("expected one value.")
    node.text = value.value
    return node


def _fill(node: Node, value: yaml.Node, main_key: str, path: Path) -> Node:
    """A bare value is short for {main_key: value}."""
    if isinstance(value, yaml.MappingNode):
        for key, _, part in _pairs(value, path):
            node.put(key, part)
    else:
        node.put(main_key, value)
    return node


def _pairs(mapping: yaml.MappingNode, path: Path) -> Iterator[tuple[str, str, yaml.Node]]:
    seen: dict[str, str] = {}
    for key, value in mapping.value:
        where = _at(key, path)
        if not isinstance(key, yaml.ScalarNode):
            raise TaskError(f"{where}: a key must be a name, not a list or a mapping.")
        if key.value in seen:
            raise TaskError(f'{where}: "{key.value}" is given already, at {seen[key.value]}.')
        seen[key.value] = where
        yield key.value, where, value


def _at(node: yaml.Node, path: Path) -> str:
    return f"{path}:{node.start_mark.line + 1}"


def _compose(path: Path) -> yaml.Node | None:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise TaskError(f"{path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise TaskError(f"{path}: a task file may hold {MAX_BYTES:,} bytes, and this holds more.")
    text = nodes.decode(data).translate(_LOOKALIKES)
    # YAML takes no tab between words. In an indent, its width would be a guess.
    text = re.sub(r"(?<=\S)[ \t]*\t|^[ \t]+(?=#|\r?$)", " ", text, flags=re.MULTILINE)
    try:
        # This loader leaves all values as text: YAML's own rules take 1e-3 for a word.
        return yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, path) from None
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError):
        raise TaskError(f"{path}: not a text file in YAML. Save it as UTF-8.") from None


def _syntax_error(error: yaml.MarkedYAMLError, path: Path) -> TaskError:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    hint = "Check the indentation, and the space after each colon."
    if "\\t" in str(error.problem):
        hint = "Indent with spaces."
    elif "`" in str(error.problem):
        hint = "Remove the lines of ``` around it."
    elif error.context_mark and re.search("flow|quoted", str(error.context)):
        hint = (
            f"Check the bracket or quote that opens on line {error.context_mark.line + 1}. "
            'A name like "x[1]" needs its quotes.'
        )
    return TaskError(f"{path}:{line}: not valid YAML: {error.problem}. {hint}")
