"""An entry of a task file, which checks its own attributes and knows its line."""

import math
from collections.abc import Collection, Sequence
from typing import Any
from xml.etree import ElementTree

from bridge_client.errors import TaskError, suggest


class Node(ElementTree.Element):
    where = ""
    # How messages speak of the file's syntax.
    noun = "attribute"
    listing = "separated by spaces"

    def error(self, message: object) -> TaskError:
        return TaskError(f"{self.where}: {self.tag}: {message}")

    def option_example(self, name: str) -> str:
        """How the file would give this option a default."""
        raise NotImplementedError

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


def _label(attribute: str | None) -> str:
    return f"{attribute}: " if attribute else ""
