"""Stands in for a connection and its server: it notes each Step, and answers as the plan says."""

import time

import numpy as np

from bridge_client.checking import ranges
from bridge_client.checking.plan import Plan
from bridge_client.checking.ranges import Ranges
from bridge_client.checking.report import Finding, counted
from bridge_client.checking.roles import FlatRole
from bridge_client.checking.traces import LaneTrace, Trace
from bridge_client.errors import ServerStopped
from bridge_client.steps.rows import LAST_KINDS
from bridge_client.wire import VERSION, messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Layout
from bridge_client.wire.limits import Limits
from bridge_client.wire.masks import unpack_masks

# A check stops at any of these, whatever is left to do.
MAX_SECONDS = 120.0
MAX_MESSAGES = 30_000
MAX_ROWS = 300_000


class CheckServer:
    address = "the check"
    sent_at = None

    def __init__(self, declaration: Declaration, seed: int, episodes: int | None) -> None:
        limits = Limits()
        self.welcome = messages.Welcome(
            version=VERSION,
            max_message_bytes=limits.message_bytes,
            max_open_episodes=limits.open_episodes,
        )
        #: The time between its calls.
        self.simulator_s = 0.0
        self._multi_agent = declaration.multi_agent
        self._roles = [FlatRole(declaration, index) for index in range(len(declaration.roles))]
        self._plan = Plan(self._roles, seed)
        self._ranges = [Ranges(role.observations, role.prefix) for role in self._roles]
        self._state = None
        if declaration.state_space is not None:
            self._state = Ranges(Layout(declaration.state_space, "state"), "")
        self._wanted_episodes = episodes
        self._open: dict[int, Trace] = {}
        self._lanes: dict[int, tuple[Trace, LaneTrace]] = {}
        self._most_open = self._ended = self._messages = 0
        self._largest_reward = 0.0
        self._done = False
        self._started = self._answered = time.perf_counter()

    def begin(self, episode: int, copy: int) -> int:
        """Returns the seed of an episode that starts."""
        trace = self._open[episode] = self._plan.begin(copy)
        self._most_open = max(self._most_open, len(self._open))
        return trace.trial.seed

    def exchange(self, step: messages.Step) -> messages.Reply:
        self.simulator_s += time.perf_counter() - self._answered
        if self._done or self._is_spent():
            raise ServerStopped("The check is over.")
        self._messages += 1
        reply = messages.Reply()
        for join in sorted(step.joins, key=lambda join: join.lane):
            trace = self._open[join.episode]
            self._lanes[join.lane] = trace, trace.join(self._roles[join.role])
        for number, reward in zip(step.rewards.lanes, step.rewards.values, strict=True):
            self._lanes[number][1].carried_reward += reward
        for rows in step.rows:
            self._note_rows(rows)
            if messages.ACT in rows.kinds:
                reply.actions.append(self._answer(rows))
        if self._state is not None and step.states.episodes:
            count = len(step.states.episodes)
            self._state.add(self._state.layout.unpack(step.states.columns, count))
        for end in step.ends:
            self._note_end(end)
        self._answered = time.perf_counter()
        if self._done:
            raise ServerStopped("The check is over.")
        return reply

    def location(self) -> str:
        """A sentence that says how to get to where the simulator is, if that is known."""
        if self._most_open != 1:
            return ""
        trace = self._plan.traces[-1]
        return f" That was after {counted(trace.steps, 'action')}, with seed {trace.trial.seed}."

    def conclude(self) -> tuple[list[Finding], list[str]]:
        """The findings, and what could not be examined."""
        findings, skipped = self._plan.conclude()
        states = [] if self._state is None else [self._state]
        for seen in (*self._ranges, *states):
            findings += seen.outside()
        if self._plan.has_enough_data:
            several_steps = any(trace.steps > 1 for trace in self._plan.traces)
            for seen in (*self._ranges, *states):
                findings += seen.unfit(several_steps=several_steps and seen not in states)
            findings += ranges.reward_scale(self._largest_reward)
        else:
            skipped.append("constant and badly scaled inputs, because too little was played.")
        if self._is_spent() and not any(trace.whole for trace in self._plan.traces):
            longest = counted(max((trace.steps for trace in self._plan.traces), default=0), "step")
            findings.append(
                Finding(
                    "warning",
                    "time-limit",
                    f"No episode ended within {longest}. Until one does, there is no return.",
                    "Give episodes a time limit, and end them with terminated=False. If they do "
                    "end later, give the check as long as it takes with --episodes 20.",
                )
            )
        return findings, skipped

    def _is_spent(self) -> bool:
        return self._wanted_episodes is None and (
            self._answered - self._started > MAX_SECONDS
            or self._messages >= MAX_MESSAGES
            or sum(seen.rows for seen in self._ranges) >= MAX_ROWS
        )

    def _note_rows(self, rows: messages.Rows) -> None:
        role = self._roles[rows.role]
        columns = role.observations.unpack(rows.observations, len(rows.lanes))
        self._ranges[rows.role].add(columns)
        features = role.features(columns, rows.rewards)
        for number, kind, row in zip(rows.lanes, rows.kinds, features, strict=True):
            trace, lane = self._lanes.pop(number) if kind in LAST_KINDS else self._lanes[number]
            # A lone agent's first reward follows no action, and the server ignores it.
            row[-1] = row[-1] + lane.carried_reward if lane.rows or self._multi_agent else 0.0
            self._largest_reward = max(self._largest_reward, abs(row[-1]))
            lane.rows.append(row)
            lane.carried_reward, lane.terminated = 0.0, kind == messages.TERMINATED
            trace.steered &= kind == messages.ACT or kind in LAST_KINDS

    def _answer(self, rows: messages.Rows) -> messages.Actions:
        role = self._roles[rows.role]
        acting = np.equal(rows.kinds, messages.ACT)
        numbers = [number for number, acts in zip(rows.lanes, acting, strict=True) if acts]
        masks = None
        if rows.masks:
            every = unpack_masks(role.actions, rows.masks, acting)
            masks = [None if mask is None else mask[acting] for mask in every]
        lanes = [self._lanes[number][1] for number in numbers]
        columns = role.choose(np.array([lane.draw() for lane in lanes]), masks)
        flat = np.concatenate([column.reshape(len(lanes), -1) for column in columns], axis=1)
        for lane, action in zip(lanes, flat, strict=True):
            lane.actions.append(action)
        packed = [column.tobytes() for column in columns]
        return messages.Actions(role=rows.role, lanes=numbers, columns=packed)

    def _note_end(self, end: messages.End) -> None:
        trace = self._open.pop(end.episode)
        trace.closed, trace.whole = True, not end.abandoned
        self._plan.note(trace)
        self._ended += 1
        if self._wanted_episodes is None:
            self._done = self._plan.complete
        else:
            self._done = self._ended >= self._wanted_episodes

    # The rest of what a Session asks of its connection.

    def dial(self) -> None:
        pass

    def check_size(self, size: int, envelope: int) -> int:
        return size

    def disown(self) -> None:
        pass

    def prepare_to_leave(self) -> bool:
        return True

    def close(self) -> None:
        pass
