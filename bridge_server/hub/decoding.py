"""Turns one client's untrusted columns into checked ones in the run's order, and back."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from operator import attrgetter, le
from typing import Any, NamedTuple

import numpy as np

from bridge_client.errors import InvalidData
from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Columns, Layout, Leaf
from bridge_client.wire.masks import Masks, ObservedMask, check_actions, unpack_masks
from bridge_client.wire.spaces import sort_keys, walk
from bridge_client.wire.values import decode_json, finite_number
from bridge_server.hub.arrival import ENDING, GIVEN, Block, Draws
from bridge_server.hub.client import Lane
from bridge_server.hub.magnitudes import ORDINARY_REWARD, can_be_large, is_large, ordinary_range

logger = logging.getLogger(__name__)

_KINDS = frozenset(messages.RowKind.values())
# Python compares this many values sooner than numpy has started.
_FEW = 32
_ALL = slice(None)
_NUMBER_OF = attrgetter("number")


class Outlier(NamedTuple):
    """A column with values that are beyond their bounds, or large, or both."""

    name: str
    leaf: Leaf
    column: np.ndarray
    is_outside: bool
    is_large: bool


Outliers = list[Outlier]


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
        leaves = layout.leaves
        self._leaves = [(at, leaves[at], _SafeRange(leaves[at])) for at in self.to_run]

    def decode(self, packed: Sequence[bytes], rows: int, outliers: Outliers) -> Columns:
        if len(packed) != len(self._leaves):
            self.layout.unpack(packed, rows)  # It says what is wrong.
        columns = []
        for index, leaf, safe in self._leaves:
            columns.append(column := leaf.unpack(packed[index], rows))
            if not safe.holds(column):
                leaf.check(column)
                outside = ((column < leaf.low) | (column > leaf.high)).any()
                large = safe.ordinary is not None and is_large(column, *safe.ordinary).any()
                if outside or large:
                    name = self._prefix + leaf.label
                    outliers.append(Outlier(name, leaf, column, bool(outside), bool(large)))
        return columns


class _SafeRange:
    """Within it, one comparison vouches for a value: NaN, infinity and large ones fail it."""

    def __init__(self, leaf: Leaf) -> None:
        self._low, self._high = leaf.low, leaf.high
        # True where the dtype can hold no other value, as with pixels; False where it is no use.
        self._verdict = False if leaf.dtype.kind == "b" else None
        self.ordinary = ordinary_range(leaf) if can_be_large(leaf) else None
        if self.ordinary is not None:
            low, high = self.ordinary
            self._low = np.maximum(leaf.low, low).astype(leaf.dtype)
            self._high = np.minimum(leaf.high, high).astype(leaf.dtype)
        elif leaf.dtype.kind == "f":
            limit = np.finfo(leaf.dtype).max
            self._low, self._high = np.maximum(leaf.low, -limit), np.minimum(leaf.high, limit)
        elif leaf.dtype.kind in "iu":
            info = np.iinfo(leaf.dtype)
            if np.all(leaf.low == info.min) and np.all(leaf.high == info.max):
                self._verdict = True
        if leaf.size <= _FEW:
            self._lows, self._highs = (
                np.broadcast_to(bound, leaf.shape).ravel().tolist() * (_FEW // leaf.size)
                for bound in (self._low, self._high)
            )

    def holds(self, column: np.ndarray) -> bool:
        if self._verdict is not None:
            return self._verdict
        if 0 < column.size <= _FEW:
            values = column.ravel().tolist()
            return all(map(le, self._lows, values)) and all(map(le, values, self._highs))
        # For all but a large array, `all` takes longer than looking through its bytes.
        return 0 not in (column >= self._low).tobytes() + (column <= self._high).tobytes()


class Codec:
    def __init__(
        self, declaration: Declaration, watch: BoundsWatch, real_time: bool = False
    ) -> None:
        self.roles = list(declaration.roles)
        self.order = column_order(declaration)
        self._watch = watch
        self._outliers: Outliers = []
        self._has_large_reward = False
        self.observations = {}
        self.actions = {}
        self._observed_masks = {}
        canonical = declaration.canonical()
        for name in declaration.roles:
            prefix = f"{name}: " if declaration.multi_agent else ""
            observations, actions = declaration.layouts(name)
            self.observations[name] = _Observed(observations, prefix)
            self.actions[name] = _Reordered(actions)
            # In real time a client may apply its own action, which heeds only the masks it sent.
            if not real_time and (observed := ObservedMask(*canonical.layouts(name))):
                self._observed_masks[name] = observed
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
        kinds: list[int] = list(rows.kinds[:])  # A slice is made in one call, not value by value.
        rewards = rows.rewards[:]
        if not count or len(kinds) != count or len(rewards) != count:
            raise InvalidData(
                f"rows: expected a kind and a reward for each of at least one lane; got "
                f"{count} lanes, {len(kinds)} kinds and {len(rewards)} rewards."
            )
        if not _KINDS.issuperset(kinds):
            raise InvalidData(f"rows: unknown kind {max(set(kinds) - _KINDS)}.")
        self._has_large_reward |= check_numbers(rewards, "reward")
        observations = self.observations[role].decode(rows.observations[:], count, self._outliers)
        block = Block(role, lanes, kinds, rewards, observations)
        if rows.masks:
            actions = self.actions[role]
            flags = unpack_masks(actions.layout, rows.masks, ~np.isin(kinds, list(ENDING)))
            block.masks = [flags[index] for index in actions.to_run]
        elif role in self._observed_masks and GIVEN.isdisjoint(kinds):
            block.masks = self._observed_masks[role].complete(observations)
        if rows.infos:
            if len(rows.infos) != count:
                raise InvalidData(f"info: expected 0 or {count}, got {len(rows.infos)}.")
            block.infos = [decode_json(text, "info") for text in rows.infos]
        if rows.ticks:
            block.ticks = check_ticks(rows.ticks, count)
        if not GIVEN.isdisjoint(kinds):
            self._decode_given(rows, block)
        return block

    def decode_actions(self, role: str, packed: Sequence[bytes], count: int) -> Columns:
        actions = self.actions[role]
        columns = actions.layout.unpack(packed, count)
        check_actions(actions.layout, columns, None)
        return [columns[index] for index in actions.to_run]

    def check_legal(self, role: str, actions: Columns, masks: Masks | None, rows: Any) -> None:
        """Refuses actions that those `rows` of the masks forbid: no loss is finite for them."""
        if masks:
            layout, order = self.actions[role].layout, self.actions[role].to_client
            theirs = [None if (mask := masks[index]) is None else mask[rows] for index in order]
            check_actions(layout, [actions[index] for index in order], theirs)

    def decode_states(self, states: messages.States) -> Columns:
        if self._states is None:
            raise InvalidData("state: the hello declared no state_space.")
        return self._states.decode(states.columns, len(states.episodes), self._outliers)

    def settle(self, accepted: bool) -> bool:
        """Ends the decoding of a Step, and returns whether its rows or states had a large value.

        Only an accepted one counts towards the outliers.
        """
        large, self._has_large_reward = self._has_large_reward, False
        while self._outliers:
            outlier = self._outliers.pop(0)
            large |= outlier.is_large
            if accepted and outlier.is_outside:
                self._watch.record(outlier.name, outlier.leaf, outlier.column)
        return large

    def encode_actions(
        self, reply: messages.Reply, lanes: Sequence[Lane], columns: Columns, rows: slice = _ALL
    ) -> None:
        role, packed = lanes[0].role, []
        for index in self.actions[role].to_client:
            packed.append(columns[index][rows].tobytes())
        numbers = list(map(_NUMBER_OF, lanes))
        reply.actions.add(role=self.roles.index(role), lanes=numbers, columns=packed)

    def _decode_given(self, rows: messages.Rows, block: Block) -> None:
        kinds = np.array(block.kinds)
        given, sampled = np.isin(kinds, list(GIVEN)), kinds == messages.SAMPLED
        actions = self.decode_actions(block.role, rows.actions, int(given.sum()))
        self.check_legal(block.role, actions, block.masks, given)
        block.actions = [_spread(column, given) for column in actions]
        if not (count := int(sampled.sum())):
            return
        width = sum(leaf.size for leaf in self.actions[block.role].layout.leaves)
        found = len(rows.samples), len(rows.log_probabilities), len(rows.policy_versions)
        if found != (4 * width * count, count, count):
            raise InvalidData(
                f"rows: {count} SAMPLED rows need {4 * width * count} bytes of samples, and as "
                f"many log-probabilities and policy versions as rows; got {found}."
            )
        samples = np.frombuffer(rows.samples, np.float32).reshape(count, width)
        log_probabilities = np.array(rows.log_probabilities[:], np.float32)
        if not (np.isfinite(samples).all() and np.isfinite(log_probabilities).all()):
            raise InvalidData("rows: expected finite samples and log-probabilities.")
        columns = samples, log_probabilities, np.array(rows.policy_versions[:], np.uint64)
        block.draws = Draws(*(_spread(column, sampled) for column in columns))


def _spread(column: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Puts a column's values at the chosen rows, and zeros at the others."""
    whole = np.zeros((len(chosen), *column.shape[1:]), column.dtype)
    whole[chosen] = column
    return whole


def check_ticks(packed: Sequence[int], count: int) -> list[int] | None:
    """Returns None if all are 0."""
    ticks = list(packed[:])
    if ticks and (len(ticks) != count or ticks != sorted(ticks)):
        raise InvalidData(f"ticks: expected none, or {count} that never fall.")
    return ticks if ticks and ticks[-1] else None


def column_order(declaration: Declaration) -> list[object]:
    """What gives a client's role indices and columns their meaning."""
    spaces = [space for role in declaration.roles.values() for space in role]
    if declaration.state_space is not None:
        spaces.append(declaration.state_space)
    return [*declaration.roles, *(path for space in spaces for path, _ in walk(space))]


def check_numbers(numbers: Iterable[float], name: str) -> bool:
    """Returns whether any is large for a reward."""
    large = False
    for number in numbers:
        if not abs(number) <= ORDINARY_REWARD:
            finite_number(number, name)
            large = True
    return large
