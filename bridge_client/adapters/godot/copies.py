"""Cuts the endless steps of a game's agents into episodes.

An agent resets itself, some ticks before or after it reports `done`. So the observation that comes
with `done` may be the last of one episode or the first of the next, and it is used as neither.
The agent idles for one step, and the observation after that begins its next episode.
"""

import enum
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bridge_client.adapters.driver import Copies
from bridge_client.adapters.environments.notices import notify
from bridge_client.adapters.godot.game import Controller, Game, Report
from bridge_client.adapters.godot.time_limit import TimeLimit
from bridge_client.batch import Batch
from bridge_client.errors import TaskError
from bridge_client.steps.infos import find_stats, json_part
from bridge_client.steps.records import Record
from bridge_client.steps.rows import PendingRows, Request

# An agent that was cut short waits this many steps for the game's own reset, and then gets ours.
_PATIENCE = 8
_MOST_IDLE_STEPS = 200


class _Phase(enum.Enum):
    RESETTING = enum.auto()
    AT_START = enum.auto()
    PLAYING = enum.auto()
    # In the middle of an episode of the game's that is none of ours.
    ADRIFT = enum.auto()


@dataclass(eq=False)
class _Agent:
    controller: Controller
    copy: int
    # None if its episodes have no other agents or roles.
    name: str | None
    phase: _Phase = _Phase.RESETTING
    # Since its latest reset, or since it was set adrift.
    steps: int = 0
    observation: Any = None
    reward: Any = 0.0
    info: Any = None
    is_asked: bool = False
    # Whether it has had an ending in its copy's present episode.
    has_ended: bool = False

    def enter(self, phase: _Phase) -> None:
        self.phase, self.steps = phase, 0

    def note(self, report: Report) -> None:
        self.observation = self.controller.observations.read(report.sent)
        self.reward, self.info, self.is_asked = report.reward, _info(report), False


