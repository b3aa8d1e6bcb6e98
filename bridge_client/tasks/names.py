"""Patterns that stand for several joints, links or models."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from bridge_client.errors import listed
from bridge_client.tasks.nodes import Node

_SCOPE = "::"
_NAMES_SHOWN = 20


def matching(node: Node, key: str, known: Sequence[str] | Callable[[], Sequence[str]]) -> list[str]:
    """The names under `key`, with each pattern's matches in its place.

    If `known` is a function, it is called only for a pattern.
    """
    found: list[str] = []
    for written in node.names(key):
        if "*" not in written and "?" not in written:
            found.append(written)
            continue
        names = known() if callable(known) else known
        if not (matches := _matches(written, names)):
            among = listed(sorted(names), _NAMES_SHOWN) or "none"
            raise node.error(f'{key}: "{written}" matches nothing. The names are: {among}.')
        found += [name for name in matches if name not in found]
    return found


def same(one: str, other: str) -> bool:
    """Whether two names can stand for one thing, since a name may leave out its scopes."""
    return one == other or one.endswith(_SCOPE + other) or other.endswith(_SCOPE + one)


def _matches(pattern: str, names: Sequence[str]) -> list[str]:
    """With no more scopes than the pattern has, so that all simulators give the same names."""
    # Not fnmatch, since names may hold brackets.
    wanted = re.compile(re.sub(r"(\\\*)+", ".*", re.escape(pattern)).replace(r"\?", "."))
    depth = pattern.count(_SCOPE) + 1
    endings = {name: _SCOPE.join(name.split(_SCOPE)[-depth:]) for name in names}
    counts = Counter(endings.values())
    return sorted(
        ending if counts[ending] == 1 else name
        for name, ending in endings.items()
        if wanted.fullmatch(ending)
    )
