"""A simulator with several agents as a PettingZoo parallel environment."""

import copy
import reprlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import gymnasium
from pettingzoo import ParallelEnv

from bridge_client.errors import InvalidData, suggest
from bridge_client.wire.declaration import Role
from bridge_client.wire.layout import Columns, Layout
from bridge_server.envs.config import read_config
from bridge_server.envs.lease import Lease
from bridge_server.envs.slot import Reset, Row
from bridge_server.envs.values import LOST, fresh_value

Agent = str | int
Results = tuple[dict, dict, dict, dict, dict]


class BridgeParallelEnv(ParallelEnv):
    """A simulator with several agents. It takes the config of `BridgeEnv`.

    An action is due from each living agent that has just been given an observation. In a
    turn-based simulator the others get none, and their actions are ignored.
    """

    def __init__(self, config: Mapping[str, Any] | None = None, **keywords: Any) -> None:
        self.metadata = {"name": "bridge", "render_modes": []}
        self.render_mode = None
        self.agents: list[Agent] = []
        self._lease = Lease(read_config(config, keywords), multi_agent=True)
        (self._slot,) = self._lease.slots
        self._roles: dict[Agent, str] = {}
        self._spaces: dict[tuple[Agent, str], Role] = {}
        # The latest row of each living agent, and those of them that need an action.
        self._latest: dict[Agent, Row] = {}
        self._due: dict[Agent, Row] = {}
        self.address = self._lease.address

    @property
    def possible_agents(self) -> list[Agent]:
        """Every agent seen so far. Simulators declare only roles, so at first this resets."""
        if not self._roles:
            self.reset()
        return list(self._roles)

    def observation_space(self, agent: Agent) -> gymnasium.Space:
        return self._spaces_of(agent).observation_space

    def action_space(self, agent: Agent) -> gymnasium.Space:
        return self._spaces_of(agent).action_space

    @property
    def observation_spaces(self) -> dict[Agent, gymnasium.Space]:
        return {agent: self.observation_space(agent) for agent in self.possible_agents}

    @property
    def action_spaces(self) -> dict[Agent, gymnasium.Space]:
        return {agent: self.action_space(agent) for agent in self.possible_agents}

    @cached_property
    def state_space(self) -> gymnasium.Space:
        if self._lease.declaration.state_space is None:
            raise AttributeError("The simulator declared no state_space.")
        return copy.deepcopy(self._lease.declaration.state_space)

    def state(self) -> Any:
        """The latest global state that the simulator has sent in this episode."""
        if not hasattr(self, "state_space"):
            raise NotImplementedError("The simulator declared no state_space.")
        if self._slot.state is None:
            raise InvalidData("There is no state yet. Call reset(); the simulator must send one.")
        return fresh_value(self._states, self._slot.state)

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        reset = Reset.checked(seed, options)
        with self._lease.router() as router:
            self.agents, self._latest, self._due = [], {}, {}
            router.begin(self._slot, reset)
            router.wait([self._slot], self._lease.timeout_s)
            observations, *_, infos = self._read([])
        return observations, infos

    def step(self, actions: Mapping[Agent, Any]) -> Results:
        with self._lease.router() as router:
            if not self.agents:
                if actions or not self._roles:
                    raise gymnasium.error.ResetNeeded("No episode is under way. Call reset().")
                return {}, {}, {}, {}, {}
            for row, columns in self._pack(actions):
                router.answer([row.lane], columns)
            living, self.agents = self.agents, []
            router.wait([self._slot], self._lease.timeout_s)
            return self._read(living)

    def render(self) -> None:
        """Does nothing: the simulator draws its own pictures."""

    def close(self) -> None:
        """Frees the simulator. The last environment on a port ends the run for its clients."""
        self._lease.close()

    @cached_property
    def _states(self) -> Layout:
        return Layout(self.state_space, "state")

    def _spaces_of(self, agent: Agent) -> Role:
        key = (agent, self._role_of(agent))
        if key not in self._spaces:
            self._spaces[key] = copy.deepcopy(self._lease.declaration.roles[key[1]])
        return self._spaces[key]

    def _role_of(self, agent: Agent) -> str:
        roles = list(self._lease.declaration.roles)
        if len(roles) == 1:
            return roles[0]
        if agent in self._roles or agent in self.possible_agents:
            return self._roles[agent]
        if named := [role for role in roles if str(agent).startswith(role)]:
            return max(named, key=len)
        raise InvalidData(
            f"agent {agent!r} has not appeared yet, and is named after none of the roles "
            f"{roles}.{suggest(agent, self._roles)}"
        )

    def _pack(self, actions: Mapping[Agent, Any]) -> list[tuple[Row, Columns]]:
        if not isinstance(actions, Mapping):
            raise InvalidData(
                f"actions: expected a mapping such as {{{self.agents[0]!r}: action}}, "
                f"got {reprlib.repr(actions)}."
            )
        if strangers := actions.keys() - self.agents:
            agent = strangers.pop()
            raise InvalidData(
                f"actions: agent {agent!r} is not among {reprlib.repr(self.agents)}."
                f"{suggest(agent, self._due.keys() - actions.keys())}"
            )
        packed = []
        for agent, row in self._due.items():
            if agent not in actions:
                raise InvalidData(f"actions: agent {agent!r} is missing.")
            try:
                packed.append((row, self._lease.translators[row.lane.role].action(actions[agent])))
            except InvalidData as error:
                raise InvalidData(f"agent {agent!r}: {error}") from None
        return packed

    def _read(self, living: list[Agent]) -> Results:
        """Returns what has come. `living` holds the agents from before the step."""
        slot, translators = self._slot, self._lease.translators
        rows = self._take_rows(living)
        lanes = slot.episode.lanes.values() if slot.episode else ()
        joined: list[tuple[Any, str]] = [(lane.agent, lane.role) for lane in lanes]
        joined += [(agent, row.lane.role) for agent, row in rows.items()]
        self._roles.update(joined)
        agents = list(dict.fromkeys([*living, *(agent for agent, _ in joined)]))
        observations = {}
        infos: dict[Agent, dict[str, Any]] = {agent: {} for agent in agents}
        rewards = dict.fromkeys(agents, 0.0)
        terminations, truncations = dict.fromkeys(agents, False), dict.fromkeys(agents, False)
        for agent, row in rows.items():
            translator = translators[row.lane.role]
            observations[agent], infos[agent] = translator.observation(row), translator.info(row)
            rewards[agent], terminations[agent] = row.reward, row.terminated
            truncations[agent] = not (row.asks or row.terminated)
        self._latest.update(rows)
        self.agents = [agent for agent in agents if agent not in rows or rows[agent].asks]
        if slot.ended:
            for agent in self.agents:
                truncations[agent] = infos[agent][LOST] = True
                if latest := self._latest.get(agent):
                    observations[agent] = translators[latest.lane.role].observation(latest)
            self.agents = []
        self._latest = {a: self._latest[a] for a in self.agents if a in self._latest}
        self._due = {agent: rows[agent] for agent in self.agents if agent in rows}
        return observations, rewards, terminations, truncations, infos

    def _take_rows(self, living: list[Agent]) -> dict[Any, Row]:
        rows: dict[Any, Row] = {}
        for row in self._slot.take():
            agent = row.lane.agent
            if agent in rows and row.asks:
                # It left and returned at once. One step cannot say both, so the next one does.
                self._slot.rows.append(row)
            elif agent not in rows and (row.asks or agent in living):
                rows[agent] = row
        return rows
