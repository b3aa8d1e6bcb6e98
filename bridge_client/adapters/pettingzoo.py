"""Play a PettingZoo environment, parallel or turn-based."""

import argparse
import contextlib
import importlib.util
import logging
import re
import statistics
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from bridge_client.adapters.arguments import add_num_envs
from bridge_client.adapters.driver import Copies, check_unchanged, drive
from bridge_client.adapters.play import Play
from bridge_client.batch import Batch
from bridge_client.errors import BridgeError, InvalidData
from bridge_client.loading import load_callable
from bridge_client.steps.infos import find_mask, find_stats, json_part
from bridge_client.steps.records import Record
from bridge_client.steps.rows import PendingRows, Request
from bridge_client.wire.declaration import Role
from bridge_client.wire.spaces import difference

logger = logging.getLogger("bridge_client")

# Resets an environment and plays it to `episode.end`: it yields a Request and is sent the actions.
Script = Generator[Request, Any, None]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("env", metavar="ENV", help="module:callable; parallel or turn-based")
    add_num_envs(parser)


def run(arguments: argparse.Namespace, play: Play) -> dict[str, Any]:
    if importlib.util.find_spec("pettingzoo") is None:
        raise BridgeError(
            "This command needs the pettingzoo extra, rllib-bridge[pettingzoo]. "
            'In a clone of the project, run: pip install ".[pettingzoo]"'
        )
    with contextlib.ExitStack() as stack:
        envs = [
            stack.enter_context(contextlib.closing(_make(arguments.env)))
            for _ in range(arguments.num_envs)
        ]
        agent_roles = AgentRoles(envs[0])
        with play.connect(roles=agent_roles.roles, state_space=agent_roles.state_space) as client:
            drive(client, PettingZooCopies(envs, agent_roles), play)
        return client.summary()


def _make(name: str) -> Any:
    env = load_callable(name)()
    if not callable(getattr(env, "action_space", None)):
        raise InvalidData(
            f"{name}: expected a PettingZoo environment, got a {type(env).__name__}. "
            "For one agent, use bridge-client gym."
        )
    return env


class AgentRoles:
    """Gives each agent its role: its name without the number, where the spaces agree."""

    def __init__(self, env: Any) -> None:
        self.roles: dict[str, Role] = {}
        self._role_of: dict[Any, str] = {}
        # The space objects that were last found right. Comparing takes longer than a step.
        self._checked: dict[tuple[int, Any], Role] = {}
        agents = getattr(env, "possible_agents", None)
        if not agents:
            env.reset()
            agents = env.agents
        by_stem: dict[str, list[Any]] = {}
        for agent in agents:
            by_stem.setdefault(_stem(agent), []).append(agent)
        for stem, members in sorted(by_stem.items()):
            first = _spaces(env, members[0])
            alike = all(_agree(first, _spaces(env, agent)) for agent in members[1:])
            shared = alike and stem not in self.roles
            for agent in members:
                name = self._role_of[agent] = stem if shared else str(agent)
                self.roles[name] = _spaces(env, agent)
        self.state_space = getattr(env, "state_space", None)
        if self.state_space is None and "state" in vars(type(getattr(env, "unwrapped", env))):
            logger.warning("The environment has state() and no state_space, so no state is sent.")

    def role(self, env: Any, agent: Any) -> str:
        """Refuses an agent whose spaces are not those of its role."""
        name = self._role_of.get(agent, _stem(agent))
        if name not in self.roles:
            raise InvalidData(
                f"agent {agent!r} has none of the roles {sorted(self.roles)}. "
                "List it in the environment's possible_agents."
            )
        current = _spaces(env, agent)
        checked = self._checked.get((id(env), agent), self.roles[name])
        for field, declared, before, now in zip(
            Role._fields, self.roles[name], checked, current, strict=True
        ):
            if now is not before:
                check_unchanged(f"{field}({agent!r})", declared, now)
        if agent in self._role_of:  # Others may get new names for ever.
            self._checked[id(env), agent] = current
        return name


def _stem(agent: Any) -> str:
    return re.sub(r"[-_ ]?\d+$", "", str(agent)) or "agent"


def _spaces(env: Any, agent: Any) -> Role:
    return Role(env.observation_space(agent), env.action_space(agent))


def _agree(one: Role, other: Role) -> bool:
    try:
        return not any(difference("", *pair) for pair in zip(one, other, strict=True))
    except InvalidData:
        return False  # The hello refuses the space, and says whose it is.


