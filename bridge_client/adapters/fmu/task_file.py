"""Turns a task file's entries into nodes. It knows no term's meaning."""

from pathlib import Path

from bridge_client.errors import TaskError, suggest
from bridge_client.files.yaml_reader import Entry, Reader, missing_space_hint
from bridge_client.tasks import nodes

MAX_BYTES = 2**20
_SETTINGS = ("step", "horizon", "communication_step", "new_instance")
_LISTS = ("act", "observe", "reward", "success", "failure")
_BY_NAME = ("reset", "set_point", "option")
_KEYS = (*_SETTINGS, *_LISTS, *_BY_NAME)
_OTHER_WORDS = {"inputs": "act", "outputs": "observe", "start": "reset", "time_limit": "horizon"}
_READER = Reader(TaskError, "task file", example="step: 0.1")


class Node(nodes.Node):
    noun = "key"
    listing = "alone or in [brackets]"

    def __init__(self, tag: str, where: str) -> None:
        super().__init__(tag)
        self.where = where
        self._lists: dict[str, list[str]] = {}

    def option_example(self, name: str) -> str:
        return f"option: {{{name}: [0, 1]}}"

    def names(self, attribute: str, count: int | None = None) -> list[str]:
        """Unlike words, the names of variables may hold spaces."""
        self.words(attribute)
        return self._lists[attribute]

    def put(self, key: str, entry: Entry) -> None:
        items = entry.items if isinstance(entry.value, list) else [entry]
        if any(item.text is None for item in items):
            raise self.error(f"{key}: expected a value, or a list of values such as [0, 1].")
        self._lists[key] = [_text(item) for item in items]
        self.set(key, " ".join(self._lists[key]))


def read(path: Path) -> dict[str, list[Node]]:
    """The entries under each key that a task may have."""
    found: dict[str, list[Node]] = {key: [] for key in _KEYS}
    for key, entry in _READER.read(path, MAX_BYTES).children.items():
        if key not in _KEYS:
            hint = missing_space_hint(key) or suggest(_OTHER_WORDS.get(key.lower(), key), _KEYS)
            raise TaskError(
                f'{entry.origin}: unexpected key "{key}".{hint} A task has: {", ".join(_KEYS)}.'
            )
        if key in _SETTINGS:
            found[key] = [_setting(key, entry)]
        elif entry.text == "":
            continue
        elif key in _LISTS:
            items = entry.items if isinstance(entry.value, list) else [entry]
            found[key] = [_term(key, item, "variable") for item in items]
        elif isinstance(entry.value, dict):
            for name, child in entry.children.items():
                found[key].append(node := _term(key, child, "value"))
                if "name" in node.attrib:
                    raise node.error(f'"{name}" is its name already; remove "name".')
                node.set("name", name)
        else:
            raise Node(key, entry.origin).error("expected lines of `name: value` below it.")
    return found


def _setting(tag: str, entry: Entry) -> Node:
    node = Node(tag, entry.origin)
    if entry.text is None:
        raise node.error("expected one value.")
    node.text = _text(entry)
    return node


def _term(tag: str, entry: Entry, main_key: str) -> Node:
    """A bare value is short for {main_key: value}."""
    node = Node(tag, entry.origin)
    parts = entry.children if isinstance(entry.value, dict) else {main_key: entry}
    for key, part in parts.items():
        node.put(key, part)
    return node


def _text(scalar: Entry) -> str:
    """As written, since a variable may be called `on`. Each term reads its own numbers."""
    return (scalar.text or "").strip().replace("\N{MINUS SIGN}", "-")
