"""Records each episode's agents as one team, a row of the replay buffer for each step.

Each policy has slots, as many as it has ever had agents in one episode. An agent keeps its slot
as long as its lane is open. The columns are, with a slot axis, `POLICY/observation/LEAF`,
`POLICY/mask`, `POLICY/present`, `POLICY/fresh` (its first step), `POLICY/memory/NAME`,
`POLICY/action`, `POLICY/reward` and `POLICY/terminated`; and for the team `state/LEAF`, `reward`
and `terminated`.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bridge_client.wire import messages
from bridge_client.wire.layout import Columns
from bridge_server.policy.observations import ObservationMap
from bridge_server.rllib.learning.replay import ReplayBuffer
from bridge_server.sampling.actor import Policy, Rows


@dataclass
class _Team:
    # By lane.
    slots: dict[Hashable, tuple[str, int]] = field(default_factory=dict)
    # The row of the step that is under way, with what has happened in it so far: to each
    # policy's slot, by column, and to the team.
    serial: int | None = None
    events: dict[tuple[str, int, str], Any] = field(default_factory=dict)
    reward: float = 0.0
    state: Columns | None = None
    # The last rows of those that have left since then.
    leavers: list[tuple[Rows, int]] = field(default_factory=list)
    # How many of its next steps are not to be learned from.
    rejected: int = 0


class TeamRecorder:
    def __init__(
        self, buffer: ReplayBuffer, policies: Mapping[str, Policy], states: ObservationMap | None
    ) -> None:
        self._buffer = buffer
        self._policies = policies
        self._states = states
        # By episode.
        self._teams: dict[Hashable, _Team] = {}
        self._widths = dict.fromkeys(policies, 1)

    def observe(
        self, rows: Sequence[Rows], ended: Mapping[Any, bool], states: Mapping[Any, Columns]
    ) -> None:
        members: dict[Hashable, list[tuple[Rows, int]]] = {}
        for group in rows:
            for index, lane in enumerate(group.lanes):
                members.setdefault(lane.episode, []).append((group, index))
        # An end may come in a later message than the last agent's leaving.
        members |= {episode: [] for episode in ended.keys() & self._teams.keys() - members.keys()}
        for episode, reports in members.items():
            team = self._teams.setdefault(episode, _Team())
            if self._states is not None and episode in states:
                columns = [np.asarray(value)[None] for value in states[episode]]
                team.state = self._states([episode], columns, learn=True)
            self._advance(team, reports, ended.get(episode, False))
        for episode in ended:
            self._teams.pop(episode, None)

    def acted(self, rows: Rows, actions: Columns) -> None:
        for lane, action in zip(rows.lanes, actions[0].tolist(), strict=True):
            team = self._teams[lane.episode]
            team.events[(*team.slots[lane], "action")] = action

    def reject(self, episodes: Iterable[Any]) -> None:
        for episode in episodes:
            self._teams.setdefault(episode, _Team()).rejected = 2

    def _advance(self, team: _Team, reports: list[tuple[Rows, int]], ended: bool) -> None:
        team.reward += sum(rows.rewards[index] for rows, index in reports)
        present = []
        for rows, index in reports:
            if (slot := team.slots.get(rows.lanes[index])) is not None:
                earned = team.events.get((*slot, "reward"), 0.0)
                team.events[(*slot, "reward")] = earned + rows.rewards[index]
                team.events[(*slot, "terminated")] = rows.kinds[index] == messages.TERMINATED
            if rows.kinds[index] == messages.ACT:
                present.append((rows, index))
            else:
                team.leavers.append((rows, index))
        if not present and not ended:
            return
        # At the end, those that were cut short are present for the estimate of what would follow.
        leavers, team.leavers = team.leavers, []
        present = present or [(r, i) for r, i in leavers if r.kinds[i] == messages.TRUNCATED]
        staying = {rows.lanes[index] for rows, index in present}
        for lane in {rows.lanes[index] for rows, index in leavers} - staying:
            team.slots.pop(lane, None)
        if not present and team.serial is None:
            return
        serial = int(self._buffer.append(self._row(team, present))[0])
        if team.rejected:
            team.rejected -= 1
        elif team.serial is not None:
            step = self._blank_step()
            step["reward"] = np.array([team.reward], np.float32)
            step["terminated"] = np.array([not present])
            for (name, number, column), value in team.events.items():
                step[f"{name}/{column}"][0, number] = value
            self._buffer.link(np.array([team.serial, serial]), step)
        team.serial, team.events, team.reward = serial, {}, 0.0

    def _blank_step(self) -> dict[str, np.ndarray]:
        step = {}
        for name, policy in self._policies.items():
            shape, (action,) = (1, self._widths[name]), policy.actions.layout.leaves
            step[f"{name}/action"] = np.zeros((*shape, *action.shape), action.dtype)
            step[f"{name}/reward"] = np.zeros(shape, np.float32)
            step[f"{name}/terminated"] = np.zeros(shape, bool)
        return step

    def _row(self, team: _Team, present: list[tuple[Rows, int]]) -> dict[str, np.ndarray]:
        fresh = self._assign_slots(team, present)
        # What happens next comes with the link, and until then its columns must be as wide.
        row = self._blank_step()
        for name, policy in self._policies.items():
            shape = (1, self._widths[name])
            for number, leaf in enumerate(policy.observations.layout.leaves):
                row[f"{name}/observation/{number}"] = np.zeros((*shape, *leaf.shape), leaf.dtype)
            row[f"{name}/mask"] = policy.actions.logit_mask(None, shape[1])[None]
            row[f"{name}/present"], row[f"{name}/fresh"] = np.zeros((2, *shape), bool)
            for key, value in policy.actor.memory(None).items():
                row[f"{name}/memory/{key}"] = np.zeros((*shape, *value.shape), value.dtype)
        for rows, index in present:
            lane = rows.lanes[index]
            name, slot = team.slots[lane]
            values = {f"observation/{n}": leaf[index] for n, leaf in enumerate(rows.observations)}
            values |= {"present": True, "fresh": lane in fresh}
            if rows.mask is not None:
                values["mask"] = rows.mask[index]
            values |= {f"memory/{k}": v for k, v in self._policies[name].actor.memory(lane).items()}
            for key, value in values.items():
                row[f"{name}/{key}"][0, slot] = value
        row |= {f"state/{number}": column for number, column in enumerate(team.state or ())}
        return row

    def _assign_slots(self, team: _Team, present: list[tuple[Rows, int]]) -> set[Hashable]:
        arriving = {rows.lanes[index]: rows.policy for rows, index in present}
        fresh = arriving.keys() - team.slots.keys()
        # By name, so that the same agents get the same slots whatever order a client sends.
        for lane in sorted(fresh, key=lambda lane: str(lane.agent)):
            name, taken = arriving[lane], set(team.slots.values())
            slot = next(slot for slot in range(len(taken) + 1) if (name, slot) not in taken)
            team.slots[lane] = name, slot
            self._widths[name] = max(self._widths[name], slot + 1)
        return fresh
