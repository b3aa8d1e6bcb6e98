"""The fast actor: arrays go straight to the module, and stay columns.

It gives the same steps as RLlib's default connectors do.
"""

import uuid
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.core.columns import Columns as Column
from ray.rllib.utils.metrics import WEIGHTS_SEQ_NO

from bridge_client.wire import messages
from bridge_client.wire.layout import Columns
from bridge_server.policy.actions import MASK, NEVER, NEXT_MASK
from bridge_server.rllib.acting.module_actor import ModuleActor
from bridge_server.rllib.acting.numpy_policy import NumpyPolicy, log_probabilities
from bridge_server.rllib.models.fast_paths import FastPath, fast_paths
from bridge_server.sampling.actor import Rows
from bridge_server.sampling.chunk import Chunk

_MOST_IDLE_BYTES = 2**26


@dataclass(slots=True)
class _LaneBuffer:
    id: str
    state: Any
    # From the oldest kept as lookback, each row's slot in the storage, its reward and its info.
    rows: list[tuple[int, float, dict[str, Any]]]
    kind: int = messages.ACT
    lookback: int = 0
    steps_cut: int = 0


class DirectActor(ModuleActor):
    fast_paths = FastPath.ACTING

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._buffers: dict[Hashable, _LaneBuffer] = {}
        self._storage = RolloutStorage()
        # The outputs that the module has given for every row so far.
        self._outputs: list[str] | None = None
        self._latest_id = uuid.uuid4().int >> 1
        self.takes_runs = self.initial_state is None
        fast = FastPath.ACTING in fast_paths(type(self)) & fast_paths(type(self.module))
        self.decides_early = fast and self.takes_runs
        plain = fast and NumpyPolicy.suits(self.module)
        self._numpy_policy = NumpyPolicy(self.module) if plain else None

    def observe(self, rows: Rows) -> None:
        buffers = [self._buffers.get(lane) or self._begin(lane) for lane in rows.lanes]
        if not rows.train:
            return
        slots = self._storage.claim(len(buffers))
        columns: dict[Hashable, np.ndarray] = dict(enumerate(rows.observations))
        if rows.mask is not None:
            columns[MASK] = rows.mask
        rows.prepared = _as_index(slots)
        self._storage.put(rows.prepared, columns)
        for buffer, row in zip(buffers, zip(slots, rows.rewards, rows.infos)):  # noqa: B905
            buffer.rows.append(row)
        if rows.kinds[0] != messages.ACT:
            for buffer, kind in zip(buffers, rows.kinds, strict=True):
                buffer.kind = kind

    def decide(self, rows: Rows, env_steps: int = 0) -> Columns:
        if self._numpy_policy is not None and len(rows.lanes) <= self._numpy_policy.most_rows:
            mask = rows.mask if rows.restricts() else None
            results = self._numpy_policy(rows.observations[0], mask, self.explores(rows))
            if results is None:
                raise self.diverged()
            actions = [results[Column.ACTIONS]]
        else:
            results = self._run_module(rows, env_steps)
            actions = self.checked(results[Column.ACTIONS], rows)
        rows.decided = results, actions
        return actions

    def anticipate(self, rows: Rows) -> None:
        count = len(rows.lanes)
        if self._numpy_policy and count <= self._numpy_policy.most_rows and self.explores(rows):
            self._numpy_policy.draw_ahead(count)

    def act(self, rows: Rows, env_steps: int) -> Columns:
        if rows.decided is None:
            self.decide(rows, env_steps)
        results, actions = rows.decided
        if rows.given is not None:
            actions = rows.given.actions
        if rows.train:
            self._record(rows, results)
        return actions

    def amend(self, lane: Hashable, actions: Columns) -> None:
        amended = {Column.ACTIONS: self.actions.layout.join(actions)}
        if Column.ACTION_LOGP in (self._outputs or ()):
            amended[Column.ACTION_LOGP] = np.array([NEVER], np.float32)
        self._storage.put(_as_index([self._buffers[lane].rows[-1][0]]), amended)

    def cut(self, lane: Hashable, truncate: bool) -> Chunk:
        buffer = self._buffers[lane]
        chunk = self._chunk(buffer, buffer.rows[buffer.lookback :])
        if buffer.lookback:
            chunk.lookback = self._chunk(buffer, buffer.rows[: buffer.lookback + 1])
        chunk.terminated = buffer.kind == messages.TERMINATED
        chunk.truncated = buffer.kind == messages.TRUNCATED or truncate
        buffer.steps_cut += len(chunk)
        buffer.lookback = min(self.lookback, len(buffer.rows) - 1)
        self._storage.release([slot for slot, _, _ in buffer.rows[: -buffer.lookback - 1]])
        del buffer.rows[: -buffer.lookback - 1]
        if truncate:
            buffer.id = self._new_id()
        return self.labelled(chunk, lane)

    def memory(self, lane: Hashable) -> dict[str, np.ndarray]:
        return (self._buffers[lane].state if lane in self._buffers else self.initial_state) or {}

    def forget(self, lane: Hashable) -> None:
        super().forget(lane)
        if (buffer := self._buffers.pop(lane, None)) is not None:
            self._storage.release([slot for slot, _, _ in buffer.rows])

    def _begin(self, lane: Hashable) -> _LaneBuffer:
        buffer = self._buffers[lane] = _LaneBuffer(self._new_id(), self.initial_state, [])
        return buffer

    def _chunk(self, buffer: _LaneBuffer, rows: list[tuple[int, float, dict[str, Any]]]) -> Chunk:
        slots, rewards, infos = zip(*rows, strict=True)
        observed, take = np.array(slots), self._storage.take
        acted = observed[:-1]
        observations = [take(observed, leaf) for leaf in range(len(self.observations.leaves))]
        outputs = {name: take(acted, name) for name in self._outputs or ()}
        if self.actions.takes_masks:
            masks = take(observed, MASK)
            outputs[MASK] = masks[:-1]
            if self.keeps_next_masks:
                outputs[NEXT_MASK] = masks[1:]
        return Chunk(
            self.name,
            buffer.id,
            buffer.steps_cut,
            self.observations.join(observations),
            outputs.pop(Column.ACTIONS),
            np.array(rewards[1:]),
            outputs,
            list(infos),
        )

    def _new_id(self) -> str:
        self._latest_id += 1
        return f"{self._latest_id:032x}"

    def _record(self, rows: Rows, results: dict[str, Any]) -> None:
        if self._numpy_policy is not None and Column.ACTION_LOGP not in results:
            results[Column.ACTION_LOGP] = log_probabilities(results)
        if rows.given is not None:
            results[Column.ACTIONS] = self.actions.layout.join(rows.given.actions)
            if Column.ACTION_LOGP in results:
                results[Column.ACTION_LOGP] = rows.given.log_probabilities
        results[WEIGHTS_SEQ_NO] = np.array([self.weights_version] * len(rows.lanes))
        if (names := list(results)) != self._outputs:
            self._outputs = [name for name in self._outputs or names if name in results]
        self._storage.put(rows.prepared, results)

    def _run_module(self, rows: Rows, env_steps: int) -> dict[str, Any]:
        recurrent = self.initial_state is not None
        columns = (
            [column[:, None] for column in rows.observations] if recurrent else rows.observations
        )
        batch = {Column.OBS: self.observations.join([_tensor(column) for column in columns])}
        buffers = [self._buffers[lane] for lane in rows.lanes] if recurrent else []
        if recurrent:
            states = [buffer.state for buffer in buffers]
            batch[Column.STATE_IN] = tree.map_structure(lambda *s: _tensor(np.stack(s)), *states)
        outputs = self.forward(batch, rows, env_steps)
        if Column.ACTIONS not in outputs:
            self._sample(outputs, rows)
        results = {
            name: _arrays(value, timed=recurrent and name != Column.STATE_OUT)
            for name, value in outputs.items()
        }
        for index, buffer in enumerate(buffers):
            buffer.state = tree.map_structure(lambda s, i=index: s[i], results[Column.STATE_OUT])
        return results

    def _sample(self, outputs: dict[str, Any], rows: Rows) -> None:
        logits = outputs[Column.ACTION_DIST_INPUTS]
        if self.explores(rows):
            distribution = self.module.get_exploration_action_dist_cls().from_logits(logits)
        else:
            distribution = self.module.get_inference_action_dist_cls().from_logits(logits)
            distribution = distribution.to_deterministic()
        actions = outputs[Column.ACTIONS] = distribution.sample()
        if rows.train and Column.ACTION_LOGP not in outputs:
            outputs[Column.ACTION_LOGP] = distribution.logp(actions)


