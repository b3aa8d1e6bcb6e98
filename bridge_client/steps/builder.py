"""Gathers the pending rows of several calls into one Step."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from bridge_client.steps.records import Lane, Record
from bridge_client.steps.rows import LAST_KINDS, Kind, Packed, PendingRows
from bridge_client.wire import messages
from bridge_client.wire.layout import Columns
from bridge_client.wire.masks import Masks

# Room for what a Step holds besides its pending rows.
ENVELOPE_BYTES = 64
Announced = list[Lane | Record]


class StepBuilder:
    """It keeps the values of what is added, not the objects. Each call that acts ends a tick."""

    def __init__(self, calls: Iterable[PendingRows] = (), *, ticks: bool = False) -> None:
        self._ticks, self._tick = ticks, 0
        self._by_role: dict[int, _Rows] = {}
        self._rewards: dict[Lane, float] = {}
        self._states: list[tuple[int, Sequence[Record], Columns]] = []
        self._ends: dict[Record, messages.End] = {}
        self._applied: list[messages.Actions] = []
        for pending in calls:
            self.add(pending)

    def add(self, pending: PendingRows) -> None:
        if pending.rewards or pending.states or pending.ends:
            self._rewards.update(pending.rewards)
            if self._ticks:  # Such a Step has no Rewards, so each waits for its lane's next row.
                for lane, reward in pending.rewards.items():
                    lane.carried_reward += reward
            self._states += [(self._tick, *own) for own in pending.states]
            self._ends.update(pending.ends)
        for packed in pending.rows:
            if (rows := self._by_role.get(packed.role)) is None:
                rows = self._by_role[packed.role] = _Rows()
            rows.add(packed, self._tick)
        if pending.rows and pending.rows[0].kinds[0] not in LAST_KINDS:
            self._tick += 1

    def correct(self, pending: PendingRows) -> None:
        """Says that these rows' actions were applied, and not those of the previous Reply."""
        for packed in pending.rows:
            columns = [column.tobytes() for column in packed.actions or ()]
            lanes = [lane.number for lane in packed.lanes]
            self._applied.append(messages.Actions(role=packed.role, lanes=lanes, columns=columns))

    def records(self) -> set[Record]:
        return {*self._records_without_lanes(), *(lane.record for lane in self._lanes())}

    def compose(self, epoch: int) -> tuple[messages.Step, Announced]:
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
            self._fill_states(step.states)
        joining = list(dict.fromkeys([x for x in self._lanes() if x.known_in != epoch]))
        if not (joining or self._states or self._ends):
            return step, []
        step.ends.extend(self._ends.values())
        return step, self._announce(step, joining, epoch)

    def _fill_states(self, states: messages.States) -> None:
        ticks, records, columns = zip(*self._states, strict=True)
        states.episodes.extend([record.number for own in records for record in own])
        states.columns.extend(map(_joined, zip(*columns, strict=True)))
        if ticks[-1]:
            states.ticks.extend([t for t, own in zip(ticks, records, strict=True) for _ in own])

    def _lanes(self) -> list[Lane]:
        """With ticks, a lane may be there many times."""
        lanes: list[Lane] = []
        for rows in self._by_role.values():
            lanes += rows.lanes
        return [*lanes, *self._rewards]

    def _records_without_lanes(self) -> list[Record]:
        return [*self._ends, *(record for _, own, _ in self._states for record in own)]

    def _announce(self, step: messages.Step, joining: list[Lane], epoch: int) -> Announced:
        # An agent's lanes must come in order, and they may be in the rows of different roles.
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


def plain_step(pending: PendingRows, epoch: int) -> messages.Step | None:
    """A shortcut past StepBuilder, for only observations and rewards of known lanes."""
    if len(pending.rows) != 1 or pending.rewards or pending.states or pending.ends:
        return None
    (packed,), numbers = pending.rows, []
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
