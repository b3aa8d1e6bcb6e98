"""Checks what a call hands in, and packs it as rows for the wire."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bridge_client.errors import InvalidData
from bridge_client.steps.records import Lane, Record
from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Columns, Layout
from bridge_client.wire.masks import Masks, ObservedMask, check_actions, choice_counts, pack_masks
from bridge_client.wire.values import encode_json, finite_number, finite_numbers

Kind = Any  # A value of messages.RowKind.
LAST_KINDS = (messages.TERMINATED, messages.TRUNCATED)
# Room for a row's numbers, and for the Start, the Join and the End that may come with it.
_ROW_OVERHEAD_BYTES = 96
# Room for a Start, a Join and a reward, or for a Start and the framing of a state or an End.
_ENTRY_BYTES = 64


class Row(NamedTuple):
    lane: Lane
    kind: Kind
    observation: Any
    reward: Any
    mask: Any = None
    info: Any = None
    action: Any = None  # Of a LOGGED row.
    state: Any = None  # Of the last row of an episode with one agent.


@dataclass(slots=True)
class Packed:
    """Checked rows of one role. All of them are last rows, or all are of one kind."""

    role: int
    lanes: Sequence[Lane]
    kinds: Sequence[Kind]
    rewards: list[float]
    columns: Columns
    # At most this many bytes on the wire.
    size: int
    masks: Masks | None = None
    infos: list[str] | None = None
    # For given rows.
    actions: Columns | None = None
    # For SAMPLED rows: the policy's outputs, and its version.
    samples: Any = None
    log_probabilities: Any = None
    version: int = 0


class PendingRows:
    """What one call adds to a Step. All of it has been checked."""

    __slots__ = ("ends", "rewards", "rows", "states")

    def __init__(
        self, rows: Sequence[Packed] = (), ends: dict[Record, messages.End] | None = None
    ) -> None:
        self.rows = rows
        self.ends = ends or {}
        self.rewards: dict[Lane, float] = {}
        # Episodes, with a row of the columns for each.
        self.states: list[tuple[Sequence[Record], Columns]] = []

    def size(self) -> int:
        """The most bytes that it takes on the wire."""
        size = 0
        for packed in self.rows:
            size += packed.size
        if self.rewards or self.states or self.ends:
            size += _ENTRY_BYTES * (len(self.rewards) + len(self.ends))
            size += sum(lane.name_bytes() for lane in self.rewards)
            for records, columns in self.states:
                size += _ENTRY_BYTES * len(records) + sum(column.nbytes for column in columns)
            size += sum(end.ByteSize() for end in self.ends.values())
        return size


class Request:
    """One episode's call for actions."""

    def __init__(
        self,
        record: Record,
        observation: Any,
        reward: Any = 0.0,
        mask: Any = None,
        info: Any = None,
        state: Any = None,
    ) -> None:
        if record.closed:
            record.check_open()
        self.record, self.state = record, state
        # Of the agents whose turn it is not.
        self.rewards: dict[Lane, float] = {}
        lanes = record.lanes
        if not record.multi_agent:
            self.rows = [Row(lanes[None], messages.ACT, observation, reward, mask, info)]
            return
        observations = record.by_agent(observation, "observation")
        rewards = record.by_agent(reward, "reward")
        masks, infos = record.by_agent(mask, "mask"), record.by_agent(info, "info")
        self.rows = [
            Row(lanes[a], messages.ACT, seen, rewards.get(a, 0.0), masks.get(a), infos.get(a))
            for a, seen in observations.items()
        ]
        for agent in rewards:
            if agent not in observations:
                self.rewards[lanes[agent]] = finite_number(rewards[agent], f"reward[{agent!r}]")

    def actions(self) -> Any:
        if self.record.closed:
            self.record.check_open()
        if self.record.multi_agent:
            return {row.lane.agent: row.lane.action for row in self.rows}
        return self.rows[0].lane.action


