"""Parse YAML or JSON into values that remember their file and line. It knows no key's meaning."""

import contextlib
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from bridge_server.config.config_text import read_text
from bridge_server.config.scalars import resolve
from bridge_server.errors import ConfigError

MAX_DEPTH = 32
TAB_WIDTHS = (2, 4, 8)

_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {_TAG + name for name in ("str", "int", "float", "bool", "null", "seq", "map")}
_INDENT = re.compile(r"^[ \t]+", re.MULTILINE)
_FENCE = re.compile(r"^```\w*[ \t]*$", re.MULTILINE)  # Pasted along from Markdown.
_SLASH_COMMENT = re.compile(r"^[ \t]*//.*", re.MULTILINE)  # JSON as editors allow it.
_GLUED_PAIR = re.compile(r"\s*([A-Za-z_][\w.-]*)(?::(?=\S)|\s*=)")


@dataclass(frozen=True)
class Entry:
    """A value and where it came from."""

    value: Any
    origin: str
    text: str | None = None  # Of a scalar, as written: `run_dir: 007` is not the number 7.
    children: dict[str, "Entry"] = field(default_factory=dict)  # Of a mapping.
    items: tuple["Entry", ...] = ()  # Of a list.


def read_config_file(path: Path, max_bytes: int) -> Entry:
    """The file's top-level mapping."""
    text = _FENCE.sub("", read_text(path, max_bytes))
    if _SLASH_COMMENT.sub("", text).lstrip().startswith("{"):
        text = _SLASH_COMMENT.sub("", text)
    root = _parse_with_tabs(text, str(path), max_bytes)
    if root.value is None:
        return Entry({}, root.origin)
    if not isinstance(root.value, dict):
        raise ConfigError(
            f"{root.origin}: expected lines of `key: value`, such as `algo: PPO`."
            + missing_space_hint(root.text)
        )
    return root


def parse_value(text: str, origin: str) -> Entry:
    """One value from the command line, by the file's rules."""
    text = text.strip()
    if text.startswith(("[", "{", '"', "'")):
        return _Parser(text, origin, len(text), numbered=False).parse()
    return Entry(resolve(text), origin, text)


def missing_space_hint(text: str | None) -> str:
    """Advice for `key:value` and `key=value`, which YAML takes for one word."""
    glued = _GLUED_PAIR.match(text or "")
    return f" Write `{glued[1]}: VALUE`, with a colon and a space." if glued else ""


def _parse_with_tabs(text: str, name: str, max_size: int) -> Entry:
    """YAML forbids indenting with tabs. Accept it if every usual tab width means the same."""
    tab = re.search(r"^ *\t[ \t]*[^\s#]", text, re.MULTILINE)
    if not tab:
        return _Parser(text, name, max_size).parse()
    readings, errors = [], []
    for width in TAB_WIDTHS:
        spaced = _INDENT.sub(lambda indent: indent[0].expandtabs(width), text)  # noqa: B023
        try:
            readings.append(_Parser(spaced, name, max_size).parse())
        except ConfigError as error:
            errors.append(error)
    if not readings:
        raise errors[0]
    if len({repr(reading.value) for reading in readings}) > 1:
        line = text.count("\n", 0, tab.start()) + 1
        raise ConfigError(
            f"{name}, line {line}: tabs and spaces are mixed, so what this line belongs to "
            "depends on the width of a tab. Indent with spaces."
        )
    return readings[0]


class _Loader(yaml.BaseLoader):
    """Leaves every scalar as text, and takes a tab between words for a space."""

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        while self.peek() == "\t":
            self.forward()
            super().scan_to_next_token()

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        return ""  # So that a tag shows only where the file has one.


