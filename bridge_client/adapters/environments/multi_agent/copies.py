"""Plays copies of an environment with several agents: PettingZoo's two kinds, and RLlib's."""

from collections.abc import Generator, Iterable, Sequence
from typing import Any

from bridge_client.adapters.driver import Copies
from bridge_client.adapters.environments.multi_agent.interfaces import AgentsEnv, is_pettingzoo
from bridge_client.adapters.environments.multi_agent.roles import AgentRoles
from bridge_client.adapters.environments.multi_agent.tracker import AgentTracker, LastRow
from bridge_client.adapters.environments.notices import notify
from bridge_client.adapters.environments.old_gym import step_result
from bridge_client.batch import Batch
from bridge_client.errors import InvalidData
from bridge_client.steps.records import Record
from bridge_client.steps.rows import PendingRows, Request
from bridge_client.wire.values import finite_number

# Resets an environment and plays it to `episode.end`: it yields a Request and is sent the actions.
Script = Generator[Request, Any, None]
# RLlib's keys for the whole episode, among those of its agents.
_ALL, _COMMON = "__all__", "__common__"


class AgentCopies(Copies):
    """Runs a script for each episode, from one request to the next."""

    def __init__(self, envs: Sequence[Any], chosen_roles: Sequence[tuple[str, str]] = ()) -> None:
        self.count, self._envs = len(envs), list(map(AgentsEnv, envs))
        first = self._envs[0]
        spaces = {agent: first.role_map(agent).role for agent in first.agents}
        self._roles = AgentRoles(spaces, chosen_roles)
        self.declaration = {"roles": self._roles.roles, "state_space": first.state_space}
        self._script = _parallel if is_pettingzoo(envs[0]) else _by_observations
        if hasattr(envs[0], "agent_iter"):
            self._script = _turn_based
        # By copy: its script with the latest request, and the requests that are yet to be sent.
        self._running: dict[int, tuple[AgentTracker, Script, Request]] = {}
        self._unsent: dict[int, Request] = {}

    def reset(self, batch: Batch, records: Sequence[Record]) -> None:
        if not self._running:
            notify(self._roles.describe())
        for record in records:
            tracker = AgentTracker(self._roles, self._envs[record.copy], batch, record)
            self._advance(record.copy, tracker, self._script(tracker), None)

    def observe(self, batch: Batch) -> PendingRows:
        unsent, self._unsent = self._unsent, {}
        return batch.packer.pack_requests([unsent[copy] for copy in sorted(unsent)])

    def act(self, batch: Batch, records: Iterable[Record]) -> None:
        for record in records:
            tracker, script, request = self._running[record.copy]
            self._advance(record.copy, tracker, script, tracker.own_actions(request.actions()))

    def _advance(self, copy: int, tracker: AgentTracker, script: Script, actions: Any) -> None:
        try:
            request = self._unsent[copy] = script.send(actions)
        except StopIteration:
            return
        self._running[copy] = tracker, script, request


def _parallel(tracker: AgentTracker) -> Script:
    env = tracker.env
    observations, infos = tracker.reset()
    rewards: dict[Any, Any] = {}
    living = list(env.agents)
    while living:
        tracker.join(living)
        acting = {agent: observations[agent] for agent in living if agent in observations}
        if not acting:
            raise InvalidData(
                f"observations: expected some for the agents {living}, got {list(observations)}."
            )
        earned = {agent: rewards[agent] for agent in living if agent in rewards}
        actions = yield tracker.request(acting, earned, infos or {})
        observations, rewards, terminations, truncations, infos = step_result(env.step(actions))
        living = [a for a in env.agents if not (terminations.get(a) or truncations.get(a))]
        tracker.note_unpaid(
            {a: own for a, own in rewards.items() if a not in tracker.present and a not in living}
        )
        for agent in tracker.all_but(living):
            # An agent that is gone without a word has nothing more to earn.
            terminated = bool(terminations.get(agent) or not truncations.get(agent))
            info = (infos or {}).get(agent) or {}
            tracker.leave(
                agent, LastRow(observations.get(agent), rewards.get(agent, 0.0), terminated, info)
            )
    tracker.end()


def _turn_based(tracker: AgentTracker) -> Script:
    env = tracker.env
    tracker.reset()
    while env.agents:
        tracker.join(env.agents)
        agent = env.agent_selection
        # The reward is all that the agent has earned since its previous turn.
        observation, reward, terminated, truncated, info = step_result(env.last())
        if terminated or truncated:
            tracker.leave(agent, LastRow(observation, reward, bool(terminated), info or {}))
            env.step(None)
        else:
            actions = yield tracker.request({agent: observation}, {agent: reward}, {agent: info})
            env.step(actions[agent])
        for gone in tracker.all_but(env.agents):
            tracker.leave(gone, LastRow(None, env.rewards.get(gone, 0.0), True, {}))
    tracker.end()


def _by_observations(tracker: AgentTracker) -> Script:
    """RLlib's rule: whoever gets an observation acts next, and anybody may get a reward."""
    observations, infos = tracker.reset()
    acting = tracker.agents_env.take_state(observations)
    earned: dict[Any, float] = {}
    while True:
        tracker.join(acting)
        actions = {}
        if acting:
            actions, earned = (yield tracker.request(acting, earned, infos)), {}
        observations, rewards, terminations, truncations, infos = step_result(
            tracker.env.step(actions)
        )
        observations, infos = tracker.agents_env.take_state(observations), infos or {}
        over = terminations.get(_ALL) or truncations.get(_ALL)
        done = {a for flags in (terminations, truncations) for a, flag in flags.items() if flag}
        # Many go on listing an agent that is done.
        acting = {a: seen for a, seen in observations.items() if not over and a not in done}
        paid = {a: finite_number(own, f"reward[{a!r}]") for a, own in rewards.items() if a != _ALL}
        gone = [agent for agent in paid if tracker.has_left(agent) and agent not in acting]
        tracker.note_unpaid({agent: paid.pop(agent) for agent in gone})
        tracker.join(agent for agent, reward in paid.items() if reward)
        for agent in paid.keys() & tracker.present.keys():
            earned[agent] = earned.get(agent, 0.0) + paid[agent]
        for agent in [agent for agent in tracker.present if over or agent in done]:
            terminated = bool(terminations.get(agent if agent in done else _ALL))
            seen, info = observations.get(agent), infos.get(agent) or {}
            tracker.leave(agent, LastRow(seen, earned.pop(agent, 0.0), terminated, info))
        if over or not (acting or tracker.present):
            return tracker.end(infos.get(_COMMON))