class RolloutStorage:
    """A row has one slot in every column. A column is an array, or a nest of them.

    Rows come by batch and leave by lane, and either takes one numpy call for each column.
    """

    def __init__(self) -> None:
        self._columns: dict[Hashable, Any] = {}
        self._free: list[int] = []
        self._size = self._row_bytes = self._freed_bytes = 0

    def claim(self, count: int) -> list[int]:
        if count > len(self._free):
            size = max(2 * self._size, self._size + count)
            # The newest slots are claimed last, so memory that is never needed is never touched.
            used, self._free[:0] = self._used(), range(size - 1, self._size - 1, -1)
            self._size = size
            self._reallocate(used)
        self._freed_bytes = max(self._freed_bytes - count * self._row_bytes, 0)
        slots = self._free[-count:]
        del self._free[-count:]
        return slots

    def release(self, slots: list[int]) -> None:
        self._free += slots
        self._freed_bytes += len(slots) * self._row_bytes
        if self._freed_bytes > _MOST_IDLE_BYTES:
            # Otherwise a batch of large images would be held once more, in slots that are free.
            used = self._used()
            if 2 * len(used) * self._row_bytes < self._freed_bytes:
                self._reallocate(used)

    def put(self, slots: np.ndarray | slice, columns: Mapping[Any, Any]) -> None:
        for name, rows in columns.items():
            if (column := self._columns.get(name)) is None:
                column = self._columns[name] = tree.map_structure(self._room_for, rows)
                self._row_bytes += sum(leaf[:1].nbytes for leaf in tree.flatten(column))
            if isinstance(column, np.ndarray):
                column[slots] = rows
            else:
                for leaf, own in zip(tree.flatten(column), tree.flatten(rows), strict=True):
                    leaf[slots] = own

    def take(self, slots: np.ndarray, name: Hashable) -> Any:
        """Returns a copy."""
        if isinstance(column := self._columns[name], np.ndarray):
            return column.take(slots, 0)
        return tree.map_structure(lambda leaf: leaf.take(slots, 0), column)

    def _room_for(self, rows: np.ndarray) -> np.ndarray:
        return np.empty((self._size, *rows.shape[1:]), rows.dtype)

    def _used(self) -> list[int]:
        return sorted(set(range(self._size)).difference(self._free))

    def _reallocate(self, used: list[int]) -> None:
        """The pages of a new array take no memory until they are written."""

        def moved(old: np.ndarray) -> np.ndarray:
            new = self._room_for(old)
            for slot in used:  # All at once would go through a third copy.
                new[slot] = old[slot]
            return new

        self._columns = {name: tree.map_structure(moved, c) for name, c in self._columns.items()}
        self._freed_bytes = 0


def _as_index(slots: list[int]) -> np.ndarray | slice:
    """numpy writes to a slice several times sooner than to an array's places."""
    return slice(slots[0], slots[0] + 1) if len(slots) == 1 else np.array(slots)


def _tensor(array: np.ndarray) -> torch.Tensor:
    tensor = torch.from_numpy(array)
    return tensor.float() if array.dtype == np.float64 else tensor


def _arrays(value: Any, timed: bool) -> Any:
    if not isinstance(value, torch.Tensor):
        return tree.map_structure(lambda leaf: _arrays(torch.as_tensor(leaf), timed), value)
    return value.numpy()[:, 0] if timed else value.numpy()
