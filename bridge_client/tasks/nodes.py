"""An entry of a task file, which checks its own attributes and knows its line."""

import contextlib
import math
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, TypeVar
from xml.etree import ElementTree

import numpy as np

from bridge_client.errors import TaskError, suggest

_Node = TypeVar("_Node", bound="Node")


class Node(ElementTree.Element):
    where = ""
    #: How many numbers each of its choices has, if the file shows that.
    choice_size = 0
    # How messages speak of the file's syntax.
    noun = "attribute"
    listing = "separated by spaces"
    an_option = '<option name="{name}">'

    def __reduce__(self) -> tuple[Any, ...]:
        # An Element's own pickle leaves out what a subclass adds.
        parts = self.tag, self.attrib, self.text, self.tail, list(self), vars(self)
        return _rebuild, (type(self), *parts)

    def error(self, message: object) -> TaskError:
        return TaskError(f"{self.where}: {self.tag}: {message}")

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Adds this entry's place to what the block refuses, unless that has a place already."""
        try:
            yield
        except TaskError as error:
            if str(error).startswith(f"{self.file}:"):
                raise
            raise self.error(error) from None

    @property
    def file(self) -> str:
        return re.sub(r":\d+$", "", self.where)

    @property
    def value_key(self) -> str | None:
        """Where an entry such as an option has its value: under this key, or else as its text."""
        return "value" if "value" in self.attrib else None

    def option_example(self, name: str) -> str:
        """How the file would give this option a default."""
        return f'<option name="{name}">0 1</option>'

    def lacks(self, tag: str, example: str) -> TaskError:
        return self.error(f"needs a <{tag}>, such as <{tag}>{example}</{tag}>.")

    def tagged(self: _Node, tag: str) -> list[_Node]:
        return [child for child in self if isinstance(child, type(self)) and child.tag == tag]

    def children(self: _Node, allowed: Collection[str]) -> list[_Node]:
        found = [child for child in self if isinstance(child, type(self))]
        for node in found:
            if node.tag not in allowed:
                raise node.error(
                    f"not allowed in <{self.tag}>.{suggest(node.tag, allowed)} "
                    f"Expected one of: {', '.join(allowed) or 'nothing'}."
                )
        return found

    def allow(self, *attributes: str, text: bool = False) -> None:
        """Refuses whatever would be ignored, so that a typing error cannot pass unseen."""
        for name in self.attrib:
            if name not in attributes and not name.startswith("xmlns"):
                raise self.error(
                    f'unexpected {self.noun} "{name}".{suggest(name, attributes)} '
                    f"Here it takes: {', '.join(attributes) or 'none'}."
                )
        stray = "".join([self.text or "", *(child.tail or "" for child in self)]).strip()
        if stray and not text:
            raise self.error(f'unexpected text "{stray[:40]}".')

    def kind(self, kinds: Collection[str]) -> str:
        """The one attribute that says what this element is about."""
        found = [name for name in self.attrib if name in kinds]
        if len(found) != 1:
            hints = [] if found else [suggest(name, kinds) for name in self.attrib]
            raise self.error(
                f"expected exactly one of {', '.join(kinds)}; "
                f"got {', '.join(self.attrib) or f'no {self.noun}'}.{next(filter(None, hints), '')}"
            )
        return found[0]

    def words(self, attribute: str | None, count: int | None = None) -> list[str]:
        """The words of an attribute, or of the text if `attribute` is None."""
        raw = self.text if attribute is None else self.get(attribute)
        if raw is None and attribute is not None:
            raise self.error(f'needs the {self.noun} "{attribute}".')
        words = (raw or "").split()
        if not words or (count is not None and len(words) != count):
            wanted = "a value" if count in (None, 1) else f"{count} values {self.listing}"
            raise self.error(f'{_label(attribute)}expected {wanted}, got "{" ".join(words)}".')
        return words

    def names(self, attribute: str, count: int | None = None) -> list[str]:
        """The same, except that a YAML file's names may hold spaces."""
        return self.words(attribute, count)

    def word(self, attribute: str | None) -> str:
        return self.words(attribute, 1)[0]

    def optional(self, attribute: str) -> str | None:
        return self.word(attribute) if attribute in self.attrib else None

    def choice(self, attribute: str, choices: Collection[str], default: str) -> str:
        value = self.optional(attribute) or default
        if value not in choices:
            raise self.error(f'{attribute}: expected one of {", ".join(choices)}; got "{value}".')
        return value

    def numbers(self, attribute: str | None, count: int | None = None) -> list[float]:
        return self.to_numbers(attribute, self.words(attribute, count))

    def to_numbers(self, attribute: str | None, words: Sequence[Any]) -> list[float]:
        try:
            # Python would also take True, and 1_0.
            numbers = [float(str(word).replace("_", " ")) for word in words]
        except ValueError:
            numbers = [math.nan]
        if not all(map(math.isfinite, numbers)):
            raise self.error(
                f"{_label(attribute)}expected finite numbers such as -0.5, {self.listing}; "
                f'got "{" ".join(map(str, words))}".'
            )
        return numbers

    def one_or_each(self, attribute: str, count: int, default: float | None = None) -> np.ndarray:
        if default is not None and attribute not in self.attrib:
            return np.full(count, default)
        values = self.numbers(attribute)
        if len(values) not in (1, count):
            wanted = "1 number" if count == 1 else f"1 or {count} numbers"
            raise self.error(f"{attribute}: expected {wanted}, got {len(values)}.")
        return np.full(count, values)

    def number(self, attribute: str | None, default: float | None = None) -> float:
        if default is not None and attribute not in self.attrib:
            return default
        return self.numbers(attribute, 1)[0]

    def positive(self, attribute: str | None, default: float | None = None) -> float:
        value = self.number(attribute, default)
        if value <= 0:
            raise self.error(f"{_label(attribute)}expected a number above 0, got {value:g}.")
        return value

    def whole(self) -> int:
        value = self.positive(None)
        if not value.is_integer():
            raise self.error(f"expected a whole number, got {value:g}.")
        return int(value)


class YamlNode(Node):
    noun = "key"
    listing = "alone or in [brackets]"
    an_option = "such option"

    def __init__(self, tag: str, where: str = "") -> None:
        super().__init__(tag)
        self.where = where
        self._lists: dict[str, list[str]] = {}

    def option_example(self, name: str) -> str:
        return f"option: {{{name}: [0, 1]}}"

    def lacks(self, tag: str, example: str) -> TaskError:
        return TaskError(f'{self.file}: a task needs "{tag}", such as `{tag}: {example}`.')

    def names(self, attribute: str, count: int | None = None) -> list[str]:
        self.words(attribute)
        names = self._lists[attribute]
        return names if count in (None, len(names)) else self.words(attribute, count)

    def put(self, key: str, texts: list[str]) -> None:
        self._lists[key] = texts
        self.set(key, " ".join(texts))


def _rebuild(
    kind: type[Node], tag: str, attrib: dict, text: str, tail: str, children: list, own: dict
) -> Node:
    node = kind(tag)
    node.attrib.update(attrib)
    node.text, node.tail = text, tail
    node.extend(children)
    vars(node).update(own)
    return node


def _label(attribute: str | None) -> str:
    return f"{attribute}: " if attribute else ""
