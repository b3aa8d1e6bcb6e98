"""Answers whichever lanes wait for an action, in batches, and gathers their steps as chunks.

It serves only inside `run`, so simulators wait while the learner updates; those with a deadline
are always served. The work itself is done on the gateway's thread, as each message arrives.
"""

import math
import sys
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from bridge_client.wire import messages
from bridge_client.wire.layout import Columns
from bridge_server.hub.client import ConnectedClient
from bridge_server.hub.hub import Hub
from bridge_server.hub.lanes import ENDING, Applied, Arrival, Block, Episode, Lane
from bridge_server.policy.policy_map import PolicyMap
from bridge_server.sampling.actor import Policy, Rows
from bridge_server.sampling.batching import gather
from bridge_server.sampling.evaluation import Evaluation
from bridge_server.sampling.expectation import Expectation
from bridge_server.sampling.metrics import Metrics, Outcome
from bridge_server.sampling.publisher import Publisher
from bridge_server.sampling.rollout import Rollout, RolloutCollector

# A lane that has been silent for this long gives up the steps that it has.
_STALLED_S = 5.0
# Simulators with a deadline cannot be held back, so their oldest steps go when this many wait.
_BACKLOG_BATCHES, _LEAST_BACKLOG = 4, 10_000
# By default the learner's Python code keeps the gateway's thread waiting for 5 ms at each turn.
_SWITCH_INTERVAL_S = 0.0002


class Watcher(Protocol):
    """Follows whole episodes, where the sampler follows lanes."""

    def observe(self, arrivals: Sequence[Arrival], rows: Sequence[Rows]) -> None: ...

    def acted(self, rows: Rows, actions: Columns) -> None: ...


class Models(Protocol):
    policies: dict[str, Policy]

    def export(self, env_steps: int) -> bytes: ...


