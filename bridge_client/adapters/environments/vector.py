"""Plays the copies of a vector environment, which step together and may reset by themselves."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bridge_client.adapters.driver import Copies
from bridge_client.adapters.environments.notices import notify
from bridge_client.adapters.environments.single import Observed, SingleAgentRows
from bridge_client.adapters.environments.spaces import RoleMap
from bridge_client.adapters.environments.vector_envs import Start, Vector
from bridge_client.batch import Batch
from bridge_client.errors import InvalidData
from bridge_client.steps.records import Record
from bridge_client.steps.rows import PendingRows
from bridge_client.wire.layout import Layout, Leaf
from bridge_client.wire.masks import pack_masks, split_by_element


class _Ready(NamedTuple):
    """A copy that stands at the start of an episode, and what it was reset with."""

    start: Start
    seed: int | None = None
    options: Any = None


class VectorCopies(Copies):
    lockstep = True

    def __init__(self, vector: Vector) -> None:
        self._vector, self.count = vector, vector.count
        role_map = RoleMap(vector.observation_space, vector.action_space)
        self.declaration = role_map.role._asdict()
        self._own_action, self._maker = role_map.actions.own, SingleAgentRows(role_map)
        self._actions = Layout(role_map.role.action_space, "action")
        self._began = False
        self._ready: dict[int, _Ready] = {}
        # The copies that have ended and are not reset yet.
        self._ended: set[int] = set()
        # The episodes whose copies the next step will reset.
        self._waiting: dict[int, Record] = {}
        self._rows: list[Observed] = []
        # By copy: its latest observation and info.
        self._latest: dict[int, tuple[Any, Any]] = {}

    def require_seeds(self) -> None:
        if not self._vector.can_reset_one:
            self.count = 1  # Each of its episodes begins with a reset of the whole vector.

    def reset(self, batch: Batch, records: Sequence[Record]) -> None:
        vector, first = self._vector, records[0]
        if first.options and not (vector.can_reset_one or self.count == 1):
            raise InvalidData(
                "This vector resets its copies with no options. To use options, name the single "
                "environment, with --num-envs."
            )
        if not self._began or (self.count == 1 and not self._is_ready(first)):
            self._reset_all(first.seed, first.options or None)
        for record in records:
            index = record.copy
            if vector.can_reset_one and not self._is_ready(record):
                self._reset_one(index, record.seed, record.options or None)
            if not self._is_ready(record) and record.seed is not None:
                notify("This vector resets its copies itself, so only its first reset has a seed.")
            self._waiting[index] = record

    def observe(self, batch: Batch) -> PendingRows:
        self._begin_waiting()
        while self._waiting and not self._rows:
            self.act(batch, ())
            self._begin_waiting()
        self._rows.sort(key=lambda row: row[0])
        masks = self._vector.masks()
        own = None if masks is None else [masks[row[0]] for row in self._rows]
        return self._maker.pack(batch, self._rows, own)

    def act(self, batch: Batch, records: Iterable[Record]) -> None:
        vector = self._vector
        lanes = {each.copy: each.lanes[None] for each in records if each.copy not in self._waiting}
        self._rows = []
        if not lanes and not self._waiting:
            return
        while vector.autoreset == "Disabled" and self._ended:  # No episode is left for these.
            self._reset_one(min(self._ended), None, None)
        actions = {index: lane.action for index, lane in lanes.items()}
        actions |= self._idle_actions([own for own in range(vector.count) if own not in lanes])
        outcomes = vector.step([self._own_action(actions[own]) for own in range(vector.count)])
        was_ended, self._ended, self._ready, endings = self._ended, set(), {}, []
        for index, (seen, reward, terminated, truncated, info, start) in enumerate(outcomes):
            self._latest[index] = start or (seen, info)
            if index in was_ended:
                self._ready[index] = _Ready(Start(seen, info))
            elif start is not None:
                self._ready[index] = _Ready(start)
            elif terminated or truncated:
                self._ended.add(index)
            if index in lanes:
                row = index, lanes[index], seen, reward, info
                if terminated or truncated:
                    # Once the copy is reset, its mask is that of the next episode.
                    masks = None if terminated or start else vector.masks()
                    mask = None if masks is None else masks[index]
                    endings.append(self._maker.ending(row, bool(terminated), mask))
                else:
                    self._rows.append(row)
        if endings:
            batch.end(endings)

    def _reset_all(self, seed: int | None, options: Any) -> None:
        self._began, self._ended = True, set()
        for index, start in enumerate(self._vector.reset(seed, options)):
            self._ready[index] = _Ready(start, None if seed is None else seed + index, options)
            self._latest[index] = start

    def _reset_one(self, index: int, seed: int | None, options: Any) -> None:
        start = self._latest[index] = self._vector.reset_one(index, seed, options)
        self._ready[index] = _Ready(start, seed, options)
        self._ended.discard(index)

    def _is_ready(self, record: Record) -> bool:
        """Whether its copy stands at a start that was made with its seed and options."""
        ready = self._ready.get(record.copy)
        if ready is None or ready.options != (record.options or None):
            return False
        return record.seed in (None, ready.seed)

    def _begin_waiting(self) -> None:
        for index in self._waiting.keys() & self._ready.keys():
            lane, (observation, info) = self._waiting.pop(index).lanes[None], self._ready[index][0]
            self._rows.append((index, lane, observation, 0.0, info))

    def _idle_actions(self, copies: Sequence[int]) -> dict[int, Any]:
        """Legal ones, for the copies that play no episode and must step all the same."""
        given = self._vector.masks() if copies else None
        actions = {}
        for index in copies:
            mask = self._maker.mask(None if given is None else given[index], *self._latest[index])
            masks = pack_masks(self._actions, [mask], np.zeros(1, bool))
            columns = list(map(_first_legal, self._actions.leaves, masks))
            actions[index] = self._actions.values(columns)[0]
        return actions


def _first_legal(leaf: Leaf, flags: np.ndarray | None) -> np.ndarray:
    if flags is None:
        return leaf.nearest_to_zero()[None]
    choices = [own.argmax() for own in split_by_element(leaf, flags)]
    return leaf.low + np.reshape(choices, (1, *leaf.shape))
