"""A session with no server: it notes each row, and answers as the plan says."""

import time

import numpy as np

from bridge_client.checking import ranges
from bridge_client.checking.plan import Plan
from bridge_client.checking.ranges import Ranges
from bridge_client.checking.report import Finding, counted
from bridge_client.checking.roles import FlatRole
from bridge_client.checking.traces import LaneTrace, Trace
from bridge_client.errors import ServerStopped
from bridge_client.sessions.base import Session
from bridge_client.steps.records import Lane, Record
from bridge_client.steps.rows import LAST_KINDS, Packed, PendingRows
from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Columns, Layout
from bridge_client.wire.limits import Limits

# A check stops at any of these, whatever is left to do.
MAX_SECONDS = 120.0
MAX_CALLS = 30_000
MAX_ROWS = 300_000


class CheckSession(Session):
    welcome = messages.Welcome(max_open_episodes=Limits().open_episodes)

    def __init__(self, declaration: Declaration, seed: int, episodes: int | None) -> None:
        super().__init__(declaration, None)
        #: The time between its calls.
        self.simulator_s = 0.0
        self._roles = [FlatRole(declaration, index) for index in range(len(declaration.roles))]
        self._plan = Plan(self._roles, seed)
        self._ranges = [Ranges(role.observations, role.prefix) for role in self._roles]
        self._state = None
        if declaration.state_space is not None:
            self._state = Ranges(Layout(declaration.state_space, "state"), "")
        self._wanted_episodes = episodes
        self._traces: dict[Record, Trace] = {}
        self._lane_traces: dict[Lane, LaneTrace] = {}
        self._most_open = self._ended = self._calls = 0
        self._largest_reward = self._first_reward = 0.0
        self._done = self._stopped = False
        self._started = self._answered = time.perf_counter()

    def open(self, train: bool, copy: int | None = None) -> Record:
        self.ask(PendingRows())  # So that no episode begins when the check is over.
        record = super().open(train, copy)
        trace = self._traces[record] = self._plan.begin(record.copy)
        record.seed = trace.trial.seed
        self._most_open = max(self._most_open, len(self._traces))
        return record

    def ask(self, pending: PendingRows, *, partial: bool = False) -> None:
        self.check_open()
        if self._done or self._is_spent():
            self._stopped = True
            raise ServerStopped("The check is over.")
        self._calls += 1
        self._take(pending)
        self._hand_out(pending)

    def tell(self, pending: PendingRows) -> None:
        super().tell(pending)
        if not self._stopped:
            self._take(pending)

    def ignore_seeds(self) -> None:
        self._plan.takes_seeds = False

    def location(self) -> str:
        """A sentence that says how to get to where the simulator is, if that is known."""
        if self._most_open != 1 or not self._plan.takes_seeds:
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
        if self._first_reward:
            findings.append(
                Finding(
                    "warning",
                    "first-reward",
                    f"An episode's first observation came with the reward {self._first_reward:.6g}"
                    ", which follows no action and is left out.",
                    "Set the reward to 0 at each reset, and send the last one with episode.end().",
                )
            )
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
            or self._calls >= MAX_CALLS
            or sum(seen.rows for seen in self._ranges) >= MAX_ROWS
        )

    def _take(self, pending: PendingRows) -> None:
        """Notes a call, and chooses the actions that it asks for."""
        self.simulator_s += time.perf_counter() - self._answered
        mentioned = {*pending.rewards, *(lane for packed in pending.rows for lane in packed.lanes)}
        for lane in sorted(mentioned.difference(self._lane_traces), key=lambda lane: lane.number):
            self._lane_traces[lane] = self._traces[lane.record].join(self._roles[lane.role])
        for lane, reward in pending.rewards.items():
            self._lane_traces[lane].carried_reward += reward
        for packed in pending.rows:
            self._note_rows(packed)
            if packed.kinds[0] == messages.ACT:
                packed.actions = self._choose(packed)
        if self._state is not None:
            for _, columns in pending.states:
                self._state.add(columns)
        for record, end in pending.ends.items():
            self._note_end(self._traces.pop(record), end)
        self._answered = time.perf_counter()

    def _note_rows(self, packed: Packed) -> None:
        self._ranges[packed.role].add(packed.columns)
        features = self._roles[packed.role].features(packed.columns, packed.rewards)
        for lane, kind, row in zip(packed.lanes, packed.kinds, features, strict=True):
            seen = self._lane_traces.pop(lane) if kind in LAST_KINDS else self._lane_traces[lane]
            if seen.rows or lane.record.multi_agent:
                row[-1] += seen.carried_reward
            else:  # A lone agent's first reward follows no action, and the server leaves it out.
                self._first_reward, row[-1] = self._first_reward or row[-1], 0.0
            self._largest_reward = max(self._largest_reward, abs(row[-1]))
            seen.rows.append(row)
            seen.carried_reward, seen.terminated = 0.0, kind == messages.TERMINATED
            self._traces[lane.record].steered &= kind != messages.LOGGED

    def _choose(self, packed: Packed) -> Columns:
        lanes = [self._lane_traces[lane] for lane in packed.lanes]
        draws = np.array([lane.draw() for lane in lanes])
        columns = self._roles[packed.role].choose(draws, packed.masks)
        flat = np.concatenate([column.reshape(len(lanes), -1) for column in columns], axis=1)
        for lane, action in zip(lanes, flat, strict=True):
            lane.actions.append(action)
        return columns

    def _note_end(self, trace: Trace, end: messages.End) -> None:
        trace.closed, trace.whole, trace.stats = True, not end.abandoned, dict(end.stats)
        self._plan.note(trace)
        self._ended += 1
        if self._wanted_episodes is None:
            self._done = self._plan.complete
        else:
            self._done = self._ended >= self._wanted_episodes
