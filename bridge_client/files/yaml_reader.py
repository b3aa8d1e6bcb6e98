"""Parses YAML or JSON into entries that know their file and line. It knows no key's meaning."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ruamel import yaml
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scanner import Scanner
from ruamel.yaml.tag import Tag

from bridge_client.errors import BridgeError
from bridge_client.files.scalars import resolve
from bridge_client.files.text import decode

MAX_DEPTH = 32
TAB_WIDTHS = (2, 4, 8)

_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {_TAG + name for name in ("str", "int", "float", "bool", "null", "seq", "map")}
_TAB_INDENT = re.compile(r"^ *\t[ \t]*(?=[^\s#])", re.MULTILINE)
_SLASH_COMMENT = re.compile(r"^[ \t]*//.*", re.MULTILINE)  # JSON as editors allow it.
_GLUED_PAIR = re.compile(r"\s*([A-Za-z_][\w.-]*)(?::(?=\S)|\s*=)")
# Web pages put these in. YAML takes them for letters, and no error could show them.
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u3000]")
_INVISIBLE = re.compile("[\u200b\u2060\ufeff]")
_ODD_LINE_END = re.compile("[\x85\u2028\u2029]")  # ruamel.yaml misjudges the indent after one.


@dataclass(frozen=True)
class Entry:
    """A value and where it came from."""

    value: Any
    origin: str
    text: str | None = None  # Of a scalar, as written: `run_dir: 007` is not the number 7.
    children: dict[str, "Entry"] = field(default_factory=dict)  # Of a mapping.
    items: tuple["Entry", ...] = ()  # Of a list.


@dataclass(frozen=True)
class Reader:
    """The fields say how the errors about one kind of file speak."""

    error: type[BridgeError]
    kind: str  # Such as "config file".
    example: str  # A line of such a file.
    place: str = "{name}:{line}"
    limit_advice: str = ""

    def read(self, path: Path, max_bytes: int) -> Entry:
        """The file's top-level mapping. The limit also holds with aliases expanded."""
        text = re.sub(r"\r*\n|\r", "\n", self._text(path, max_bytes))
        text = _INVISIBLE.sub("", _ODD_SPACE.sub(" ", text))
        if odd := _ODD_LINE_END.search(text):
            origin = self.place.format(name=path, line=text.count("\n", 0, odd.start()) + 1)
            raise self.error(f"{origin}: remove the line separator U+{ord(odd[0]):04X}.")
        if (bare := _SLASH_COMMENT.sub("", text)).lstrip().startswith("{"):
            text = bare
        root = self._parse_with_tabs(text, str(path), max_bytes)
        if root.value is None:
            return Entry({}, root.origin)
        if not isinstance(root.value, dict):
            raise self.error(
                f"{root.origin}: expected lines of `key: value`, such as `{self.example}`."
                + missing_space_hint(root.text)
            )
        return root

    def parse_value(self, text: str, origin: str) -> Entry:
        """One value from the command line, by the file's rules."""
        text = text.strip()
        if text.startswith(("[", "{", '"', "'")):
            return _Parser(replace(self, place="{name}"), text, origin, len(text)).parse()
        return Entry(resolve(text), origin, text)

    def add_once(self, entries: dict[str, Entry], key: str, entry: Entry) -> None:
        """Adds an entry, unless the key has another value: one of the two would be lost."""
        first = entries.setdefault(key, entry)
        if repr(first.value) != repr(entry.value):
            raise self.error(
                f'{entry.origin}: "{key}" is given a second time, with another value. '
                f"The first is at {first.origin}."
            )

    def _text(self, path: Path, max_bytes: int) -> str:
        try:
            with path.open("rb") as file:
                data = file.read(max_bytes + 1)
            size = path.stat().st_size  # Of a pipe, 0.
        except OSError as error:
            raise self.error(f"Cannot read the {self.kind} {path}: {error.strerror}.") from None
        if len(data) > max_bytes:
            met = f"{size:,} bytes" if size > max_bytes else "more"
            raise self.error(
                f"{path}: a {self.kind} may hold {max_bytes:,} bytes, and this one holds {met}."
                + self.limit_advice
            )
        if (text := decode(data)) is None:
            raise self.error(f"{path} is not text in a known encoding. Save it as UTF-8.")
        return text

    def _parse_with_tabs(self, text: str, name: str, max_size: int) -> Entry:
        """YAML forbids indenting with tabs. We accept it if every usual width means the same."""
        tab = _TAB_INDENT.search(text)
        if not tab:
            return _Parser(self, text, name, max_size).parse()
        readings, errors = [], []
        for width in TAB_WIDTHS:
            spaced = _TAB_INDENT.sub(lambda indent: indent[0].expandtabs(width), text)  # noqa: B023
            try:
                readings.append(_Parser(self, spaced, name, max_size).parse())
            except self.error as error:
                errors.append(error)
        if not readings:
            raise errors[0]
        if len({repr(reading.value) for reading in readings}) > 1:
            origin = self.place.format(name=name, line=text.count("\n", 0, tab.start()) + 1)
            raise self.error(
                f"{origin}: tabs and spaces are mixed, so what this line belongs to "
                "depends on the width of a tab. Indent with spaces."
            )
        return readings[0]


