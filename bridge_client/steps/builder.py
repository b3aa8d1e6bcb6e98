"""Gathers parcels into one Step."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from bridge_client.steps.pending_rows import PendingRows
from bridge_client.steps.records import Lane, Record
from bridge_client.steps.rows import LAST_KINDS, Kind, Packed
from bridge_client.wire import messages
from bridge_client.wire.layout import Columns
from bridge_client.wire.masks import Masks

# Room for what a Step holds besides its parcels.
ENVELOPE_BYTES = 64
News = list[Lane | Record]


class Load:
    """It keeps a parcel's values, not the parcel. A tick ends with each parcel that acts."""

    def __init__(self, parcels: Iterable[PendingRows] = (), *, ticks: bool = False) -> None:
        self._ticks, self._tick = ticks, 0
        self._by_role: dict[int, _Rows] = {}
        self._rewards: dict[Lane, float] = {}
        self._states: dict[tuple[int, Record], Columns] = {}
        self._ends: dict[Record, messages.End] = {}
        self._applied: list[messages.Actions] = []
        for parcel in parcels:
            self.add(parcel)

    def add(self, parcel: PendingRows) -> None:
        if parcel.rewards or parcel.states or parcel.ends:
            self._add_the_rest(parcel)
        for packed in parcel.rows:
            if (rows := self._by_role.get(packed.role)) is None:
                rows = self._by_role[packed.role] = _Rows()
            rows.add(packed, self._tick)
        if parcel.rows and parcel.rows[0].kinds[0] not in LAST_KINDS:
            self._tick += 1

    def correct(self, parcel: PendingRows) -> None:
        """Says that the parcel's actions were applied, and not those of the previous Reply."""
        for packed in parcel.rows:
            columns = [column.tobytes() for column in packed.actions or ()]
            lanes = [lane.number for lane in packed.lanes]
            self._applied.append(messages.Actions(role=packed.role, lanes=lanes, columns=columns))

    def records(self) -> set[Record]:
        return {*self._records_without_lanes(), *(lane.record for lane in self._lanes())}

    def compose(self, epoch: int) -> tuple[messages.Step, News]:
        """Returns the Step, and the episodes and lanes that it is the first to mention.

        An epoch lasts as long as a server knows this client.
        """
        step = messages.Step()
        for role, rows in self._by_role.items():
            rows.fill(step.rows.add(role=role))
        if self._applied:
            step.applied.extend(self._applied)
        if self._rewards and not self._ticks:
            step.rewards.lanes.extend(lane.number for lane in self._rewards)
            step.rewards.values.extend(self._rewards.values())
        if self._states:
            step.states.episodes.extend(record.number for _, record in self._states)
            for by_leaf in zip(*self._states.values(), strict=True):
                step.states.columns.append(b"".join(column.tobytes() for column in by_leaf))
            if any(tick for tick, _ in self._states):
                step.states.ticks.extend(tick for tick, _ in self._states)
        joining = list(dict.fromkeys([x for x in self._lanes() if x.known_in != epoch]))
        if not (joining or self._states or self._ends):
            return step, []
        step.ends.extend(self._ends.values())
        return step, self._announce(step, joining, epoch)

    def _add_the_rest(self, parcel: PendingRows) -> None:
        self._rewards.update(parcel.rewards)
        if self._ticks:  # Such a Step has no Rewards, so each waits for its lane's next row.
            for lane, reward in parcel.rewards.items():
                lane.carried_reward += reward
        for record, columns in parcel.states.items():
            self._states[self._tick, record] = columns
        self._ends.update(parcel.ends)

    def _lanes(self) -> list[Lane]:
        """With ticks, a lane may be there many times."""
        lanes: list[Lane] = []
        for rows in self._by_role.values():
            lanes += rows.lanes
        return [*lanes, *self._rewards]

    def _records_without_lanes(self) -> list[Record]:
        return [*self._ends, *(record for _, record in self._states)]

    def _announce(self, step: messages.Step, joining: list[Lane], epoch: int) -> News:
        # An agent's lives must come in order, and they may be in the rows of different roles.
        for lane in sorted(joining, key=lambda lane: lane.number):
            join = step.joins.add(lane=lane.number, episode=lane.record.number, role=lane.role)
            if isinstance(lane.agent, str):
                join.name = lane.agent
            elif lane.agent is not None:
                join.number = lane.agent
        mentioned = dict.fromkeys([*self._records_without_lanes(), *(x.record for x in joining)])
        starting = [record for record in mentioned if record.known_in != epoch]
        for record in starting:
            continued = record.continued or bool(record.known_in)
            step.starts.add(episode=record.number, evaluation=not record.train, continued=continued)
        return [*starting, *joining]


