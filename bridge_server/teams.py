"""Records each episode's agents as one team, a row of the replay buffer for each step.

Each policy has seats, as many as it has ever had agents in one episode. An agent keeps its seat
while it lives. The columns are, with a seat axis, `POLICY/observation/LEAF`, `POLICY/mask`,
`POLICY/present`, `POLICY/fresh` (its first step), `POLICY/memory/NAME` and `POLICY/action`; and for
the team `state/LEAF`, `reward` and `terminated`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from bridge_client.errors import InvalidData
from bridge_client.wire import messages
from bridge_client.wire.layout import Columns
from bridge_server.acting import Policy, Rows
from bridge_server.lanes import Arrival, Episode, Lane
from bridge_server.observations import ObservationMap
from bridge_server.replay import ReplayBuffer


@dataclass
class _Team:
    seats: dict[Lane, tuple[str, int]] = field(default_factory=dict)
    # The row of the step that is under way, with its actions and the reward so far.
    serial: int | None = None
    actions: dict[tuple[str, int], int] = field(default_factory=dict)
    reward: float = 0.0
    state: Columns | None = None
    # The last rows of those that have left since then.
    leavers: list[tuple[Rows, int]] = field(default_factory=list)


def require_states(arrival: Arrival) -> None:
    """Refuses a step of training that comes without the global state."""
    for block in arrival.blocks:
        for lane, kind in zip(block.lanes, block.kinds, strict=True):
            if kind == messages.ACT and lane.episode.train and lane.episode not in arrival.states:
                raise InvalidData(
                    "state: missing, and the team trains on it. Pass state= with each act(), or "
                    "declare no state_space."
                )


class TeamRecorder:
    def __init__(
        self, buffer: ReplayBuffer, policies: Mapping[str, Policy], states: ObservationMap | None
    ) -> None:
        self._buffer = buffer
        self._policies = policies
        self._states = states
        self._teams: dict[Episode, _Team] = {}
        self._widths = dict.fromkeys(policies, 1)

    def observe(self, arrivals: Sequence[Arrival], rows: Sequence[Rows]) -> None:
        members: dict[Episode, list[tuple[Rows, int]]] = {}
        for group in rows:
            for index, lane in enumerate(group.lanes):
                members.setdefault(lane.episode, []).append((group, index))
        ended = {episode for arrival in arrivals for episode in arrival.ended}
        states = {e: state for arrival in arrivals for e, state in arrival.states.items()}
        # An end may come in a later message than the last agent's leaving.
        members |= {episode: [] for episode in ended & self._teams.keys() - members.keys()}
        for episode, reports in members.items():
            team = self._teams.setdefault(episode, _Team())
            if self._states is not None and episode in states:
                columns = [np.asarray(value)[None] for value in states[episode]]
                team.state = self._states([episode], columns, learn=True)
            self._advance(team, reports, episode in ended and episode.whole)
        for episode in ended:
            self._teams.pop(episode, None)

    def acted(self, rows: Rows, actions: Columns) -> None:
        for lane, action in zip(rows.lanes, actions[0].tolist(), strict=True):
            team = self._teams[lane.episode]
            team.actions[team.seats[lane]] = action

    def _advance(self, team: _Team, reports: list[tuple[Rows, int]], ended: bool) -> None:
        team.reward += sum(rows.rewards[index] for rows, index in reports)
        present = []
        for rows, index in reports:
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
            team.seats.pop(lane, None)
        if not present and team.serial is None:
            return
        serial = int(self._buffer.append(self._row(team, present))[0])
        if team.serial is not None:
            step = {"reward": np.array([team.reward], np.float32)}
            step["terminated"] = np.array([not present])
            for name, width in self._widths.items():
                actions = [team.actions.get((name, seat), 0) for seat in range(width)]
                step[f"{name}/action"] = np.array([actions])
            self._buffer.link(np.array([team.serial, serial]), step)
        team.serial, team.actions, team.reward = serial, {}, 0.0

    def _row(self, team: _Team, present: list[tuple[Rows, int]]) -> dict[str, np.ndarray]:
        fresh = self._seat_newcomers(team, present)
        row = {}
        for name, policy in self._policies.items():
            shape = (1, self._widths[name])
            for number, leaf in enumerate(policy.observations.layout.leaves):
                row[f"{name}/observation/{number}"] = np.zeros((*shape, *leaf.shape), leaf.dtype)
            # Its action comes with the link, and until then the column must be as wide.
            row[f"{name}/action"] = np.zeros(shape, np.int64)
            row[f"{name}/mask"] = policy.actions.logit_mask(None, shape[1])[None]
            row[f"{name}/present"], row[f"{name}/fresh"] = np.zeros((2, *shape), bool)
            for key, value in policy.actor.memory(None).items():
                row[f"{name}/memory/{key}"] = np.zeros((*shape, *value.shape), value.dtype)
        for rows, index in present:
            lane = rows.lanes[index]
            name, seat = team.seats[lane]
            assert rows.mask is not None
            values = {f"observation/{n}": leaf[index] for n, leaf in enumerate(rows.observations)}
            values |= {"mask": rows.mask[index], "present": True, "fresh": lane in fresh}
            values |= {f"memory/{k}": v for k, v in self._policies[name].actor.memory(lane).items()}
            for key, value in values.items():
                row[f"{name}/{key}"][0, seat] = value
        row |= {f"state/{number}": column for number, column in enumerate(team.state or ())}
        return row

    def _seat_newcomers(self, team: _Team, present: list[tuple[Rows, int]]) -> set[Lane]:
        arriving = {rows.lanes[index]: rows.policy for rows, index in present}
        fresh = arriving.keys() - team.seats.keys()
        # By name, so that the same agents get the same seats whatever order a client sends.
        for lane in sorted(fresh, key=lambda lane: str(lane.agent)):
            name, taken = arriving[lane], set(team.seats.values())
            seat = next(seat for seat in range(len(taken) + 1) if (name, seat) not in taken)
            team.seats[lane] = name, seat
            self._widths[name] = max(self._widths[name], seat + 1)
        return fresh