def missing_space_hint(text: str | None) -> str:
    """Advice for `key:value` and `key=value`, which YAML takes for one word."""
    glued = _GLUED_PAIR.match(text or "")
    return f" Write `{glued[1]}: VALUE`, with a colon and a space." if glued else ""


def _is_blank(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.value == "" and node.style is None


class _Scanner(Scanner):
    """Takes a tab between words for a space, as YAML 1.2 does and ruamel.yaml does not."""

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        while self.reader.peek() == "\t":
            self.reader.forward()
            super().scan_to_next_token()


class _Resolver(yaml.VersionedResolver):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> Tag:
        return Tag(suffix="")  # So that a tag shows only where the file has one.


class _Parser:
    def __init__(self, reader: Reader, text: str, name: str, max_size: int) -> None:
        self._reader = reader
        self._text = text
        self._name = name
        self._max_size = max_size
        self._sizes: dict[int, int | None] = {}

    def parse(self) -> Entry:
        library = yaml.YAML(typ="base", pure=True)
        library.Scanner, library.Resolver = _Scanner, _Resolver
        library.composer.warn_double_anchors = False  # YAML lets the later one win.
        try:
            documents = [node for node in library.compose_all(self._text) if not _is_blank(node)]
            if not documents:
                return Entry(None, self._at(0), "")
            if len(documents) > 1:
                raise self._error(documents[1], "a second document begins. Remove the `---`.")
            size = self._expanded_size(documents[0])
            if size > max(self._max_size, 2 * len(self._text)):
                raise self._error(
                    documents[0],
                    f"its aliases expand to {size:,} bytes, and the limit is {self._max_size:,}."
                    + self._reader.limit_advice,
                )
            return self._entry(documents[0], self._at(documents[0].start_mark.line), 0)
        except MarkedYAMLError as error:
            problem = self._syntax_error(error)
        except ReaderError as error:
            origin = self._at(self._text.count("\n", 0, error.position))
            problem = f"{origin}: a control character. If this is a text file, save it as UTF-8."
        except RecursionError:
            problem = f"{self._name}: nested more than {MAX_DEPTH} levels deep."
        except BridgeError:
            raise
        except (ValueError, OverflowError, AssertionError) as error:  # "\UFFFFFFFF", %YAML 1.3
            problem = f"{self._name}: not valid YAML or JSON: {error}."
        raise self._reader.error(problem)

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
        text = self._scalar_text(node)
        is_text = node.tag == _TAG + "str" if node.tag else node.style is not None
        return Entry(text if is_text else resolve(text), origin, text)

    def _scalar_text(self, node: yaml.ScalarNode) -> str:
        if node.style is None and node.value.endswith(":"):
            # In {a:, b: 1}, ruamel.yaml takes the colon for part of the name.
            raise self._error(node, f"put a space after the colon of `{node.value[-100:]}`.")
        # JSON escapes a rare character as two halves, which ruamel.yaml leaves apart.
        return node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def _children(self, node: yaml.MappingNode, depth: int) -> dict[str, Entry]:
        own: dict[str, Entry] = {}
        merged: dict[str, Entry] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "a key must be a name, not a list or a mapping.")
            name, origin = self._scalar_text(key), self._at(key.start_mark.line)
            if name == "<<" and key.style is None:
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(source, yaml.MappingNode):
                        raise self._error(key, "`<<` merges mappings only.")
                    merged = {**self._entry(source, origin, depth + 1).children, **merged}
            else:
                self._reader.add_once(own, name, self._entry(value, origin, depth + 1))
        return {**merged, **own}

    def _syntax_error(self, error: MarkedYAMLError) -> str:
        problem, context = error.problem or "", error.context or ""
        mark = error.problem_mark or error.context_mark
        line = mark.line if mark else 0
        opened = error.context_mark.line if error.context_mark else line
        lines = [*self._text.split("\n"), ""]
        hint = ""
        if "escape" in problem:
            hint = " Put text with backslashes in single quotes."
        elif "alias" in problem or "alias" in context:
            hint = " Is it a pattern that begins with *? Put it in quotes."
        elif "'`'" in problem:
            hint = " Remove the lines of ``` around it."
        elif "simple key" in context:
            line, hint = opened, missing_space_hint(lines[min(opened, len(lines) - 1)])
        elif "flow" in context or "quoted" in context:
            hint = f" Check the bracket or quote that opens on line {opened + 1}."
            hint += ' A name like "x[1]" needs its quotes.' if "'['" in problem else ""
        elif "mapping values" in problem:
            hint = " Check the indentation, and put quotes around a value that holds `: `."
            if 0 < line < len(lines) and (glued := missing_space_hint(lines[line - 1])):
                line, hint = line - 1, glued
        elif "block" in context:
            hint = " Check the indentation."
        return f"{self._at(line)}: not valid YAML or JSON: {problem}.{hint}"

    def _at(self, line: int) -> str:
        return self._reader.place.format(name=self._name, line=line + 1)

    def _error(self, node: yaml.Node, problem: str) -> BridgeError:
        return self._reader.error(f"{self._at(node.start_mark.line)}: {problem}")
