"""Turns one client's untrusted columns into checked ones in the run's order, and back."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from bridge_client.errors import InvalidData
from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Columns, Layout, Leaf
from bridge_client.wire.masks import unpack_masks
from bridge_client.wire.spaces import sort_keys, walk
from bridge_client.wire.values import FLOAT32_MAX, decode_json, finite_number
from bridge_server.lanes import Block, Lane

logger = logging.getLogger(__name__)

_KINDS = frozenset(messages.RowKind.values())


class BoundsWatch:
    """Counts observations that lie outside their Box, and warns once for each leaf."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def record(self, name: str, leaf: Leaf, column: np.ndarray) -> None:
        outside = (column < leaf.low) | (column > leaf.high)
        if name not in self.counts:
            index = tuple(np.argwhere(outside)[0])
            logger.warning(
                "%s is %s, outside its bounds [%s, %s]. Such values are accepted, and counted "
                "in the status.",
                name + leaf.place(index[1:]).removeprefix(leaf.label),
                column[index],
                leaf.low[index[1:]],
                leaf.high[index[1:]],
            )
        self.counts[name] += int(outside.reshape(len(column), -1).any(axis=1).sum())


class _Reordered:
    """A layout in the client's order, and the way to the run's order."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        theirs = [leaf.path for leaf in layout.leaves]
        ours = [path for path, _ in walk(sort_keys(layout.space))]
        self.to_run = [theirs.index(path) for path in ours]
        self.to_client = [ours.index(path) for path in theirs]


class _Observed(_Reordered):
    def __init__(self, layout: Layout, prefix: str) -> None:
        super().__init__(layout)
        self._prefix = prefix
        # Within these, one comparison vouches for a value: NaN and infinity both fail it.
        self._safe = [
            (np.maximum(leaf.low, -limit), np.minimum(leaf.high, limit))
            if leaf.dtype.kind == "f"
            and (limit := min(FLOAT32_MAX, float(np.finfo(leaf.dtype).max)))
            else (leaf.low, leaf.high)
            for leaf in layout.leaves
        ]

    def decode(
        self, packed: Sequence[bytes], rows: int, outliers: list[tuple[str, Leaf, np.ndarray]]
    ) -> Columns:
        columns = self.layout.unpack(packed, rows)
        for leaf, column, (low, high) in zip(self.layout.leaves, columns, self._safe, strict=True):
            if leaf.dtype.kind == "b" or not ((column >= low) & (column <= high)).all():
                leaf.check(column)
                if ((column < leaf.low) | (column > leaf.high)).any():
                    outliers.append((self._prefix + leaf.label, leaf, column))
        return [columns[index] for index in self.to_run]


class Codec:
    def __init__(self, declaration: Declaration, watch: BoundsWatch) -> None:
        self.roles = list(declaration.roles)
        self.order = column_order(declaration)
        self._watch = watch
        self._outliers: list[tuple[str, Leaf, np.ndarray]] = []
        self._observations = {}
        self._actions = {}
        for name, role in declaration.roles.items():
            prefix = f"{name}: " if declaration.multi_agent else ""
            layout = Layout(role.observation_space, "observation")
            self._observations[name] = _Observed(layout, prefix)
            self._actions[name] = _Reordered(Layout(role.action_space, "action"))
        self._states = None
        if declaration.state_space is not None:
            self._states = _Observed(Layout(declaration.state_space, "state"), "")

    def role(self, index: int, where: str) -> str:
        if index >= len(self.roles):
            raise InvalidData(
                f"{where}: role {index} was not declared; there are {len(self.roles)}."
            )
        return self.roles[index]

    def decode_rows(self, rows: messages.Rows, lanes: list[Lane]) -> Block:
        role, count = self.role(rows.role, "rows"), len(lanes)
        kinds: list[int] = list(rows.kinds)
        rewards = list(rows.rewards)
        if not count or len(kinds) != count or len(rewards) != count:
            raise InvalidData(
                f"rows: expected a kind and a reward for each of at least one lane; got "
                f"{count} lanes, {len(kinds)} kinds and {len(rewards)} rewards."
            )
        if not _KINDS.issuperset(kinds):
            raise InvalidData(f"rows: unknown kind {max(set(kinds) - _KINDS)}.")
        check_numbers(rewards, "reward")
        observations = self._observations[role].decode(rows.observations, count, self._outliers)
        masks = infos = None
        if rows.masks:
            actions = self._actions[role]
            flags = unpack_masks(actions.layout, rows.masks, np.equal(kinds, messages.ACT))
            masks = [flags[index] for index in actions.to_run]
        if rows.infos:
            if len(rows.infos) != count:
                raise InvalidData(f"info: expected 0 or {count}, got {len(rows.infos)}.")
            infos = [decode_json(text, "info") for text in rows.infos]
        return Block(role, lanes, kinds, rewards, observations, masks, infos)

    def decode_states(self, states: messages.States) -> Columns:
        if self._states is None:
            raise InvalidData("state: the hello declared no state_space.")
        return self._states.decode(states.columns, len(states.episodes), self._outliers)

    def settle(self, accepted: bool) -> None:
        """Ends the decoding of a Step. Only an accepted one counts towards the outliers."""
        while self._outliers:
            outlier = self._outliers.pop(0)
            if accepted:
                self._watch.record(*outlier)

    def encode_actions(self, lanes: Sequence[Lane], columns: Columns) -> messages.Actions:
        role = lanes[0].role
        return messages.Actions(
            role=self.roles.index(role),
            lanes=[lane.number for lane in lanes],
            columns=[columns[index].tobytes() for index in self._actions[role].to_client],
        )


def column_order(declaration: Declaration) -> list[object]:
    """What gives a client's role indices and columns their meaning."""
    spaces = [space for role in declaration.roles.values() for space in role]
    if declaration.state_space is not None:
        spaces.append(declaration.state_space)
    return [*declaration.roles, *(path for space in spaces for path, _ in walk(space))]


def check_numbers(numbers: Iterable[float], name: str) -> None:
    for number in numbers:
        if not abs(number) <= FLOAT32_MAX:
            finite_number(number, name)
