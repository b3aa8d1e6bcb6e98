"""Follows who is in an episode, and turns what they observe into requests."""

import numbers
import statistics
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from bridge_client.adapters.environments.multi_agent.interfaces import AgentsEnv
from bridge_client.adapters.environments.multi_agent.roles import AgentRoles
from bridge_client.adapters.environments.notices import notify
from bridge_client.adapters.environments.spaces import RoleMap
from bridge_client.batch import Batch
from bridge_client.steps.infos import find_stats, json_part
from bridge_client.steps.records import Record
from bridge_client.steps.rows import Request
from bridge_client.wire.values import finite_number


class LastRow(NamedTuple):
    """The last that an agent observed and earned."""

    observation: Any
    reward: Any
    terminated: bool
    info: Mapping[str, Any]


class AgentTracker:
    """Last rows are held back, because the latest belong to the episode's end."""

    def __init__(
        self, roles: AgentRoles, agents_env: AgentsEnv, batch: Batch, record: Record
    ) -> None:
        self.agents_env, self.env = agents_env, agents_env.env
        self._roles = roles
        self._record, self._episode = record, batch.episode(record)
        #: The agents that are present, with the latest observation of each.
        self.present: dict[Any, Any] = {}
        self._role_maps: dict[Any, RoleMap] = {}
        self._last_rows: dict[Any, LastRow] = {}
        self._unannounced: list[Any] = []
        self._asked: Iterable[Any] = ()

    def reset(self) -> tuple[Any, Any]:
        return self.agents_env.reset(self._episode.seed, self._episode.options or None)

    def has_left(self, agent: Any) -> bool:
        return agent in self._role_maps and agent not in self.present

    def join(self, agents: Iterable[Any]) -> None:
        for agent in agents:
            if agent not in self.present:
                if agent in self._last_rows:
                    self._send_last_rows()
                # Those that are not listed may get new names for ever.
                role_map = self.agents_env.role_map(agent, remember=self._roles.is_listed(agent))
                self._episode.join(_id(agent), self._roles.role(agent, role_map.role))
                self._role_maps[agent], self.present[agent] = role_map, None
                self._unannounced.append(agent)

    def all_but(self, agents: Iterable[Any]) -> list[Any]:
        staying = set(agents)
        return [agent for agent in self.present if agent not in staying]

    def leave(self, agent: Any, last: LastRow) -> None:
        latest = self.present.pop(agent)
        if last.observation is None:
            last = last._replace(observation=latest)
        self._last_rows[agent] = last

    def note_unpaid(self, rewards: Mapping[Any, Any]) -> None:
        """Says so if these, which are for agents that are not present, hold anything."""
        if any(finite_number(reward, f"reward[{a!r}]") for a, reward in rewards.items()):
            notify(
                "An agent got a reward when it was not in the episode, so nothing learns from "
                "that. Keep the agent in until it has had all its rewards."
            )

    def request(self, observations: Mapping, rewards: Mapping, infos: Mapping) -> Request:
        self._send_last_rows()
        self.present.update(observations)
        self._asked = observations
        # A reward announces an agent whose turn has not come, so that the trainer knows of it.
        rewards = {**{a: 0.0 for a in self._unannounced if a in self.present}, **rewards}
        self._unannounced.clear()
        declared, masks, plain_infos = {}, {}, {}
        for agent, seen in observations.items():
            own, info = _id(agent), infos.get(agent)
            declared[own] = self._role_maps[agent].observations.declared(seen)
            masks[own], plain_infos[own] = self._mask(agent, seen, info), json_part(info)
        rewards = {_id(agent): reward for agent, reward in rewards.items()}
        return Request(self._record, declared, rewards, masks, plain_infos, self.agents_env.state())

    def own_actions(self, actions: Mapping[Any, Any]) -> dict[Any, Any]:
        """The answer to the latest request, as the environment takes it."""
        return {a: self._role_maps[a].actions.own(actions[_id(a)]) for a in self._asked}

    def end(self, common_info: Any = None) -> None:
        rows = {_id(agent): self._declared(agent, last) for agent, last in self._last_rows.items()}
        infos = [last.info for last in self._last_rows.values()]
        self._episode.end(
            {agent: seen for agent, (seen, _, _) in rows.items() if seen is not None},
            {agent: last.reward for agent, (_, _, last) in rows.items()},
            terminated={agent: last.terminated for agent, (_, _, last) in rows.items()},
            mask={agent: mask for agent, (_, mask, _) in rows.items()},
            info={agent: json_part(last.info) for agent, (_, _, last) in rows.items()},
            stats=_mean_stats(infos) | _mean_stats([common_info or {}]),
            state=self.agents_env.state(),
        )

    def _send_last_rows(self) -> None:
        for agent, last in self._last_rows.items():
            seen, mask, _ = self._declared(agent, last)
            info, terminated = json_part(last.info), last.terminated
            self._episode.leave(
                _id(agent), seen, last.reward, terminated=terminated, mask=mask, info=info
            )
        self._last_rows.clear()

    def _declared(self, agent: Any, last: LastRow) -> tuple[Any, Any, LastRow]:
        """A last row's observation and mask."""
        if last.observation is None:
            return None, None, last
        mask = None if last.terminated else self._mask(agent, last.observation, last.info)
        return self._role_maps[agent].observations.declared(last.observation), mask, last

    def _mask(self, agent: Any, observation: Any, info: Any) -> Any:
        return self._role_maps[agent].actions.declared(
            self.agents_env.mask(agent, observation, info)
        )


def _id(agent: Any) -> Any:
    """The protocol knows an agent by a text or a whole number."""
    return agent if isinstance(agent, str | numbers.Integral) else str(agent)


def _mean_stats(infos: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    values: dict[str, list[float]] = {}
    for info in infos:
        for name, value in find_stats(info).items():
            values.setdefault(name, []).append(value)
    return {name: statistics.fmean(numbers) for name, numbers in values.items()}