class GameCopies(Copies):
    """Each `group_size` agents in a row are a copy. Its episode lasts until each has ended once."""

    lockstep = True

    def __init__(
        self, game: Game, group_size: int, limit: TimeLimit, resets_at_once: bool, seed: int
    ) -> None:
        self.count, odd = divmod(len(game.controllers), group_size)
        if odd:
            raise TaskError(
                f"--agents-per-episode {group_size} does not divide the game's "
                f"{len(game.controllers):,} agents."
            )
        self._game, self._limit = game, limit
        self._after_done = _Phase.AT_START if resets_at_once else _Phase.RESETTING
        self._has_roles = group_size > 1 or len(game.policies) > 1
        self._groups: list[list[_Agent]] = [[] for _ in range(self.count)]
        for index, controller in enumerate(game.controllers):
            group = self._groups[copy := index // group_size]
            number = sum(own.controller.policy == controller.policy for own in group)
            name = f"{controller.policy}_{number}" if self._has_roles else None
            group.append(_Agent(controller, copy, name))
        self._agents = [agent for group in self._groups for agent in group]
        self._random = np.random.default_rng(seed)
        self._records: dict[int, Record] = {}
        # While this holds, no episode begins. The game is reset once the last has ended.
        self._needs_reset = True
        self._idle_steps = 0

    def declaration(self) -> dict[str, Any]:
        policies = self._game.policies
        roles = {
            name: (own.observations.space, own.actions.space) for name, own in policies.items()
        }
        signals = {name: own.actions.signals for name, own in policies.items()}
        if self._has_roles:
            return {"roles": roles, "action_signals": signals}
        ((name, (seen, actions)),) = roles.items()
        return {"observation_space": seen, "action_space": actions, "action_signals": signals[name]}

    def reset(self, batch: Batch, records: Sequence[Record]) -> None:
        if batch.driven and self.count > 1:
            raise TaskError(
                "An env adapter resets and steps each environment by itself, but a game's agents "
                "share one clock. Put one arena into the scene, or train with bridge-server."
            )
        for record in records:
            if record.options:
                notify("The plug-in cannot take episode options. Pass values with --game-arg.")
            self._records[record.copy] = record
            for agent in self._groups[record.copy]:
                agent.has_ended = False
                if agent.phase is _Phase.PLAYING:  # The trainer has aborted its episode.
                    agent.enter(_Phase.ADRIFT)

    def observe(self, batch: Batch) -> PendingRows:
        asking: dict[int, list[_Agent]] = {}
        for agent in self._agents:
            if (record := self._open_record(agent)) is None:
                continue
            if agent.phase is _Phase.AT_START and not self._needs_reset:
                agent.phase, agent.reward, agent.is_asked = _Phase.PLAYING, 0.0, False
                if agent.name is not None:
                    batch.episode(record).join(agent.name, agent.controller.policy)
            if agent.phase is _Phase.PLAYING and not agent.is_asked:
                agent.is_asked = True
                asking.setdefault(agent.copy, []).append(agent)
        if self._has_roles or not asking:
            return batch.packer.pack_requests(
                Request(self._records[copy], *_by_name(agents)) for copy, agents in asking.items()
            )
        agents = [agent for (agent,) in asking.values()]
        return batch.packer.pack_single_agent(
            [self._records[copy].lanes[None] for copy in asking],
            [agent.observation for agent in agents],
            [agent.reward for agent in agents],
            infos=[agent.info for agent in agents],
        )

    def act(self, batch: Batch, records: Iterable[Record]) -> None:
        if any(own.phase is _Phase.AT_START and own.copy in batch.idle for own in self._agents):
            return  # Its episode has only just been granted, and a step would spoil its start.
        for agent in self._agents:
            if agent.phase is _Phase.PLAYING and self._open_record(agent) is None:
                agent.enter(_Phase.ADRIFT)
        if not any(agent.phase is _Phase.PLAYING for agent in self._agents):
            self._pass_idle_step()
        else:
            self._idle_steps = 0
        reports = self._game.step(list(map(self._action, self._agents)))
        ended = set()
        for agent, report in zip(self._agents, reports, strict=True):
            agent.steps += 1
            if agent.phase is not _Phase.PLAYING:
                self._follow(agent, report)
            elif report.done or not self._play_on(agent, report):
                self._end_lane(batch, agent, report)
                ended.add(agent.copy)
        for copy in sorted(ended) if self._has_roles else ():
            self._end_group(batch, copy, reports)

    def _open_record(self, agent: _Agent) -> Record | None:
        record = self._records.get(agent.copy)
        return None if record is None or record.closed else record

    def _action(self, agent: _Agent) -> dict[str, Any]:
        if agent.phase is not _Phase.PLAYING:
            return agent.controller.actions.idle(self._random)
        return agent.controller.actions.write(self._records[agent.copy].lanes[agent.name].action)

    def _pass_idle_step(self) -> None:
        self._idle_steps += 1
        if self._idle_steps > _MOST_IDLE_STEPS:
            raise TaskError(
                f"The game has reported `done` at each of {_MOST_IDLE_STEPS} steps, so no episode "
                "can begin. If its episodes last one step, give --resets-at-once."
            )
        if self._needs_reset:
            self._game.reset()
            self._needs_reset = False
            for agent in self._agents:
                agent.enter(_Phase.RESETTING)

    def _follow(self, agent: _Agent, report: Report) -> None:
        """Takes the report of an agent that plays no episode."""
        if report.done:
            agent.enter(self._after_done)
        elif agent.phase is _Phase.RESETTING:
            agent.enter(_Phase.AT_START)
        elif agent.phase is _Phase.AT_START:
            agent.enter(_Phase.ADRIFT)
        elif agent.steps >= _PATIENCE and self._open_record(agent) is not None:
            self._needs_reset = True
        if agent.phase is _Phase.AT_START:
            agent.note(report)

    def _play_on(self, agent: _Agent, report: Report) -> bool:
        """Takes a report with no `done`, and tells whether the episode goes on."""
        limit, before = self._limit, agent.observation
        agent.note(report)
        # An episode can be past a limit that has only just been found.
        if agent.steps > limit.max_steps or (
            limit.is_watching and limit.sees_reset(agent, agent.steps, before, agent.observation)
        ):
            agent.observation = before  # The new one is of the next episode.
            return False
        return agent.steps < limit.max_steps

    def _end_lane(self, batch: Batch, agent: _Agent, report: Report) -> None:
        episode = batch.episode(self._records[agent.copy])
        done, info = bool(report.done), _info(report)
        # Nothing is estimated from a terminal observation, so the one before it can stand in.
        if agent.name is None:
            stats = find_stats(info or {})
            episode.end(agent.observation, report.reward, terminated=done, info=info, stats=stats)
        else:
            episode.leave(agent.name, agent.observation, report.reward, terminated=done, info=info)
        agent.has_ended = True
        agent.enter(self._after_done if done else _Phase.ADRIFT)
        if agent.phase is _Phase.AT_START:
            agent.note(report)

    def _end_group(self, batch: Batch, copy: int, reports: Sequence[Report]) -> None:
        group = self._groups[copy]
        if not all(agent.has_ended for agent in group):
            return
        stats: dict[str, float] = {}
        for report in reports[copy * len(group) : (copy + 1) * len(group)]:
            stats = find_stats(_info(report) or {}) | stats
        # Agents that have begun again meanwhile go on in the next episode.
        staying = [agent for agent in group if agent.phase is _Phase.PLAYING]
        observations, rewards, _, infos = _by_name(staying)
        episode = batch.episode(self._records[copy])
        episode.end(observations, rewards, terminated=False, info=infos, stats=stats)
        for agent in staying:
            agent.phase = _Phase.AT_START


def _info(report: Report) -> dict[str, Any] | None:
    return json_part(report.info) if report.info and isinstance(report.info, Mapping) else None


def _by_name(agents: Sequence[_Agent]) -> tuple[Any, Any, None, Any]:
    """Their observations, rewards, masks and infos."""
    observations = {agent.name: agent.observation for agent in agents}
    rewards = {agent.name: agent.reward for agent in agents}
    return observations, rewards, None, {agent.name: agent.info for agent in agents}
