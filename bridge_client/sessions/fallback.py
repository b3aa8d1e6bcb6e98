"""Chooses what a simulator applies when its action is late."""

import reprlib
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bridge_client.errors import InvalidData, ServerUnavailable, suggest
from bridge_client.steps.rows import Packed
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Columns, Layout, Leaf
from bridge_client.wire.masks import check_actions, is_legal, split_by_element

# An action that explores may drive a robot into a wall, if it is held for long.
LONGEST_REPEAT_S = 1.0


class Fallback:
    """The action named for the role, or else the lane's last, or else the one nearest to zero."""

    def __init__(self, declaration: Declaration, deadline_s: float, action: Any) -> None:
        self.deadline_s = deadline_s
        self._repeating_since: float | None = None
        named = _by_role(declaration, action)
        self._layouts: list[Layout] = []
        self._named: list[list[np.ndarray] | None] = []
        for name, role in declaration.roles.items():
            where = f'fallback_action["{name}"]' if declaration.multi_agent else "fallback_action"
            layout, parts = Layout(role.action_space, where), None
            if named.get(name) is not None:
                columns = layout.pack([named[name]])
                check_actions(layout, columns, None)
                parts = [column[0] for column in columns]
            self._layouts.append(layout)
            self._named.append(parts)

    def choose(self, packed: Packed) -> Columns:
        """Returns a legal action for each row, or raises if it has stood in for too long."""
        if self._named[packed.role] is None:
            self._limit_repeats()
        leaves = self._layouts[packed.role].leaves
        neutral = [leaf.nearest_to_zero() for leaf in leaves]
        rows = [self._named[packed.role] or lane.applied or neutral for lane in packed.lanes]
        columns = []
        for index, leaf in enumerate(leaves):
            column = np.array([row[index] for row in rows], leaf.dtype)
            if packed.masks and (mask := packed.masks[index]) is not None:
                column = np.where(is_legal(leaf, column, mask), column, _first_legal(leaf, mask))
            columns.append(column)
        return columns

    def note_in_time(self) -> None:
        self._repeating_since = None

    def remember(self, rows: Sequence[Packed]) -> None:
        for packed in rows:
            for index, lane in enumerate(packed.lanes):
                lane.applied = [column[index] for column in packed.actions or ()]

    def _limit_repeats(self) -> None:
        if self._repeating_since is None:
            self._repeating_since = time.monotonic()
        elif time.monotonic() - self._repeating_since >= LONGEST_REPEAT_S:
            raise ServerUnavailable(
                f"No action has come in time for {LONGEST_REPEAT_S:g} s, and the last one is not "
                "repeated for longer. Check the server and the deadline. To play on through such "
                "a gap, give a safe fallback_action (--fallback-action)."
            )


def _by_role(declaration: Declaration, action: Any) -> Mapping[str, Any]:
    roles = list(declaration.roles)
    if action is None or not declaration.multi_agent:
        return dict.fromkeys(roles, action)
    if not isinstance(action, Mapping):
        raise InvalidData(
            "fallback_action: with several agents, expected a mapping by role such as "
            f"{{{roles[0]!r}: action}}, got {reprlib.repr(action)}."
        )
    for name in action:
        if name not in roles:
            raise InvalidData(
                f"fallback_action: {name!r} is not among the roles {roles}.{suggest(name, roles)}"
            )
    return action


def _first_legal(leaf: Leaf, mask: np.ndarray) -> np.ndarray:
    choices = np.stack([flags.argmax(axis=1) for flags in split_by_element(leaf, mask)], axis=1)
    return choices.reshape(len(mask), *leaf.shape) + leaf.low
