"""Turns a role's rows into what an environment returns, and its actions into columns."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from bridge_client.wire.declaration import Role
from bridge_client.wire.layout import Columns, Layout, Leaf
from bridge_client.wire.masks import choice_counts
from bridge_server.envs.slot import Row

# In the last info of an episode that broke off.
LOST = "episode_lost"


def fresh_value(layout: Layout, leaves: Sequence[np.ndarray]) -> Any:
    """A value of the layout's space that shares no memory."""
    return layout.values([np.asarray(leaf)[None] for leaf in leaves])[0]


class Translator:
    def __init__(self, role: Role, state_space: spaces.Space | None = None) -> None:
        self.states = None if state_space is None else Layout(state_space, "state")
        self._observations = Layout(role.observation_space, "observation")
        self._actions = Layout(role.action_space, "action")
        # An action is clipped before it has to fit its dtype.
        wide = self._actions.join_spaces([_widened(leaf) for leaf in self._actions.leaves])
        self.wide_actions = Layout(wide, "action")
        self._bounds = [_finite_bounds(leaf) for leaf in self._actions.leaves]

    def observation(self, row: Row) -> Any:
        return fresh_value(self._observations, row.leaves)

    def observations(self, rows: Sequence[Row]) -> Any:
        """A batch, as a vector env returns it."""
        by_leaf = zip(*(row.leaves for row in rows), strict=True)
        return self._observations.join([np.array(leaves) for leaves in by_leaf])

    def info(self, row: Row) -> dict[str, Any]:
        infos, masks = row.block.infos, row.block.masks
        info = infos[row.place] if infos else {}
        if row.asks and masks and any(column is not None for column in masks):
            by_leaf = [
                None if column is None else _gymnasium_mask(leaf, column[row.place])
                for leaf, column in zip(self._actions.leaves, masks, strict=True)
            ]
            info["action_mask"] = self._actions.join(by_leaf)
        elif "action_mask" in info and isinstance(self._actions.space, spaces.Discrete):
            # A last row's mask comes only as JSON.
            with contextlib.suppress(TypeError, ValueError, OverflowError):
                info["action_mask"] = np.array(info["action_mask"], np.int8)
        stats = row.lane.episode.stats
        # bridge-client makes the statistic "success" of the info's "is_success".
        if not row.asks and stats.keys() - ({"success"} if "is_success" in info else set()):
            info.setdefault("stats", dict(stats))
        return info

    def action(self, action: Any) -> Columns:
        """Checked columns with one row."""
        return self.clipped(self.wide_actions.pack([action]))

    def clipped(self, columns: Columns) -> Columns:
        by_leaf = zip(self._actions.leaves, self._bounds, columns, strict=True)
        return [
            column if bounds is None else column.clip(*bounds).astype(leaf.dtype)
            for leaf, bounds, column in by_leaf
        ]


def _widened(leaf: Leaf) -> spaces.Space:
    if not leaf.is_box or leaf.dtype in (np.bool_, np.uint64):
        return leaf.space
    return spaces.Box(0, 1, leaf.shape, np.float64 if leaf.dtype.kind == "f" else np.int64)


def _finite_bounds(leaf: Leaf) -> tuple[Any, Any] | None:
    return (np.nan_to_num(leaf.low), np.nan_to_num(leaf.high)) if leaf.is_box else None


def _gymnasium_mask(leaf: Leaf, legal: np.ndarray) -> Any:
    """The form that `Space.sample(mask=)` takes."""
    flags = legal.astype(np.int8)
    if not leaf.shape:
        return flags
    parts = iter(np.split(flags, np.cumsum(choice_counts(leaf.space))[:-1]))

    def nest(shape: tuple[int, ...]) -> Any:
        return tuple(nest(shape[1:]) for _ in range(shape[0])) if shape else next(parts)

    return nest(leaf.shape)
