"""Turns a YAML task file into the nodes that SDF would give. It knows no term's meaning."""

from collections.abc import Collection, Iterator
from pathlib import Path

from bridge_client.errors import TaskError, suggest
from bridge_client.files.yaml_reader import Entry, Reader, missing_space_hint
from bridge_client.tasks import spec
from bridge_client.tasks.nodes import YamlNode

MAX_BYTES = 2**20
_OTHER_WORDS = {
    **{"inputs": "act", "actions": "act", "outputs": "observe", "observations": "observe"},
    **{"start": "reset", "time_limit": "horizon", "terminations": "failure"},
    **{"command": "set_point", "commands": "set_point"},
}
_REQUIRED = {"act": "[{variable: NAME, min: 0, max: 1}]", "observe": "[NAME]"}
_READER = Reader(TaskError, "task file", example="step: 0.1")


def read(path: Path) -> spec.Spec:
    root = YamlNode("task", str(path))
    for key, entry in _READER.read(path, MAX_BYTES).children.items():
        _check_key(key, entry, spec.KEYS, "A task")
        root.extend(_nodes(key, entry))
    task = spec.Spec(root)
    for key, example in _REQUIRED.items():
        if not root.findall(f".//{key}") and task.setting("python") is None:
            raise root.lacks(key, example)
    return task


def _check_key(key: str, entry: Entry, known: Collection[str], owner: str) -> None:
    if key not in known:
        hint = missing_space_hint(key) or suggest(_OTHER_WORDS.get(key.lower(), key), known)
        raise TaskError(
            f'{entry.origin}: unexpected key "{key}".{hint} {owner} has: {", ".join(known)}.'
        )


def _nodes(key: str, entry: Entry) -> list[YamlNode]:
    if key in spec.SETTINGS:
        return [_setting(key, entry)]
    if entry.text == "":
        return []
    if key in spec.SECTIONS:
        return [_section(key, entry)]
    if key == "reset":
        return _resets(entry)
    if key in spec.LISTS:
        return [_term(key, item, "variable") for item in _items(entry)]
    return [_named(key, name, child) for name, child in _lines(key, entry).items()]


def _setting(tag: str, entry: Entry) -> YamlNode:
    node = YamlNode(tag, entry.origin)
    parts = dict(entry.children)
    value = parts.pop("value", entry)
    if value.text is None:
        raise node.error("expected one value.")
    node.text = _text(value)
    for key, part in parts.items():
        _put(node, key, part)
    return node


def _section(tag: str, entry: Entry) -> YamlNode:
    node = YamlNode(tag, entry.origin)
    for key, part in _lines(tag, entry).items():
        if any(isinstance(item.value, dict) for item in _items(part)):
            node.extend([_section(key, item) for item in _items(part)])
        else:
            _put(node, key, part)
    return node


def _resets(entry: Entry) -> list[YamlNode]:
    """A list of entries, a single one, or lines of `VARIABLE: VALUE`."""
    if entry.items and all(isinstance(item.value, dict) for item in entry.items):
        return [_term("reset", item, "variable") for item in entry.items]
    lines = _lines("reset", entry)
    # A variable may be called model or joint too, but then it has a number.
    named = (
        item.value for key in ("model", "joint") if key in lines for item in _items(lines[key])
    )
    if any(isinstance(value, str) and "$" not in value for value in named):
        return [_term("reset", entry, "variable")]
    return [_named("reset", name, child, "variable") for name, child in lines.items()]


def _named(tag: str, name: str, entry: Entry, key: str = "name") -> YamlNode:
    node = _agent(entry) if tag == "agent" else _term(tag, entry, "value")
    if key in node.attrib:
        raise node.error(f'"{name}" is its name already; remove "{key}".')
    node.put(key, [name])
    return node


def _agent(entry: Entry) -> YamlNode:
    node = YamlNode("agent", entry.origin)
    for key, part in _lines("agent", entry).items():
        _check_key(key, part, ("role", *spec.OF_AN_AGENT), "An agent")
        if key == "role":
            _put(node, key, part)
        else:
            node.extend(_nodes(key, part))
    return node


def _term(tag: str, entry: Entry, main_key: str) -> YamlNode:
    """A bare value is short for {main_key: value}."""
    node = YamlNode(tag, entry.origin)
    parts = entry.children if isinstance(entry.value, dict) else {main_key: entry}
    for key, part in parts.items():
        _put(node, key, part)
    return node


def _put(node: YamlNode, key: str, entry: Entry) -> None:
    items = list(_rows(node, entry)) if key == "choices" else _items(entry)
    if any(item.text is None for item in items):
        raise node.error(f"{key}: expected a value, or a list of values such as [0, 1].")
    node.put(key, [_text(item) for item in items])


def _rows(node: YamlNode, entry: Entry) -> Iterator[Entry]:
    rows = list(map(_items, _items(entry)))
    if len(set(map(len, rows))) > 1:
        raise node.error("choices: expected the same count of numbers in each.")
    node.choice_size = len(rows[0]) if rows and entry.items else 0
    for row in rows:
        yield from row


def _lines(tag: str, entry: Entry) -> dict[str, Entry]:
    if not isinstance(entry.value, dict):
        raise YamlNode(tag, entry.origin).error("expected lines of `name: value` below it.")
    return entry.children


def _items(entry: Entry) -> list[Entry]:
    return list(entry.items) if isinstance(entry.value, list) else [entry]


def _text(scalar: Entry) -> str:
    """As written, since a variable may be called `on`. Each term reads its own numbers."""
    return (scalar.text or "").strip().replace("\N{MINUS SIGN}", "-")
