"""One run of the simulator, from a reset to its end."""

import numbers
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bridge_client.errors import EpisodeAborted, InvalidData, suggest
from bridge_client.sessions.base import Session
from bridge_client.steps.records import Agent, Lane, Record
from bridge_client.steps.rows import Kind, PendingRows, Request, Row
from bridge_client.wire import messages
from bridge_client.wire.values import checked_stats


class Episode:
    """Made by `Client.start_episode`.

    With several agents, observations, rewards, masks and infos are mappings by agent.
    """

    def __init__(self, session: Session, record: Record) -> None:
        self._session = session
        self._record = record

    @property
    def seed(self) -> int | None:
        """The seed to reset the simulator with, if somebody gave one."""
        return self._record.seed

    @property
    def options(self) -> dict[str, Any]:
        """The trainer's options for this episode's reset."""
        return self._record.options

    def act(
        self,
        observation: Any,
        reward: Any = 0.0,
        *,
        mask: Any = None,
        info: Mapping[Any, Any] | None = None,
        state: Any = None,
    ) -> Any:
        """Returns the action for an observation. `reward` is what the previous action earned.

        With several agents it answers those that `observation` holds. `reward` may also hold
        agents whose turn it is not.
        """
        with self._session.lock, self._session.reporting:
            if not self._record.multi_agent:
                masks, infos = None if mask is None else [mask], None if info is None else [info]
                columns = [observation], [reward], masks, infos, None if state is None else [state]
                return act_single(self._session, [self._record], *columns)[0]
            request = Request(self._record, observation, reward, mask, info, state)
            self._session.ask(self._session.packer.pack_requests([request]))
            return request.actions()

    def log_action(
        self,
        observation: Any,
        action: Any,
        reward: Any = 0.0,
        *,
        mask: Any = None,
        info: Mapping[Any, Any] | None = None,
        state: Any = None,
    ) -> None:
        """As `act`, for an action that was chosen elsewhere: a demonstration."""
        with self._session.lock, self._session.reporting:
            record = self._record
            request = Request(record, observation, reward, mask, info, state)
            actions = record.by_agent(action, "action") if record.multi_agent else {None: action}
            if set(actions) != set(agents := [row.lane.agent for row in request.rows]):
                raise InvalidData(
                    f"action: expected one for each agent in observation, {reprlib.repr(agents)}; "
                    f"got {reprlib.repr(list(actions))}."
                )
            request.rows = [
                row._replace(kind=messages.LOGGED, action=actions[row.lane.agent])
                for row in request.rows
            ]
            self._session.log(self._session.packer.pack_requests([request]))

    def end(
        self,
        observation: Any = None,
        reward: Any = 0.0,
        *,
        terminated: bool | Mapping[Any, bool],
        mask: Any = None,
        info: Mapping[Any, Any] | None = None,
        stats: Mapping[str, float] | None = None,
        state: Any = None,
    ) -> None:
        """Ends the episode with its last observation and reward.

        `terminated` is False if it was only cut short, as by a time limit. `stats` are the
        simulator's own numbers, which the metrics average. With several agents, all that are
        left end now; one that is terminated needs no observation. `mask` tells what would be
        legal next, which matters to DQN, SAC and QMIX if it was cut short.
        """
        with self._session.lock, self._session.reporting:
            record, packer = self._record, self._session.packer
            record.check_open()
            ends = {record: messages.End(episode=record.number, stats=checked_stats(stats))}
            if record.multi_agent:
                rows = self._last_rows(observation, reward, terminated, mask, info)
                pending = PendingRows(packer.pack(rows), ends)
                if state is not None:
                    pending.states.append(packer.pack_states([record], [state]))
            else:
                lane, kind = record.lanes[None], _last_kind(terminated)
                row = Row(lane, kind, observation, reward, mask, info, state=state)
                pending = packer.pack_endings([row], ends)
            self._session.tell(pending)

    def join(self, agent: Agent, role: str | None = None) -> None:
        """Adds an agent. `role` may be left out if there is only one."""
        with self._session.lock, self._session.reporting:
            self._check_open_with_agents("join")
            roles = list(self._session.declaration.roles)
            if isinstance(agent, numbers.Integral) and abs(int(agent)) < 2**63:
                agent = int(agent)
            elif not isinstance(agent, str):
                raise InvalidData(f"agent: expected a str or an int, got {reprlib.repr(agent)}.")
            if agent in self._record.lanes:
                raise InvalidData(f"agent {agent!r} has joined already.")
            if role is None and len(roles) == 1:
                role = roles[0]
            if role not in roles:
                raise InvalidData(
                    f"role: expected one of {roles}, got {role!r}.{suggest(role, roles)}"
                )
            self._session.join(self._record, agent, roles.index(role))

    def leave(
        self,
        agent: Agent,
        observation: Any,
        reward: float = 0.0,
        *,
        terminated: bool,
        mask: Any = None,
        info: Mapping[str, Any] | None = None,
    ) -> None:
        """Takes one agent out, with its last observation and reward. It may join again.

        If it is terminated, the observation may be None.
        """
        with self._session.lock, self._session.reporting:
            self._check_open_with_agents("leave")
            lane, kind = self._record.lane(agent), _last_kind(terminated)
            last = self._placeholder(lane, kind) if observation is None else observation
            row = Row(lane, kind, last, reward, mask, info)
            self._session.tell(PendingRows(self._session.packer.pack([row])))

    def record_in(self, session: Session) -> Record | None:
        """For `Client.act`: the episode's state, if it belongs to that client's session."""
        return self._record if session is self._session else None

    def __enter__(self) -> "Episode":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        """Abandons an episode that has not ended: its steps train, its return does not count."""
        # The lock's holder may be waiting for a server, and Ctrl-C must not wait with it.
        exiting = isinstance(error, KeyboardInterrupt | SystemExit)
        if not self._record.closed and self._session.lock.acquire(blocking=not exiting):
            try:
                if not self._record.closed:
                    end = messages.End(episode=self._record.number, abandoned=True)
                    self._session.tell(PendingRows(ends={self._record: end}))
            finally:
                self._session.lock.release()
        return isinstance(error, EpisodeAborted) and self._record.aborted

    def _check_open_with_agents(self, call: str) -> None:
        self._record.check_open()
        if not self._record.multi_agent:
            raise InvalidData(f"{call}() is for several agents. Give connect() their roles.")

    def _last_rows(
        self, observation: Any, reward: Any, terminated: Any, mask: Any, info: Any
    ) -> list[Row]:
        masks = self._record.by_agent(mask, "mask")
        observations = self._record.by_agent(observation, "observation")
        rewards = self._record.by_agent(reward, "reward")
        infos = self._record.by_agent(info, "info")
        rows = []
        for agent, lane in self._record.lanes.items():
            if isinstance(terminated, Mapping):
                kind = _last_kind(terminated.get(agent), f"terminated[{agent!r}]")
            else:
                kind = _last_kind(terminated)
            last = observations[agent] if agent in observations else self._placeholder(lane, kind)
            rows.append(
                Row(lane, kind, last, rewards.get(agent, 0.0), masks.get(agent), infos.get(agent))
            )
        return rows

    def _placeholder(self, lane: Lane, kind: Kind) -> Any:
        """An observation for a last row that came with none."""
        layout = self._session.packer.observations[lane.role]
        if lane.latest is None:
            # It never acted, so nothing learns from this row; it carries the reward.
            return layout.join([leaf.nearest_to_zero() for leaf in layout.leaves])
        if kind != messages.TERMINATED:
            raise InvalidData(
                f"observation: agent {lane.agent!r} is missing. An agent that is cut short needs "
                "its last observation, from which the rest of its return is estimated."
            )
        columns, index = lane.latest
        return layout.join([column[index] for column in columns])


def act_single(
    session: Session,
    records: Sequence[Record],
    observations: Sequence[Any],
    rewards: Sequence[Any],
    masks: Sequence[Any] | None,
    infos: Sequence[Any] | None,
    states: Sequence[Any] | None = None,
) -> list[Any]:
    """Returns the actions for episodes with one agent each, which need no Request."""
    lanes = []
    for record in records:
        if record.closed:
            record.check_open()
        lanes.append(record.lanes[None])
    pack = session.packer.pack_single_agent
    session.ask(pack(lanes, observations, rewards, masks, infos, states))
    actions = []
    for lane in lanes:
        if lane.record.closed:
            lane.record.check_open()
        actions.append(lane.action)
    return actions


def _last_kind(terminated: Any, name: str = "terminated") -> Kind:
    if not isinstance(terminated, numbers.Integral | np.bool_) or terminated not in (0, 1):
        raise InvalidData(f"{name}: expected True or False, got {reprlib.repr(terminated)}.")
    return messages.TERMINATED if terminated else messages.TRUNCATED
