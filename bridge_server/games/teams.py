"""Which agents play together, and how an episode between their teams came out."""

import math
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from bridge_client.errors import listed
from bridge_client.wire.declaration import Declaration
from bridge_server.errors import SettingError
from bridge_server.hub.client import Lane
from bridge_server.plain_text import one_line
from bridge_server.policy.policy_map import exactness

WIN, DRAW, LOSS = 1, 0, -1
RESULTS = {WIN: "win", DRAW: "draw", LOSS: "loss"}
# Rewards come as float32, so equal returns that were summed in another order differ by this.
_ROUNDING = 1e-6
_LEAST_EPISODES = 10
_NAMES_SHOWN = 6


class Teams:
    """By default each role is a team, or with one role each agent.

    `chosen` maps patterns for a role, an agent or "role/agent" to teams, and must cover everybody.
    """

    def __init__(self, declaration: Declaration, chosen: Mapping[str, str]) -> None:
        self._by_role = len(declaration.roles) > 1
        self._chosen = {key: chosen[key] for key in sorted(chosen, key=exactness, reverse=True)}

    def team_of(self, lane: Lane) -> str:
        agent = str(lane.agent)
        if not self._chosen:
            return lane.role if self._by_role else agent
        for names in ((agent, f"{lane.role}/{agent}"), (lane.role,)):
            for key, team in self._chosen.items():
                if any(name == key or fnmatchcase(name, key) for name in names):
                    return team
        raise SettingError(
            "team_of",
            f'none of {list(self._chosen)} matches the agent "{one_line(agent, 40)}" or its role '
            f'"{lane.role}". Give every agent a team.',
        )


class Lineup:
    """The teams of one episode, as the one in `seat` sees them.

    A team's seat is its place in `names`, or else the first that is free when it appears.
    """

    def __init__(self, teams: Teams, seat: int, names: Sequence[str] = ()) -> None:
        self.seat = seat
        self.seats: dict[str, int] = {}
        self._teams, self._names = teams, names
        self._lanes: dict[Lane, int] = {}

    def is_own(self, lane: Lane) -> bool:
        """Enters a lane, and tells whether it is on the seat's team."""
        if lane not in self._lanes:
            team = self._teams.team_of(lane)
            if team not in self.seats:
                self.seats[team] = self._free_seat(team)
            self._lanes[lane] = self.seats[team]
        return self._lanes[lane] == self.seat

    @property
    def is_contested(self) -> bool:
        """Whether the seat's team has played, and another too."""
        return len(self.seats) > 1 and self.seat in self.seats.values()

    def own_return(self) -> float:
        return sum(lane.total_reward for lane in self._members(self.seat))

    def mean_returns(self) -> dict[str, float]:
        """For each agent of a team, so that a cost of time does not favour the smaller team."""
        means = {}
        for team, seat in self.seats.items():
            lanes = self._members(seat)
            agents = {lane.agent for lane in lanes}
            means[team] = sum(lane.total_reward for lane in lanes) / len(agents)
        return means

    def results(self) -> list[int]:
        """Against each other team. The least of them is the result of the game."""
        means = {self.seats[team]: mean for team, mean in self.mean_returns().items()}
        own = means.pop(self.seat)
        return [compare(own, other) for other in means.values()]

    def describe(self) -> str:
        each = []
        for team, seat in self.seats.items():
            agents = sorted({one_line(str(lane.agent), 40) for lane in self._members(seat)})
            name = one_line(team, 40)
            each.append(name if agents == [name] else f"{name} ({listed(agents, _NAMES_SHOWN)})")
        return listed(sorted(each), _NAMES_SHOWN)

    def _members(self, seat: int) -> list[Lane]:
        return [lane for lane, own in self._lanes.items() if own == seat]

    def _free_seat(self, team: str) -> int:
        taken = set(self.seats.values())
        if team in self._names and (seat := self._names.index(team)) not in taken:
            return seat
        return min(set(range(len(taken) + 1)) - taken)


def is_zero_sum(totals: Sequence[float], agent_returns: Iterable[Iterable[float]]) -> bool:
    """Whether agents have won and lost in these episodes, and each came to 0 in all."""
    stake = max((abs(each) for own in agent_returns for each in own), default=0)
    return len(totals) >= _LEAST_EPISODES and max(map(abs, totals)) < _ROUNDING * stake


def compare(own: float, other: float) -> int:
    if math.isclose(own, other, rel_tol=_ROUNDING, abs_tol=_ROUNDING**2):
        return DRAW
    return WIN if own > other else LOSS
