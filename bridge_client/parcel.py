"""Turns what calls have handed in into one Step."""

from collections.abc import Iterable, Sequence

import numpy as np

from bridge_client.records import Lane, Record
from bridge_client.rows import LAST_KINDS, Packed
from bridge_client.wire import messages
from bridge_client.wire.layout import Columns

# Room for what a Step holds besides its parcels.
ENVELOPE_BYTES = 64
News = list[Lane | Record]


class Parcel:
    """What one call adds to a Step. All of it has been checked."""

    __slots__ = ("ends", "joins", "rewards", "rows", "states")

    def __init__(
        self, rows: Sequence[Packed] = (), ends: dict[Record, messages.End] | None = None
    ) -> None:
        self.rows = rows
        self.ends = ends or {}
        self.rewards: dict[Lane, float] = {}
        self.states: dict[Record, Columns] = {}
        # Lanes that the server should hear of, though they have neither a row nor a reward.
        self.joins: Sequence[Lane] = ()

    def size(self) -> int:
        """About the most bytes that it takes on the wire."""
        size = 0
        for packed in self.rows:
            size += packed.size
        if self.states or self.ends:
            size += sum(column.nbytes for columns in self.states.values() for column in columns)
            size += sum(end.ByteSize() for end in self.ends.values())
        return size

    def records(self) -> set[Record]:
        lanes = [*(lane for packed in self.rows for lane in packed.lanes), *self.joins]
        return {*(lane.record for lane in lanes), *self.states, *self.ends}


def compose(parcels: Iterable[Parcel], epoch: int) -> tuple[messages.Step, News]:
    """Returns the Step, and the episodes and lanes that it is the first to mention.

    An epoch lasts as long as a server knows this client. A tick ends with each parcel that acts.
    """
    step = messages.Step()
    by_role: dict[int, tuple[list[Packed], list[int]]] = {}
    states: dict[tuple[int, Record], Columns] = {}
    lanes: list[Lane] = []
    records: list[Record] = []
    tick = 0
    for parcel in parcels:
        for packed in parcel.rows:
            alike, ticks = by_role.get(packed.role) or by_role.setdefault(packed.role, ([], []))
            alike.append(packed)
            ticks += [tick] * len(packed.lanes)
            lanes += packed.lanes
        lanes += parcel.joins
        if parcel.rewards:
            step.rewards.lanes.extend(lane.number for lane in parcel.rewards)
            step.rewards.values.extend(parcel.rewards.values())
            lanes += parcel.rewards
        if parcel.states:
            states.update(((tick, record), columns) for record, columns in parcel.states.items())
            records += parcel.states
        if parcel.ends:
            step.ends.extend(parcel.ends.values())
            records += parcel.ends
        if parcel.rows and parcel.rows[0].kinds[0] not in LAST_KINDS:
            tick += 1
    for role, (alike, ticks) in by_role.items():
        _fill_rows(step.rows.add(role=role), alike, ticks)
    if states:
        _fill_states(step.states, states)
    joining = [lane for lane in lanes if lane.known_in != epoch]
    if not (joining or records):
        return step, []
    return step, _announce(step, list(dict.fromkeys(joining)), records, epoch)


def _announce(step: messages.Step, joining: list[Lane], records: list[Record], epoch: int) -> News:
    for lane in joining:
        join = step.joins.add(lane=lane.number, episode=lane.record.number, role=lane.role)
        if isinstance(lane.agent, str):
            join.name = lane.agent
        elif lane.agent is not None:
            join.number = lane.agent
    mentioned = dict.fromkeys([*records, *(lane.record for lane in joining)])
    starting = [record for record in mentioned if record.known_in != epoch]
    for record in starting:
        continued = record.continued or bool(record.known_in)
        step.starts.add(episode=record.number, evaluation=not record.train, continued=continued)
    return [*starting, *joining]


def _fill_rows(rows: messages.Rows, alike: list[Packed], ticks: list[int]) -> None:
    rows.lanes.extend([lane.number for packed in alike for lane in packed.lanes])
    kinds: list[messages.RowKind.ValueType] = []
    rewards: list[float] = []
    columns, given, masked, informed = [], [], False, False
    for packed in alike:
        kinds += packed.kinds
        rewards += packed.rewards
        columns.append(packed.columns)
        if packed.actions is not None:
            given.append(packed)
        masked = masked or packed.masks is not None
        informed = informed or packed.infos is not None
    rows.kinds.extend(kinds)
    rows.rewards.extend(rewards)
    rows.observations.extend(_stack(columns))
    if ticks[-1]:
        rows.ticks.extend(ticks)
    if masked:
        rows.masks.extend(_stack_masks(alike))
    if informed:
        rows.infos.extend([i for p in alike for i in p.infos or [""] * len(p.lanes)])
    if given:
        rows.actions.extend(_stack([packed.actions or [] for packed in given]))
    if sampled := [packed for packed in given if packed.kinds[0] == messages.SAMPLED]:
        rows.samples = _concatenate([packed.samples for packed in sampled])
        logs = _concatenate([packed.log_probabilities for packed in sampled])
        rows.log_probabilities.extend(np.frombuffer(logs, np.float32).tolist())
        rows.policy_versions.extend([packed.version for packed in sampled for _ in packed.lanes])


def _fill_states(message: messages.States, states: dict[tuple[int, Record], Columns]) -> None:
    message.episodes.extend(record.number for _, record in states)
    message.columns.extend(_stack(list(states.values())))
    if any(tick for tick, _ in states):
        message.ticks.extend(tick for tick, _ in states)


def _stack(batches: Sequence[Columns]) -> Iterable[bytes]:
    return map(_concatenate, zip(*batches, strict=True))


def _concatenate(arrays: Sequence[np.ndarray]) -> bytes:
    return b"".join(map(np.ndarray.tobytes, arrays))


def _stack_masks(alike: list[Packed]) -> Iterable[bytes]:
    leaves = max(len(packed.masks or ()) for packed in alike)
    for by_leaf in zip(*(packed.masks or [None] * leaves for packed in alike), strict=True):
        width = next((mask.shape[1] for mask in by_leaf if mask is not None), 0)
        yield b"".join(
            b"\1" * (width * len(packed.lanes)) if mask is None else mask.tobytes()
            for packed, mask in zip(alike, by_leaf, strict=True)
        )
