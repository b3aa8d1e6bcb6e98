"""What a script has logged of an episode, until its next observation takes it along."""

import reprlib
from collections.abc import Mapping
from typing import Any

from bridge_client.episode import Episode
from bridge_client.errors import InvalidData
from bridge_client.inference.graph import guess_role
from bridge_client.steps.infos import find_mask, find_stats, hit_time_limit, json_part
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.values import finite_number


class LoggedEpisode:
    """A lone agent's entries are kept under None."""

    def __init__(self, train: bool) -> None:
        self.train = train
        # It starts with the first observation, because the client may have to dial first.
        self.episode: Episode | None = None
        self._rewards: dict[Any, float] = {}
        self._info: Mapping[Any, Any] = {}
        self._done: set[Any] = set()
        self._present: set[Any] = set()

    def begin(self, episode: Episode, declaration: Declaration) -> None:
        self._declaration, self.episode = declaration, episode

    def add(self, reward: Any, info: Any, dones: Any) -> None:
        for name, value in (("info", info), ("multiagent_done_dict", dones)):
            if value is not None and not isinstance(value, Mapping):
                raise InvalidData(f"{name}: expected a mapping, got {reprlib.repr(value)}.")
        if isinstance(reward, Mapping):
            earned = {a: finite_number(value, f"reward[{a!r}]") for a, value in reward.items()}
        else:
            earned = {None: finite_number(reward, "reward")}
        if self.episode is not None:
            _check_form(earned, self._declaration.multi_agent)
        done = {agent for agent, flag in (dones or {}).items() if flag}
        for agent, value in earned.items():
            self._rewards[agent] = self._rewards.get(agent, 0.0) + value
        self._info = info or self._info
        self._done |= done

    def step(self, observation: Any, *logged: Any) -> Any:
        """Asks for an action, or logs the one that is given."""
        episode = self._started()
        if self._declaration.multi_agent:
            self._let_leave(episode, _by_agent(observation, "observation"))
            observation = self._without_done(observation)
            for agent in observation:
                self._join(episode, agent)
            logged = tuple(self._without_done(_by_agent(each, "action")) for each in logged)
            earned = {a: value for a, value in self._rewards.items() if a in self._present}
            reward: Any = earned
            mask = {agent: find_mask(seen, None) for agent, seen in observation.items()}
            info: Any = {agent: self._info_of(agent) for agent in observation}
        else:
            earned, reward = dict(self._rewards), self._rewards.get(None, 0.0)
            mask, info = find_mask(observation, None), json_part(self._info)
        call: Any = episode.log_action if logged else episode.act
        action = call(observation, *logged, reward, mask=mask, info=info)
        self._rewards = {a: value for a, value in self._rewards.items() if a not in earned}
        self._info, self._done = {}, set()
        return action

    def end(self, observation: Any, truncated: bool) -> None:
        episode = self._started()
        truncated = truncated or hit_time_limit(self._info)
        if not self._declaration.multi_agent:
            episode.end(
                observation,
                self._rewards.get(None, 0.0),
                terminated=not truncated,
                mask=find_mask(observation, None) if truncated else None,
                info=json_part(self._info),
                stats=find_stats(self._info),
            )
            return
        observation = _by_agent(observation, "observation")
        # One that never acted joins only so that its reward counts.
        for agent in [agent for agent, value in self._rewards.items() if value]:
            self._join(episode, agent)
        last = {agent: seen for agent, seen in observation.items() if agent in self._present}
        cut = {agent for agent in self._present if truncated and agent not in self._done}
        cut |= {agent for agent in last if self._timed_out(agent)}
        episode.end(
            last,
            {agent: self._rewards.get(agent, 0.0) for agent in self._present},
            terminated={agent: agent not in cut for agent in self._present},
            mask={agent: find_mask(seen, None) for agent, seen in last.items() if agent in cut},
            info={agent: self._info_of(agent) for agent in self._present},
        )

    def _started(self) -> Episode:
        assert self.episode is not None
        try:
            _check_form(self._rewards, self._declaration.multi_agent)
        except InvalidData:  # It was logged before the form was known, and would block every call.
            self._rewards.clear()
            raise
        return self.episode

    def _let_leave(self, episode: Episode, observations: Mapping[Any, Any]) -> None:
        for agent in self._present & self._done:
            last, reward = observations.get(agent), self._rewards.get(agent, 0.0)
            terminated, info = last is None or not self._timed_out(agent), self._info_of(agent)
            mask = None if terminated else find_mask(last, None)
            episode.leave(agent, last, reward, terminated=terminated, mask=mask, info=info)
            self._present.remove(agent)
            self._rewards.pop(agent, None)

    def _join(self, episode: Episode, agent: Any) -> None:
        if agent not in self._present:
            if (role := guess_role(agent, self._declaration.roles, {})) is None:
                raise InvalidData(
                    f"agent {agent!r} has none of the roles {list(self._declaration.roles)}. "
                    "Name each agent after its role, with or without a number."
                )
            episode.join(agent, role)
            self._present.add(agent)

    def _without_done(self, by_agent: Mapping[Any, Any]) -> dict[Any, Any]:
        return {agent: value for agent, value in by_agent.items() if agent not in self._done}

    def _timed_out(self, agent: Any) -> bool:
        return hit_time_limit(self._info) or hit_time_limit(self._info.get(agent))

    def _info_of(self, agent: Any) -> dict[str, Any] | None:
        info = self._info.get(agent)
        return json_part(info) if isinstance(info, Mapping) else None


def _by_agent(value: Any, name: str) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise InvalidData(
            f"{name}: with several agents, expected a mapping by agent, got {reprlib.repr(value)}."
        )
    return value


def _check_form(rewards: Mapping[Any, float], multi_agent: bool) -> None:
    if multi_agent and rewards.get(None):
        _by_agent(rewards[None], "reward")
    if not multi_agent and any(agent is not None for agent in rewards):
        raise InvalidData(f"reward: with one agent, expected a number, got {dict(rewards)}.")