def plain_step(parcel: PendingRows, epoch: int) -> messages.Step | None:
    """What a Load would compose, if the parcel has only observations and rewards of known lanes."""
    if len(parcel.rows) != 1 or parcel.rewards or parcel.states or parcel.ends:
        return None
    (packed,), numbers = parcel.rows, []
    if packed.masks or packed.infos or packed.actions:
        return None
    for lane in packed.lanes:
        if lane.known_in != epoch:
            return None
        numbers.append(lane.number)
    step = messages.Step()
    step.rows.add(
        role=packed.role,
        lanes=numbers,
        kinds=packed.kinds,
        rewards=packed.rewards,
        observations=list(map(np.ndarray.tobytes, packed.columns)),
    )
    return step


class _Rows:
    """The rows of one role. They are joined only at the end, where one loop takes them all."""

    def __init__(self) -> None:
        self.lanes: list[Lane] = []
        self._rewards: list[float] = []
        # For each call: its tick, kinds, observations and actions.
        self._calls: list[tuple[int, Sequence[Kind], Columns, Columns | None]] = []
        # For each call with SAMPLED rows: its samples, log-probabilities and policy version.
        self._draws: list[tuple[np.ndarray, np.ndarray, int]] = []
        # By the index of their first row.
        self._masks: dict[int, Masks] = {}
        self._infos: dict[int, list[str]] = {}

    def add(self, packed: Packed, tick: int) -> None:
        first = len(self.lanes)
        self.lanes += packed.lanes
        self._rewards += packed.rewards
        self._calls.append((tick, packed.kinds, packed.columns, packed.actions))
        if packed.kinds[0] == messages.SAMPLED:
            self._draws.append((packed.samples, packed.log_probabilities, packed.version))
        if packed.masks is not None:
            self._masks[first] = packed.masks
        if packed.infos is not None:
            self._infos[first] = packed.infos
        if packed.lanes[0].agent is not None:
            for index, lane in enumerate(packed.lanes, first):
                self._rewards[index] += lane.carried_reward
                lane.carried_reward = 0.0

    def fill(self, rows: messages.Rows) -> None:
        ticks, kinds, observations, actions = zip(*self._calls, strict=True)
        rows.lanes.extend([lane.number for lane in self.lanes])
        rows.kinds.extend(list(itertools.chain.from_iterable(kinds)))
        rows.rewards.extend(self._rewards)
        rows.observations.extend(map(_joined, zip(*observations, strict=True)))
        if ticks[-1]:
            rows.ticks.extend([tick for tick, own in zip(ticks, kinds, strict=True) for _ in own])
        if self._masks:
            rows.masks.extend(map(self._mask_column, zip(*self._masks.values(), strict=True)))
        if self._infos:
            infos = [""] * len(self.lanes)
            for first, some in self._infos.items():
                infos[first : first + len(some)] = some
            rows.infos.extend(infos)
        if any(actions):
            rows.actions.extend(map(_joined, zip(*filter(None, actions), strict=True)))
        if self._draws:
            samples, logs, _ = zip(*self._draws, strict=True)
            rows.samples = _joined(samples)
            rows.log_probabilities.extend(np.concatenate(logs).tolist())
            rows.policy_versions.extend([v for _, own, v in self._draws for _ in range(len(own))])

    def _mask_column(self, pieces: Iterable[np.ndarray | None]) -> bytes:
        """Rows that came with no mask allow everything."""
        column = None
        for first, piece in zip(self._masks, pieces, strict=True):
            if piece is not None:
                if column is None:
                    column = np.ones((len(self.lanes), piece.shape[1]), bool)
                column[first : first + len(piece)] = piece
        return b"" if column is None else column.tobytes()


def _joined(arrays: Iterable[np.ndarray]) -> bytes:
    return b"".join(map(np.ndarray.tobytes, arrays))