class Sampler:
    def __init__(self, hub: Hub, policy_map: PolicyMap, metrics: Metrics) -> None:
        self.hub = hub
        self.policy_map = policy_map
        self.metrics = metrics
        self.collector = RolloutCollector(policy_map, metrics.step_counts)
        self.policies: dict[str, Policy] = {}
        self.watcher: Watcher | None = None
        # With False, every episode is an evaluation.
        self.trains = True
        # With True, logged steps and those from too old a policy are dropped.
        self.on_policy = False
        self.max_policy_lag = math.inf
        # How many steps the learner takes at a time.
        self.batch_steps = math.inf
        self._publisher = Publisher(lambda: self._models.export(metrics.env_steps))
        # Rows that have been observed, and get their actions when their clients are next served.
        self._held: list[Rows] = []
        # The batches of an arrival that has been answered ahead, until it is taken in.
        self._foreseen: list[Rows] = []
        self._expectation: Expectation | None = None
        self._least_steps = 0.0
        self._evaluation: Evaluation | None = None
        self._enough: Callable[[], bool] = _always
        self._failure: Exception | None = None
        self._swept_at = 0.0
        self._clocked_at = time.monotonic()

    @property
    def rollout(self) -> Rollout:
        return self.collector.rollout

    def equip(self, models: Models) -> None:
        self._models = models
        self.policies = self.collector.policies = models.policies

    def note_new_weights(self) -> None:
        """To be called under the same hold of the hub's lock in which the weights changed."""
        self._publisher.note_new_weights()
        self.collector.note_new_weights({lane for rows in self._held for lane in rows.lanes})

    def run(
        self, enough: Callable[[], bool], timeout_s: float | None = None, least_steps: float = 0
    ) -> bool:
        """Serves simulators until there is `enough`. Returns False at the timeout.

        While the rollout stays below `least_steps`, a Step may be answered before it is counted.
        """
        with self.hub.lock:
            self._enough, self.hub.on_arrivals, self.hub.brief = enough, self._serve, self._brief
            if all(policy.actor.decides_early for policy in self.policies.values()):
                self._least_steps, self.hub.foresee = least_steps, self._foresee
            self._clock("learner")
            try:
                self._serve()
                return self.hub.wait_for(self._is_over, timeout_s)
            finally:
                self._enough, self.hub.foresee, self.hub.expect = _always, None, None
                self._clock("simulator")

    def reap(self, *, cut_all: bool) -> Rollout:
        """Hands over what has been gathered, with `cut_all` down to each lane's latest step."""
        with self.hub.lock:
            if cut_all:
                self.collector.cut_each()
            return self.collector.reap()

    def evaluate(
        self,
        episodes: int,
        timeout_s: float | None,
        longest: float,
        stop: Callable[[], bool] = lambda: False,
    ) -> list[Outcome]:
        """Turns the next episodes that start into evaluations, and waits for their ends.

        It gives up when an episode has gone on for `longest` steps since the call, or at `stop`.
        """
        with self.hub.lock:
            evaluation = self._evaluation = Evaluation(episodes, longest, _STALLED_S)
            try:
                self.run(lambda: evaluation.is_over() or stop(), timeout_s)
            finally:
                self._evaluation = None
        return evaluation.outcomes[:episodes]

    def _clock(self, part: str) -> None:
        """Books the time since the previous call."""
        now = time.monotonic()
        self.metrics.add_time(part, self._clocked_at, now)
        self._clocked_at = now

    def _brief(self, client: ConnectedClient, reply: messages.Reply) -> None:
        self._publisher.brief(client, reply, self.batch_steps / len(self.hub.clients))
        reply.evaluate = self._evaluation is not None or not self.trains

    def _is_over(self) -> bool:
        if self._failure is not None:
            raise self._failure
        if self._evaluation is not None:
            self._serve()  # Those held back may be needed now, with no new arrival to say so.
        if (now := time.monotonic()) > self._swept_at + 1:
            self._swept_at = now
            self._clock("simulator")
            if self.collector.cuts_silent:
                self.collector.cut_silent(now - _STALLED_S)
        return self._enough()

    def _foresee(self, arrival: Arrival) -> list[tuple[list[Lane], Columns]]:
        steps, asks = self.collector.rollout.env_steps, False
        for block in arrival.blocks:
            if block.actions is not None or block.ticks:
                return []
            steps += len(block.lanes)
            asks = asks or messages.ACT in block.kinds
        busy = self._held or self._failure or self._evaluation or arrival.later_states
        if steps >= self._least_steps or busy or not asks:
            return []
        self._clock("simulator")
        try:
            batches, answers = self._gather([arrival]), []
            for rows in batches:
                if rows.kinds[0] == messages.ACT:
                    policy = self.policies[rows.policy]
                    actions = policy.actions.to_simulator(policy.actor.decide(rows))
                    answers.append((rows.lanes, actions))
        except Exception as error:
            self._failure = error
            return []
        self._foreseen += batches
        return answers

    def _catch_up(self) -> None:
        """Takes in the arrival that has been answered, and prepares for its like."""
        batches = self._foreseen.copy()
        self._foreseen.clear()  # In place: an Expectation adds to this list.
        (arrival,) = self.hub.take()
        self._take_in([arrival], batches)
        asked = self._held[0] if len(self._held) == 1 else None
        self._answer(everyone=True)
        # A Step with no state might be refused, if this one had some.
        if asked is None or asked.masked or arrival.states:
            return
        if self.rollout.env_steps + len(asked.lanes) < self._least_steps:
            if self._expectation is None or self._expectation.lanes is not asked.lanes:
                self._expectation = Expectation(asked, self.policies[asked.policy], self._foreseen)
            self._expectation.prepare()
            self.hub.expect = self._expectation.answer

    def _serve(self) -> None:
        hub, sampling, everyone = self.hub, self._enough is not _always, False
        if not self._foreseen:
            self._clock("simulator" if sampling else "learner")
        try:
            if self._foreseen:
                self._catch_up()
                if hub.expect is not None:  # Nobody else waits, and there is not yet enough.
                    hub.send()
                    return self._clock("inference")
            while self._failure is None:
                everyone = not self._enough()
                self._answer(everyone)
                wanted = self._evaluation.needs if self._evaluation else None
                arrivals = hub.take(wanted) if everyone else hub.take_real_time()
                hub.send()
                if not arrivals:
                    break
                self._absorb(arrivals)
        except Exception as error:
            # It is raised where `run` waits; this may be the gateway's thread.
            self._failure = error
        self._clock("inference")
        if sampling and (self._failure is not None or not everyone):
            hub.lock.notify_all()

    def _answer(self, everyone: bool) -> None:
        held, self._held = self._held, []
        for rows in held:
            if everyone or rows.lanes[0].episode.client.real_time:
                actions = self.policies[rows.policy].actions
                self.hub.answer(rows.lanes, actions.to_simulator(self._act(rows)))
            else:
                self._held.append(rows)

    def _act(self, rows: Rows) -> Columns:
        actions = self.policies[rows.policy].actor.act(rows, self.metrics.env_steps)
        if self.watcher is not None and rows.train:
            self.watcher.acted(rows, actions)
        return actions

    def _absorb(self, arrivals: list[Arrival]) -> None:
        together, apart = [], []
        for arrival in arrivals:
            client = arrival.client
            if client.local:
                client.policy_lag = max(map(self._lag, arrival.blocks), default=client.policy_lag)
            if self._needs_ticks(arrival):
                apart += arrival.by_tick()
            else:
                together.append(arrival)
        self._take_in(together, self._gather(together))
        for arrival in apart:
            self._take_in([arrival], self._gather([arrival]))
        if any(arrival.client.real_time for arrival in arrivals):
            sys.setswitchinterval(min(sys.getswitchinterval(), _SWITCH_INTERVAL_S))
            backlog = max(_BACKLOG_BATCHES * self.batch_steps, _LEAST_BACKLOG)
            if self.rollout.env_steps > backlog:
                self.collector.shed(keep=int(backlog) // 2)

    def _needs_ticks(self, arrival: Arrival) -> bool:
        """Whether it must be taken tick by tick. A local client's plain steps need not be."""
        if not arrival.has_ticks():
            return False
        if arrival.client.multi_agent:
            return True
        (block,) = arrival.blocks
        return not (
            {messages.SAMPLED, *ENDING}.issuperset(block.kinds)
            and all(policy.actor.takes_runs for policy in self.policies.values())
            and self.collector.unfit.keys().isdisjoint(block.lanes)
            and not (self.on_policy and self._lag(block) > self.max_policy_lag)
        )

    def _lag(self, block: Block) -> int:
        if block.draws is None:
            return 0
        versions = block.draws.versions
        return self._publisher.version - int(versions[versions > 0].min())

    def _gather(self, arrivals: list[Arrival]) -> list[Rows]:
        for arrival in arrivals:
            for applied in arrival.applied:
                self._amend(applied)
            for episode in arrival.started:
                episode.train &= self.trains
                if self._evaluation is not None:
                    self._evaluation.consider(episode)
        return gather(arrivals, self.policies, self.collector.policy_of)

    def _take_in(self, arrivals: list[Arrival], batches: list[Rows]) -> None:
        collector = self.collector
        if batches:
            self.metrics.start_clock()
        for rows in batches:
            self.policies[rows.policy].actor.observe(rows)
        if self.watcher is not None:
            self.watcher.observe(arrivals, [rows for rows in batches if rows.train])
        due = []
        for rows in batches:
            due += collector.count(rows)
            if rows.given is not None:
                self._act(rows)
            elif rows.kinds[0] == messages.ACT:
                self._held.append(rows)
        for rows in batches:
            if rows.kinds[0] != messages.ACT:
                self._end_lanes(rows)
        if due:
            collector.cut_each(due)
        for arrival in arrivals:
            self._settle(arrival)

    def _amend(self, applied: Applied) -> None:
        for index, lane in enumerate(applied.lanes):
            if lane.episode.train:
                policy = self.policies[name := self.collector.policy_of(lane)]
                actions = policy.actions.to_model([column[[index]] for column in applied.actions])
                policy.actor.amend(lane, actions)
                self.collector.note_amended(lane)
                if self.watcher is not None:
                    self.watcher.acted(Rows(name, [lane], True, [], [], [], None, []), actions)

    def _end_lanes(self, rows: Rows) -> None:
        for lane in rows.lanes:
            if rows.train and lane.agent is not None and lane.episode.whole:
                self.metrics.add_life(rows.policy, lane.total_reward)
            self.collector.close(lane, truncate=False)

    def _settle(self, arrival: Arrival) -> None:
        board, collector = self.metrics, self.collector
        for block in arrival.blocks if self.on_policy else ():
            if block.ticks is None and (block.actions is not None or collector.unfit):
                self._judge(block)
        training = 0
        for episode in arrival.stepped:
            training += episode.train
        board.env_steps += training
        board.evaluation_steps += len(arrival.stepped) - training
        board.step_counts.received += arrival.agent_steps
        board.deadline_misses += arrival.misses
        collector.add_env_steps(training)
        if self._evaluation is not None:
            self._evaluation.watch(arrival.stepped)
            self._evaluation.running.difference_update(arrival.suspended)
        for lane in arrival.dropped:
            collector.close(lane, truncate=True)
        for episode in arrival.ended:
            self._finish(episode)
        if arrival.suspended:
            # Their client may be dead, so their steps train now. If it comes back, they go on.
            collector.cut_episodes(set(arrival.suspended))

    def _judge(self, block: Block) -> None:
        oldest = self._publisher.version - self.max_policy_lag
        for index, (lane, kind) in enumerate(zip(block.lanes, block.kinds, strict=True)):
            stale = (
                block.draws and kind == messages.SAMPLED and block.draws.versions[index] < oldest
            )
            if kind not in ENDING:
                fault = "logged" if kind == messages.LOGGED else "stale" if stale else None
                self.collector.judge(lane, fault)

    def _finish(self, episode: Episode) -> None:
        outcome = None
        if episode.whole and episode.steps > 0:
            outcome = Outcome(episode.total_reward, episode.steps, episode.stats)
            self.metrics.add_episode(outcome, episode.train)
            if episode.train:
                self.rollout.outcomes.append(outcome)
        if self._evaluation is not None:
            self._evaluation.finish(episode, outcome)


def _always() -> bool:
    return True
