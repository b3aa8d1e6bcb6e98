"""Plays copies of an environment with one agent."""

import bisect
import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gymnasium import spaces

from bridge_client.adapters.driver import Copies
from bridge_client.adapters.environments.old_gym import reset_result, step_result
from bridge_client.adapters.environments.spaces import RoleMap, SpaceMap
from bridge_client.adapters.environments.wrappers import mask_method, state_owner
from bridge_client.batch import Batch, Ending
from bridge_client.steps.infos import find_mask, find_stats, json_part
from bridge_client.steps.records import Lane, Record
from bridge_client.steps.rows import PendingRows, Row
from bridge_client.wire import messages

# A copy's number, lane, observation, reward and info.
Observed = tuple[int, Lane, Any, Any, Any]


class SingleAgentRows:
    """Makes columns of what environments give, with no object for a single step."""

    def __init__(self, role_map: RoleMap) -> None:
        self._observations, self._actions = role_map.observations, role_map.actions
        self._plain = role_map.plain and not isinstance(role_map.role[0], spaces.Dict)

    def pack(
        self, batch: Batch, rows: Sequence[Observed], masks: Any, states: Any = None
    ) -> PendingRows:
        """`masks` is None, or has what `action_masks` gave for each row. Likewise `states`."""
        if not rows:
            return PendingRows()
        _, lanes, observations, rewards, infos = zip(*rows)  # noqa: B905
        pack = batch.packer.pack_single_agent
        if self._plain and masks is None and not any(infos):
            return pack(lanes, observations, rewards, None, None, states)
        masks = list(map(self.mask, masks or [None] * len(rows), observations, infos))
        declared = list(map(self._observations.declared, observations))
        return pack(lanes, declared, rewards, masks, list(map(json_part, infos)), states)

    def ending(self, observed: Observed, terminated: bool, mask: Any, state: Any = None) -> Ending:
        _, lane, observation, reward, info = observed
        kind = messages.TERMINATED if terminated else messages.TRUNCATED
        mask = None if terminated else self.mask(mask, observation, info)
        seen = self._observations.declared(observation)
        row = Row(lane, kind, seen, reward, mask, json_part(info), state=state)
        return row, find_stats(info) if info else None

    def mask(self, given: Any, observation: Any, info: Any) -> Any:
        return self._actions.declared(find_mask(observation, info) if given is None else given)


class GymCopies(Copies):
    def __init__(self, envs: Sequence[Any]) -> None:
        self.count, self._envs = len(envs), envs
        role_map = RoleMap(envs[0].observation_space, envs[0].action_space)
        self.declaration = role_map.role._asdict()
        self._state_owners = list(map(state_owner, envs))
        own_space = getattr(self._state_owners[0], "state_space", None)
        self._states = SpaceMap(own_space, "state", leave_out=True)
        self.declaration["state_space"] = self._states.space
        self._role_maps = [copy.copy(role_map) for _ in envs]
        self._own_action = None if role_map.actions.plain else role_map.actions.own
        self._maker = SingleAgentRows(role_map)
        # By copy, from its first reset on, which may be what sets the attribute.
        self._mask_methods: dict[int, Callable[[], Any] | None] = {}
        self._has_masks = False
        self._rows: list[Observed] = []  # In the order of the copies.

    def reset(self, batch: Batch, records: Sequence[Record]) -> None:
        for record in records:
            env = self._envs[record.copy]
            result = env.reset(seed=record.seed, options=record.options or None)
            observation, info = reset_result(result, space := env.observation_space)
            self._role_maps[record.copy].check(space, env.action_space)
            bisect.insort(self._rows, (record.copy, record.lanes[None], observation, 0.0, info))
            if record.copy not in self._mask_methods:
                self._mask_methods[record.copy] = method = mask_method(env)
                self._has_masks |= method is not None

    def observe(self, batch: Batch) -> PendingRows:
        masks = [self._mask(row[0]) for row in self._rows] if self._has_masks else None
        states = None if self._states.space is None else [self._state(row[0]) for row in self._rows]
        return self._maker.pack(batch, self._rows, masks, states)

    def act(self, batch: Batch, records: Iterable[Record]) -> None:
        envs, own_action, endings = self._envs, self._own_action, []
        rows = self._rows = []
        try:
            for record in records:
                index, lane = record.copy, record.lanes[None]
                result = envs[index].step(own_action(lane.action) if own_action else lane.action)
                if type(result) is not tuple or len(result) != 5:
                    result = step_result(result)
                observation, reward, terminated, truncated, info = result
                row = index, lane, observation, reward, info
                if terminated or truncated:
                    mask = None if terminated else self._mask(index)
                    state = None if self._states.space is None else self._state(index)
                    endings.append(self._maker.ending(row, bool(terminated), mask, state))
                else:
                    rows.append(row)
        finally:  # What has ended still counts, if a later environment fails.
            if endings:
                batch.end(endings)

    def _state(self, index: int) -> Any:
        return self._states.declared(self._state_owners[index].state())

    def _mask(self, index: int) -> Any:
        method = self._mask_methods[index]
        return None if method is None else method()
