"""The fast actor: arrays go straight to the module, and episodes are built only when cut.

It gives the same chunks as RLlib's default connectors do.
"""

import uuid
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.core.columns import Columns as Column
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.env.utils.infinite_lookback_buffer import InfiniteLookbackBuffer
from ray.rllib.utils.metrics import WEIGHTS_SEQ_NO

from bridge_client.wire import messages
from bridge_client.wire.layout import Columns
from bridge_server.acting import Rows
from bridge_server.actions import MASK, NEVER, NEXT_MASK
from bridge_server.rllib.actor import ModuleActor
from bridge_server.rllib.reflex import Reflex

# The arrays of one call, and a lane's row in them. Nothing is copied until the cut.
_Place = tuple[Any, int]


@dataclass
class _Trail:
    state: Any
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    # From the oldest step kept as lookback: what was seen, and what was done about it.
    seen: list[tuple[Rows, int]] = field(default_factory=list)
    done: list[_Place] = field(default_factory=list)
    lookback: int = 0
    steps_cut: int = 0


class DirectActor(ModuleActor):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._trails: dict[Hashable, _Trail] = {}
        plain = type(self) is DirectActor and Reflex.suits(self.module)
        self._reflex = Reflex(self.module) if plain else None
        self.takes_runs = self.initial_state is None

    def observe(self, rows: Rows) -> None:
        for index, lane in enumerate(rows.lanes):
            if (trail := self._trails.get(lane)) is None:
                trail = self._trails[lane] = _Trail(self.initial_state)
            if rows.train:
                trail.seen.append((rows, index))

    def act(self, rows: Rows, env_steps: int) -> Columns:
        if self._reflex is not None and len(rows.lanes) <= self._reflex.most_rows:
            mask = rows.mask if rows.restricts() else None
            if (results := self._reflex(rows.observations[0], mask, self.explores(rows))) is None:
                raise self._diverged()
            actions = [results[Column.ACTIONS]]
        else:
            results = self._run_module(rows, env_steps)
            actions = self.checked(results[Column.ACTIONS], rows)
        if rows.given is not None:
            actions = rows.given.actions
            results[Column.ACTIONS] = self.actions.layout.join(actions)
            if Column.ACTION_LOGP in results:
                results[Column.ACTION_LOGP] = rows.given.log_probabilities
        if rows.train:
            results[WEIGHTS_SEQ_NO] = np.array([self.weights_version] * len(rows.lanes))
            for index, lane in enumerate(rows.lanes):
                self._trails[lane].done.append((results, index))
        return actions

    def amend(self, lane: Hashable, actions: Columns) -> None:
        done = self._trails[lane].done
        results, index = done[-1]
        own = tree.map_structure(lambda column: column[[index]], results)
        own[Column.ACTIONS] = self.actions.layout.join(actions)
        if Column.ACTION_LOGP in own:
            own[Column.ACTION_LOGP][0] = NEVER
        done[-1] = own, 0

    def cut(self, lane: Hashable, truncate: bool) -> SingleAgentEpisode:
        trail = self._trails[lane]
        seen, count = trail.seen, len(trail.seen) - 1
        done = trail.done[:count]
        leaves = range(len(self.observations.leaves))
        observations = [
            np.array([rows.observations[leaf][i] for rows, i in seen]) for leaf in leaves
        ]
        outputs = {name: _stack([(at[name], i) for at, i in done]) for name in done[0][0]}
        if seen[0][0].mask is not None:
            masks = _stack([(rows.mask, i) for rows, i in seen])
            outputs[MASK] = masks[:-1]
            if self.keeps_next_masks:
                outputs[NEXT_MASK] = masks[1:]

        def buffer(data: Any) -> InfiniteLookbackBuffer:
            made = InfiniteLookbackBuffer(data)
            made.lookback = trail.lookback  # Its constructor takes a Dict's keys for its length.
            return made

        kind = seen[-1][0].kinds[seen[-1][1]]
        chunk = SingleAgentEpisode(
            trail.id,
            observations=buffer(self.observations.join(observations)),
            observation_space=self.observations.space,
            infos=buffer([rows.infos[i] for rows, i in seen]),
            actions=buffer(outputs.pop(Column.ACTIONS)),
            action_space=self.actions.layout.space,
            rewards=buffer(np.array([rows.rewards[i] for rows, i in seen[1:]])),
            terminated=kind == messages.TERMINATED,
            truncated=kind == messages.TRUNCATED or truncate,
            extra_model_outputs={name: buffer(column) for name, column in outputs.items()},
            t_started=trail.steps_cut,
        )
        trail.steps_cut += count - trail.lookback
        trail.lookback = min(self.lookback, count)
        del trail.seen[: count - trail.lookback], trail.done[: count - trail.lookback]
        if truncate:
            trail.id = uuid.uuid4().hex
        return self.labelled(chunk, lane)

    def memory(self, lane: Hashable) -> dict[str, np.ndarray]:
        return (self._trails[lane].state if lane in self._trails else self.initial_state) or {}

    def forget(self, lane: Hashable) -> None:
        self._trails.pop(lane, None)

    def _run_module(self, rows: Rows, env_steps: int) -> dict[str, Any]:
        recurrent = self.initial_state is not None
        columns = (
            [column[:, None] for column in rows.observations] if recurrent else rows.observations
        )
        batch = {Column.OBS: self.observations.join([_tensor(column) for column in columns])}
        trails = [self._trails[lane] for lane in rows.lanes] if recurrent else []
        if recurrent:
            states = [trail.state for trail in trails]
            batch[Column.STATE_IN] = tree.map_structure(lambda *s: _tensor(np.stack(s)), *states)
        outputs = self.forward(batch, rows, env_steps)
        if Column.ACTIONS not in outputs:
            self._sample(outputs, rows)
        results = {
            name: _arrays(value, timed=recurrent and name != Column.STATE_OUT)
            for name, value in outputs.items()
        }
        for index, trail in enumerate(trails):
            trail.state = tree.map_structure(lambda s, i=index: s[i], results[Column.STATE_OUT])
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


def _tensor(array: np.ndarray) -> torch.Tensor:
    tensor = torch.from_numpy(array)
    return tensor.float() if array.dtype == np.float64 else tensor


def _arrays(value: Any, timed: bool) -> Any:
    if not isinstance(value, torch.Tensor):
        return tree.map_structure(lambda leaf: _arrays(torch.as_tensor(leaf), timed), value)
    return value.numpy()[:, 0] if timed else value.numpy()


def _stack(places: list[_Place]) -> Any:
    if isinstance(places[0][0], np.ndarray):
        return np.array([array[index] for array, index in places])
    return tree.map_structure(
        lambda *arrays: _stack([(array, at[1]) for array, at in zip(arrays, places, strict=True)]),
        *(nested for nested, _ in places),
    )