class _Parser:
    def __init__(self, text: str, name: str, max_size: int, numbered: bool = True) -> None:
        self._text = text
        self._name = name
        self._max_size = max_size
        self._numbered = numbered
        self._sizes: dict[int, int | None] = {}

    def parse(self) -> Entry:
        try:
            documents = [
                node
                for node in yaml.compose_all(self._text, _Loader)
                if not (isinstance(node, yaml.ScalarNode) and node.value == "")
            ]
            if not documents:
                return Entry("" if not self._numbered else None, self._at(0), "")
            if len(documents) > 1:
                raise self._error(documents[1], "a second document begins. Remove the `---`.")
            size = self._expanded_size(documents[0])
            if size > max(self._max_size, 2 * len(self._text)):
                raise self._error(
                    documents[0],
                    f"its aliases expand to {size:,} bytes, and the limit is {self._max_size:,}. "
                    "Raise it with --max-config-bytes.",
                )
            return self._entry(documents[0], self._at(documents[0].start_mark.line), 0)
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except yaml.reader.ReaderError as error:
            origin = self._at(self._text.count("\n", 0, error.position))
            raise ConfigError(f"{origin}: a control character. Is this a text file?") from None
        except RecursionError:
            raise ConfigError(f"{self._name}: nested more than {MAX_DEPTH} levels deep.") from None
        except ConfigError:
            raise
        except (ValueError, OverflowError) as error:  # As from the escape "\UFFFFFFFF".
            raise ConfigError(f"{self._name}: not valid YAML or JSON: {error}.") from None

    def _expanded_size(self, node: yaml.Node) -> int:
        """Visits each node once, so an alias bomb costs nothing."""
        if isinstance(node, yaml.ScalarNode):
            return 1 + len(node.value)
        if id(node) not in self._sizes:
            self._sizes[id(node)] = None
            is_mapping = isinstance(node, yaml.MappingNode)
            parts = [part for pair in node.value for part in pair] if is_mapping else node.value
            self._sizes[id(node)] = 1 + sum(map(self._expanded_size, parts))
        size = self._sizes[id(node)]
        if size is None:
            raise self._error(node, "this value holds an alias of itself.")
        return size

    def _entry(self, node: yaml.Node, origin: str, depth: int) -> Entry:
        if depth > MAX_DEPTH:
            raise self._error(node, f"nested more than {MAX_DEPTH} levels deep.")
        if node.tag and node.tag not in _PLAIN_TAGS:
            tag = node.tag.replace(_TAG, "!!")
            raise self._error(node, f"the tag {tag} is not supported. Write a plain value.")
        if isinstance(node, yaml.MappingNode):
            children = self._children(node, depth)
            values = {key: child.value for key, child in children.items()}
            return Entry(values, origin, children=children)
        if isinstance(node, yaml.SequenceNode):
            items = tuple(
                self._entry(part, self._at(part.start_mark.line), depth + 1) for part in node.value
            )
            return Entry([item.value for item in items], origin, items=items)
        assert isinstance(node, yaml.ScalarNode)
        # JSON escapes a rare character as two halves, which PyYAML leaves apart.
        text = node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        is_text = node.tag == _TAG + "str" if node.tag else node.style is not None
        return Entry(text if is_text else resolve(text), origin, text)

    def _children(self, node: yaml.MappingNode, depth: int) -> dict[str, Entry]:
        own: dict[str, Entry] = {}
        merged: dict[str, Entry] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "a key must be a name, not a list or a mapping.")
            origin = self._at(key.start_mark.line)
            if key.value == "<<" and key.style is None:
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(source, yaml.MappingNode):
                        raise self._error(key, "`<<` merges mappings only.")
                    merged = {**self._entry(source, origin, depth + 1).children, **merged}
            else:
                add_once(own, key.value, self._entry(value, origin, depth + 1))
        return {**merged, **own}

    def _syntax_error(self, error: yaml.MarkedYAMLError) -> ConfigError:
        mark = error.problem_mark or error.context_mark
        unclosed = error.context_mark and re.search("quoted|flow|simple key", error.context or "")
        line = mark.line if mark else 0
        lines = self._text.split("\n")
        hint = ""
        if "escape" in (error.problem or ""):
            hint = " Put text with backslashes in single quotes."
        elif unclosed and error.context_mark and "simple key" in (error.context or ""):
            line = error.context_mark.line
            hint = missing_space_hint(lines[min(line, len(lines) - 1)])
        elif unclosed and error.context_mark and error.context_mark.line != line:
            hint = f" Check the bracket or quote that opens on line {error.context_mark.line + 1}."
        elif "mapping values" in (error.problem or ""):
            hint = " Check the indentation, and put quotes around a value that holds `: `."
            with contextlib.suppress(IndexError):
                if line and (glued := missing_space_hint(lines[line - 1])):
                    line, hint = line - 1, glued
        elif "block" in (error.context or ""):
            hint = " Check the indentation."
        return ConfigError(f"{self._at(line)}: not valid YAML or JSON: {error.problem}.{hint}")

    def _at(self, line: int) -> str:
        return f"{self._name}, line {line + 1}" if self._numbered else self._name

    def _error(self, node: yaml.Node, problem: str) -> ConfigError:
        return ConfigError(f"{self._at(node.start_mark.line)}: {problem}")


def add_once(entries: dict[str, Entry], key: str, entry: Entry) -> None:
    """Add an entry, unless the key already has another value: one of the two would be lost."""
    first = entries.setdefault(key, entry)
    if repr(first.value) != repr(entry.value):
        raise ConfigError(
            f'{entry.origin}: "{key}" is given a second time, with another value. '
            f"The first is at {first.origin}."
        )