class RowPacker:
    def __init__(self, declaration: Declaration) -> None:
        layouts = list(map(declaration.layouts, declaration.roles))
        self.observations = [observations for observations, _ in layouts]
        self.actions = [actions for _, actions in layouts]
        self._observed_masks = [ObservedMask(*pair) or None for pair in layouts]
        self._row_bytes = list(map(_most_row_bytes, self.observations, self.actions))
        self._states, self._sends_states = None, False
        if declaration.state_space is not None:
            self._states = Layout(declaration.state_space, "state")

    def pack(self, rows: Sequence[Row]) -> list[Packed]:
        try:
            if len(self.actions) == 1 and rows:
                return [self._pack_role(0, rows)]
            by_role: dict[int, list[Row]] = {}
            for row in rows:
                by_role.setdefault(row.lane.role, []).append(row)
            return [self._pack_role(role, alike) for role, alike in by_role.items()]
        except InvalidData:
            self._blame(rows)
            raise

    def pack_requests(self, requests: Iterable[Request]) -> PendingRows:
        """Checks and packs the requests, for one message."""
        rows, pending = [], PendingRows()
        for request in requests:
            rows += request.rows
            if request.rewards:
                pending.rewards.update(request.rewards)
            if request.state is not None:
                pending.states.append(self.pack_states([request.record], [request.state]))
        pending.rows = self.pack(rows)
        return pending

    def pack_single_agent(
        self,
        lanes: Sequence[Lane],
        observations: Sequence[Any],
        rewards: Sequence[Any],
        masks: Sequence[Any] | None = None,
        infos: Sequence[Any] | None = None,
        states: Any = None,
    ) -> PendingRows:
        """Packs ACT rows that are given by column, with no Request. There is at least one."""
        kinds = [messages.ACT] * len(lanes)
        try:
            packed = self._pack_columns(0, lanes, kinds, observations, rewards, masks, infos)
        except InvalidData:
            extras = ([None] * len(lanes) if own is None else own for own in (masks, infos))
            self._blame(list(map(Row, lanes, kinds, observations, rewards, *extras)))
            raise
        pending = PendingRows([packed])
        if states is not None:
            pending.states.append(self.pack_states([lane.record for lane in lanes], states))
        return pending

    def pack_endings(self, rows: Sequence[Row], ends: dict[Record, messages.End]) -> PendingRows:
        """Packs the last rows of episodes with one agent each."""
        pending = PendingRows(self.pack(rows), ends)
        if stated := [row for row in rows if row.state is not None]:
            records = [row.lane.record for row in stated]
            pending.states.append(self.pack_states(records, [row.state for row in stated]))
        for row in rows if self._sends_states else ():
            if row.state is None and row.kind == messages.TRUNCATED and row.lane.record.train:
                raise InvalidData(
                    "state: missing. An episode that is cut short needs its last state, from "
                    "which the rest of its return is estimated."
                )
        return pending

    def pack_states(
        self, records: Sequence[Record], states: Sequence[Any]
    ) -> tuple[Sequence[Record], Columns]:
        if self._states is None:
            raise InvalidData("state: this client has no state_space. Give one to connect().")
        columns = self._states.pack(states)
        self._sends_states = True
        return records, columns

    def _pack_role(self, role: int, rows: Sequence[Row]) -> Packed:
        lanes, kinds, observations, rewards, masks, infos, actions, _ = zip(*rows, strict=True)
        packed = self._pack_columns(role, lanes, kinds, observations, rewards, masks, infos)
        if lanes[0].agent is not None:
            packed.size += sum(lane.name_bytes() for lane in lanes)
        if kinds[0] == messages.LOGGED:
            packed.actions = self.actions[role].pack(actions)
            check_actions(self.actions[role], packed.actions, packed.masks)
        return packed

    def _pack_columns(
        self,
        role: int,
        lanes: Sequence[Lane],
        kinds: Sequence[Kind],
        observations: Sequence[Any],
        rewards: Sequence[Any],
        masks: Sequence[Any] | None,
        infos: Sequence[Any] | None,
    ) -> Packed:
        numbers = finite_numbers(rewards, "reward")
        columns = self.observations[role].pack(observations)
        packed = Packed(role, lanes, kinds, numbers, columns, len(lanes) * self._row_bytes[role])
        if masks is not None and _has_any(masks):
            acting = np.full(len(lanes), kinds[0] not in LAST_KINDS)
            packed.masks = pack_masks(self.actions[role], masks, acting)
        # A demonstrator may have done what the observation rules out.
        if (observed := self._observed_masks[role]) is not None and kinds[0] != messages.LOGGED:
            packed.masks = observed.complete(
                columns, packed.masks, None if masks is None else list(masks)
            )
        if infos is not None and _has_any(infos):
            packed.infos = [encode_json(info, "info") for info in infos]
            packed.size += sum(map(len, packed.infos))
        return packed

    def _blame(self, rows: Sequence[Row]) -> None:
        """Raises the error of the first bad row, and says whose row it is."""
        for index, row in enumerate(rows):
            try:
                self._pack_role(row.lane.role, [row])
            except InvalidData as error:
                if row.lane.agent is not None:
                    raise InvalidData(f"agent {row.lane.agent!r}: {error}") from None
                if len(rows) > 1:
                    raise InvalidData(f"episodes[{index}]: {error}") from None


def _has_any(values: Sequence[Any]) -> bool:
    for value in values:  # noqa: SIM110
        if value is not None:
            return True
    return False


def _most_row_bytes(observations: Layout, actions: Layout) -> int:
    flags = sum(sum(choice_counts(leaf.space)) for leaf in actions.leaves)
    sample = 4 * sum(leaf.size for leaf in actions.leaves)
    framing = 6 * (len(observations.leaves) + 2 * len(actions.leaves))
    values = observations.row_bytes + actions.row_bytes + flags + sample
    return values + framing + _ROW_OVERHEAD_BYTES