class PettingZooCopies(Copies):
    """Runs a script for each episode, from one request to the next."""

    def __init__(self, envs: Sequence[Any], agent_roles: AgentRoles) -> None:
        self.count, self._envs, self._agent_roles = len(envs), envs, agent_roles
        self._script = _turn_based if hasattr(envs[0], "agent_iter") else _parallel
        # By copy: its script with the latest request, and the requests that are yet to be sent.
        self._running: dict[int, tuple[Script, Request]] = {}
        self._unsent: dict[int, Request] = {}

    def reset(self, batch: Batch, records: Sequence[Record]) -> None:
        for record in records:
            tracker = AgentTracker(self._agent_roles, self._envs[record.copy], batch, record)
            self._advance(record.copy, self._script(tracker), None)

    def observe(self, batch: Batch) -> PendingRows:
        unsent, self._unsent = self._unsent, {}
        return batch.packer.pack_requests([unsent[copy] for copy in sorted(unsent)])

    def act(self, batch: Batch, records: Iterable[Record]) -> None:
        for record in records:
            script, request = self._running[record.copy]
            self._advance(record.copy, script, request.actions())

    def _advance(self, copy: int, script: Script, actions: Any) -> None:
        try:
            request = self._unsent[copy] = script.send(actions)
        except StopIteration:
            return
        self._running[copy] = script, request


class LastRow(NamedTuple):
    """The last that an agent observed and earned."""

    observation: Any
    reward: Any
    terminated: bool
    info: Mapping[str, Any]


class AgentTracker:
    """Who is in an episode. Last rows are held back, because the latest belong to its end."""

    def __init__(self, agent_roles: AgentRoles, env: Any, batch: Batch, record: Record) -> None:
        self.env = env
        self._agent_roles = agent_roles
        self._record, self._episode = record, batch.episode(record)
        # The agents that are present, with the latest observation of each.
        self._present: dict[Any, Any] = {}
        self._last_rows: dict[Any, LastRow] = {}
        self._unannounced: list[Any] = []

    def reset(self) -> Any:
        result = self.env.reset(seed=self._episode.seed, options=self._episode.options or None)
        if self._agent_roles.state_space is not None:
            check_unchanged("state_space", self._agent_roles.state_space, self.env.state_space)
        return result

    def join(self, agents: Iterable[Any]) -> None:
        for agent in agents:
            if agent not in self._present:
                if agent in self._last_rows:
                    self._send_last_rows()
                self._episode.join(agent, self._agent_roles.role(self.env, agent))
                self._present[agent] = None
                self._unannounced.append(agent)

    def all_but(self, agents: Iterable[Any]) -> list[Any]:
        staying = set(agents)
        return [agent for agent in self._present if agent not in staying]

    def leave(self, agent: Any, last: LastRow) -> None:
        latest = self._present.pop(agent)
        if last.observation is None:
            last = last._replace(observation=latest)
        self._last_rows[agent] = last

    def request(self, observations: dict, rewards: dict, infos: Mapping) -> Request:
        self._send_last_rows()
        self._present.update(observations)
        # A reward announces an agent whose turn has not come, so that the trainer knows of it.
        rewards = {**{a: 0.0 for a in self._unannounced if a in self._present}, **rewards}
        self._unannounced.clear()
        masks = {agent: find_mask(seen, infos.get(agent)) for agent, seen in observations.items()}
        infos = {agent: json_part(infos.get(agent)) for agent in observations}
        return Request(self._record, observations, rewards, masks, infos, self._state())

    def end(self) -> None:
        last_rows = self._last_rows.items()
        truncated = [(agent, last) for agent, last in last_rows if not last.terminated]
        self._episode.end(
            {agent: last.observation for agent, last in last_rows if last.observation is not None},
            {agent: last.reward for agent, last in last_rows},
            terminated={agent: last.terminated for agent, last in last_rows},
            mask={agent: find_mask(last.observation, last.info) for agent, last in truncated},
            info={agent: json_part(last.info) for agent, last in last_rows},
            stats=_mean_stats(last.info for _, last in last_rows),
            state=self._state(),
        )

    def _send_last_rows(self) -> None:
        for agent, (observation, reward, terminated, info) in self._last_rows.items():
            if observation is None:
                # It never observed or acted, so nothing learns from this row.
                observation = self.env.observation_space(agent).sample()
            mask = None if terminated else find_mask(observation, info)
            self._episode.leave(
                agent, observation, reward, terminated=terminated, mask=mask, info=json_part(info)
            )
        self._last_rows.clear()

    def _state(self) -> Any:
        if self._agent_roles.state_space is None:
            return None
        try:
            return self.env.state()
        except NotImplementedError:
            raise InvalidData(
                "The environment has a state_space and no state(). Add the one or remove the other."
            ) from None


def _mean_stats(infos: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    values: dict[str, list[float]] = {}
    for info in infos:
        for name, value in find_stats(info).items():
            values.setdefault(name, []).append(value)
    return {name: statistics.fmean(numbers) for name, numbers in values.items()}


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
        observations, rewards, terminations, truncations, infos = env.step(actions)
        living = [a for a in env.agents if not (terminations.get(a) or truncations.get(a))]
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
        observation, reward, terminated, truncated, info = env.last()
        if terminated or truncated:
            tracker.leave(agent, LastRow(observation, reward, bool(terminated), info or {}))
            env.step(None)
        else:
            actions = yield tracker.request({agent: observation}, {agent: reward}, {agent: info})
            env.step(actions[agent])
        for gone in tracker.all_but(env.agents):
            tracker.leave(gone, LastRow(None, env.rewards.get(gone, 0.0), True, {}))
    tracker.end()
