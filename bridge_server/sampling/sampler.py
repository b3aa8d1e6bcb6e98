"""The hub's consumer in training: it answers whichever lanes wait for an action, in batches.

It serves only inside `run` and `serving`, so the algorithm decides when simulators wait; those with
a deadline are always served. The work itself is done on the gateway's thread, as each message
arrives.
"""

import contextlib
import math
import time
from collections import ChainMap
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from bridge_client.errors import BridgeError, InvalidData
from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Columns
from bridge_server import process
from bridge_server.errors import SettingError, TrainingDiverged
from bridge_server.games.pool import PastSelf
from bridge_server.hub.admission import Unready, Unsuited
from bridge_server.hub.arrival import ENDING, Applied, Arrival, Block
from bridge_server.hub.client import ConnectedClient, Lane
from bridge_server.hub.consumer import Consumer, Decision
from bridge_server.hub.hub import Hub
from bridge_server.policy.policy_map import PolicyMap
from bridge_server.sampling.actor import Policy, Rows
from bridge_server.sampling.batching import batch_again, batch_rows
from bridge_server.sampling.evaluation import Evaluation
from bridge_server.sampling.matchmaker import Matchmaker
from bridge_server.sampling.metrics import Metrics, Outcome
from bridge_server.sampling.publisher import Publisher
from bridge_server.sampling.rollout import IMPLAUSIBLE, Rollout, RolloutCollector
from bridge_server.sampling.screening.screen import Screen
from bridge_server.sampling.states import require_states

# A lane that has been silent for this long gives up the steps that it has.
_SILENCE_S = 5.0
# Simulators with a deadline cannot be held back, so their oldest steps go when this many wait.
_BACKLOG_BATCHES, _LEAST_BACKLOG = 4, 10_000


class Watcher(Protocol):
    """Follows whole episodes, where the sampler follows lanes."""

    def observe(
        self, rows: Sequence[Rows], ended: Mapping[Any, bool], states: Mapping[Any, Columns]
    ) -> None:
        """Both mappings are by episode. One that has `ended` has False if it broke off."""

    def acted(self, rows: Rows, actions: Columns) -> None: ...

    def reject(self, episodes: Iterable[Any]) -> None:
        """The steps into and out of their next rows are not to be learned from."""


class Sampler(Consumer):
    """It admits clients from the start, and can `run` once it has been given policies."""

    policy_map: PolicyMap
    _screen: Screen

    def __init__(
        self,
        hub: Hub,
        metrics: Metrics,
        map_policies: Callable[[Declaration], PolicyMap],
        trains_team: bool = False,
    ) -> None:
        self.hub = hub
        self.metrics = metrics
        self.collector = RolloutCollector(metrics)
        self.policies: Mapping[str, Policy] = {}
        self.watcher: Watcher | None = None
        # With False, every episode is an evaluation.
        self.trains = True
        # With True, clients that act by themselves draw their actions even so.
        self.samples = False
        # With True, logged steps and those from too old a policy are dropped.
        self.on_policy = False
        self.max_policy_lag = math.inf
        # How many steps the learner takes at a time.
        self.batch_steps = math.inf
        # With True, a rollout is the learner's batch, so an evaluation must not make it grow.
        self.rollout_is_batch = False
        self._map_policies, self._trains_team = map_policies, trains_team
        self._publisher = Publisher()
        # Rows that have been observed, and get their actions when their clients are next served.
        self._held: list[Rows] = []
        # A Step is answered early only while the rollout stays below this many steps.
        self._early_below = 0.0
        self._evaluation: Evaluation | None = None
        # None until the first `run`, before which the weights may not be the run's.
        self._enough: Callable[[], bool] | None = None
        # Whether `run` waits for that.
        self._awaited = False
        self._failure: Exception | None = None
        self._swept_at = 0.0
        self._clocked_at = time.monotonic()
        # Who holds the run up. An update does not, while simulators are served all the same.
        self._waits_for = "learner"

    @property
    def rollout(self) -> Rollout:
        return self.collector.rollout

    def set_policies(self, policies: Mapping[str, Policy], export: Callable[[int], bytes]) -> None:
        """`export` takes the step count, and gives the file for clients that act by themselves."""
        self.policies = self.collector.policies = policies
        self.collector.policy_map = self.policy_map
        self._screen = Screen(self.policy_map.declaration)
        self._publisher.export = lambda: export(self.metrics.env_steps)

    def start_self_play(self, matchmaker: Matchmaker) -> None:
        self.collector.matchmaker = matchmaker
        self.policies = self.collector.policies = ChainMap(dict(self.policies), matchmaker.policies)

    def set_pool(self, pool: Sequence[PastSelf]) -> None:
        """To be called within a pause."""
        assert self.collector.matchmaker is not None
        self.collector.matchmaker.set_pool(pool)

    def paused(self) -> contextlib.AbstractContextManager[Any]:
        """Within it no Step is taken in, so that what the sampler uses can be read or changed."""
        return self.hub.lock

    def note_new_weights(self) -> None:
        """To be called within the same pause in which the weights changed."""
        self._publisher.note_new_weights()
        self.collector.note_new_weights({lane for rows in self._held for lane in rows.lanes})

    def set_task(self, options: Mapping[str, Any]) -> None:
        """Lays an algorithm's own episode options over the run's."""
        self.hub.set_task(options)

    def check_running(self) -> None:
        """Raises if the run has been stopped, or has failed."""
        self.hub.check_running()

    def fail(self, error: Exception) -> None:
        """Has `run` raise it."""
        self._failure = self._failure or error

    def recover(self) -> None:
        """Goes on after a divergence, with other weights. The lanes that waited still do."""
        if isinstance(self._failure, TrainingDiverged):
            self._failure = None

    def expects_steps(self, patience_s: float) -> bool:
        """Whether steps wait, or some client has been heard from within `patience_s`."""
        idle = (client["idle_s"] for client in self.hub.describe_clients())
        return min(idle, default=math.inf) < patience_s or bool(self.hub.unread())

    def status(self) -> dict[str, Any]:
        with self.paused():
            unread = sum(arrival.agent_steps for arrival in self.hub.unread())
            return {
                **self.metrics.report(),
                "steps": self.metrics.step_counts.report(unread),
                "simulators": self.hub.describe_clients(),
                "out_of_bounds": dict(self.hub.watch.counts),
            }

    def run(
        self, enough: Callable[[], bool], timeout_s: float | None = None, least_steps: float = 0
    ) -> bool:
        """Serves simulators until there is `enough`. Returns False at the timeout.

        A rollout of fewer than `least_steps` is never enough.
        """
        with self.paused():
            if self._evaluation is None:
                self.collector.close_reservoir()
            self._enough, self._awaited = enough, True
            if all(policy.actor.decides_early for policy in self.policies.values()):
                self._early_below = least_steps
            try:
                self.serve()
                return self.hub.wait_for(self._is_over, timeout_s)
            finally:
                self._stop_serving()

    @contextlib.contextmanager
    def serving(self, enough: Callable[[], bool]) -> Iterator[None]:
        """Serves simulators while the block runs, up to the step at which `run` would stop."""
        with self.paused():
            self._enough = enough
            self.serve()
        try:
            yield
        finally:
            with self.paused():
                self._stop_serving()

    def take_rollout(self, *, cut_all: bool) -> Rollout:
        """Hands over what has been collected, with `cut_all` down to each lane's latest step."""
        with self.paused():
            self.collector.close_reservoir()
            if cut_all:
                self.collector.cut_each()
            return self.collector.take_rollout()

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
        with self.paused():
            evaluation = self._evaluation = Evaluation(episodes, longest)
            if self.rollout_is_batch:
                self.collector.open_reservoir(self.batch_steps)
            try:
                self.run(lambda: evaluation.is_over() or stop(), timeout_s)
            finally:
                self._evaluation = None
        return evaluation.outcomes[:episodes]

    def needs_states(self) -> bool:
        return self.trains and (self._trains_team or self.policy_map.critic_state_space is not None)

    def admit(self, declaration: Declaration) -> None:
        try:
            self.policy_map = self._map_policies(declaration)
        except BridgeError as error:
            if isinstance(error, SettingError):  # No other simulator would fare better.
                self.hub.fail(error)
            raise Unsuited(str(error)) from None

    def check_step(self, arrival: Arrival) -> None:
        for lane in arrival.joined:
            try:
                self.policy_map.policy_for(lane.role, lane.agent, remember=False)
            except Exception as error:  # A user's mapping function may raise anything.
                raise InvalidData(f"agent {lane.agent!r} has no policy: {error!r}") from None
        if self._trains_team and self.policy_map.declaration.state_space is not None:
            require_states(arrival, "declare no state_space")
        elif self.trains and self.policy_map.critic_state_space is not None:
            require_states(arrival, "set model.privileged_critic=false")

    def add_policy(self, client: ConnectedClient, reply: messages.Reply) -> None:
        if self.collector.matchmaker is not None:
            raise Unsuited(
                "Only the server has self_play's opponents. Use --inference-mode remote."
            )
        publisher, clients = self._publisher, self.hub.clients.values()
        if not publisher.is_prepared and not all(each.local for each in clients):
            publisher.prepare(then=self.hub.send_policies)  # The others must not wait for it.
        if publisher.is_preparing:
            raise Unready("the policy's file is being made")
        self._publisher.add_policy(client, reply, self.batch_steps / len(self.hub.clients))
        reply.evaluate = self._evaluation is not None or not (self.trains or self.samples)

    def decide_early(self, arrival: Arrival) -> Decision | None:
        steps, asks = 0, False
        for block in arrival.blocks:
            if block.actions is not None or block.ticks:
                return None
            steps += len(block.lanes)
            asks = asks or messages.ACT in block.kinds
        busy = self._held or self._failure or arrival.later_states
        if busy or not (asks and self._has_room(steps)) or self._screen.doubts(arrival):
            return None
        return self._decide(arrival, None)

    def serve(self) -> None:
        if self._enough is None:
            return
        hub, everyone = self.hub, False
        self._clock(self._waits_for)
        try:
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
        self._waits_for = "simulator" if everyone else "learner"
        if self._awaited and (self._failure is not None or not everyone):
            hub.wake()

    def _stop_serving(self) -> None:
        self._clock(self._waits_for)
        self._enough, self._awaited, self._early_below = _always, False, 0
        self._waits_for = "learner"

    def _clock(self, part: str, now: float | None = None) -> None:
        """Books the time since the previous call."""
        now = now or time.monotonic()
        self.metrics.add_time(part, self._clocked_at, now)
        self._clocked_at = now

    def _is_over(self) -> bool:
        if self._failure is not None:
            raise self._failure
        if self._evaluation is not None:
            self.serve()  # Those held back may be needed now, with no new arrival to say so.
        if (now := time.monotonic()) > self._swept_at + 1:
            # Lanes that were held back through a long update have had no chance to speak yet.
            listened, self._swept_at = now - self._swept_at < _SILENCE_S - 2, now
            self._clock(self._waits_for)
            if listened and self.collector.cuts_silent:
                self.collector.cut_silent(now - _SILENCE_S)
        return self._enough is None or self._enough()

    def _has_room(self, steps: int) -> bool:
        return self.collector.rollout.env_steps + steps < self._early_below

    def _decide(self, arrival: Arrival, like: Rows | None) -> Decision | None:
        """With `like`, the arrival holds the lanes of those rows again, and nothing else."""
        try:
            if like is None:
                batches = self._batch([arrival])
            elif self._has_room(len(like.lanes)):
                batches = [batch_again(like, arrival.blocks[0], self.policies[like.policy])]
            else:
                return None
            answers = []
            for rows in batches:
                if rows.kinds[0] == messages.ACT:
                    policy = self.policies[rows.policy]
                    actions = policy.actions.to_simulator(policy.actor.decide(rows))
                    answers.append((rows.lanes, actions))
        except Exception as error:
            self._failure = error
            return None
        return Decision(answers, lambda: self._take_in_answered(arrival, batches))

    def _take_in_answered(
        self, arrival: Arrival, batches: list[Rows]
    ) -> Callable[[Arrival], Decision | None] | None:
        self._clock("simulator", arrival.client.heard_at)
        try:
            asked = self._take_in([arrival], batches)
            for rows in asked:
                self._act(rows)
        except Exception as error:
            self._failure = error
            return None
        self._clock("inference")
        like = asked[0]
        # A Step with no state might be refused, if this one had some.
        if len(asked) > 1 or like.masked or arrival.states or not self._has_room(len(like.lanes)):
            return None
        self.policies[like.policy].actor.anticipate(like)
        return lambda again: self._decide(again, like)

    def _answer(self, everyone: bool) -> None:
        held, self._held = self._held, []
        for index, rows in enumerate(held):
            if everyone or rows.lanes[0].episode.client.real_time:
                try:
                    chosen = self._act(rows)
                except TrainingDiverged:
                    self._held += held[index:]
                    raise
                self.hub.answer(rows.lanes, self.policies[rows.policy].actions.to_simulator(chosen))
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
            if self._needs_ticks(arrival) or self._screen.doubts(arrival):
                apart += arrival.by_tick()
            else:
                together.append(arrival)
        self._held += self._take_in(together, self._batch(together))
        for arrival in apart:
            self._held += self._take_in_tick(arrival)
        if any(arrival.client.real_time for arrival in arrivals):
            process.switch_threads_quickly()
            backlog = max(_BACKLOG_BATCHES * self.batch_steps, _LEAST_BACKLOG)
            if self.rollout.env_steps > backlog:
                self.collector.drop_oldest(keep=int(backlog) // 2)

    def _take_in_tick(self, arrival: Arrival) -> list[Rows]:
        spoilt: list[Lane] = []
        self._begin([arrival])
        if self._screen.doubts(arrival):
            arrival, spoilt = self._screen.clean(arrival)
            for lane in spoilt:
                self.collector.reject(lane, IMPLAUSIBLE)
            if self.watcher is not None:
                self.watcher.reject({lane.episode for lane in spoilt if lane.episode.train})
        batches = batch_rows([arrival], self.policies, self.collector.policy_of)
        return self._take_in([arrival], batches, spoilt)

    def _needs_ticks(self, arrival: Arrival) -> bool:
        """Whether it must be taken tick by tick. A local client's plain steps need not be."""
        if not arrival.has_ticks():
            return False
        if arrival.client.multi_agent or len(arrival.blocks) != 1:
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

    def _batch(self, arrivals: list[Arrival]) -> list[Rows]:
        self._begin(arrivals)
        return batch_rows(arrivals, self.policies, self.collector.policy_of)

    def _begin(self, arrivals: list[Arrival]) -> None:
        """Takes in what comes before their rows."""
        for arrival in arrivals:
            for applied in arrival.applied:
                self._amend(applied)
            for episode in arrival.started:
                episode.train &= self.trains
                if self._evaluation is not None:
                    self._evaluation.consider(episode)

    def _take_in(
        self, arrivals: list[Arrival], batches: list[Rows], spoilt: Container[Lane] = ()
    ) -> list[Rows]:
        """Returns the batches that ask for actions."""
        collector, asking, due = self.collector, [], []
        if batches:
            self.metrics.start_clock()
        for rows in batches:
            self.policies[rows.policy].actor.observe(rows)
        if self.watcher is not None:
            self.watcher.observe(
                [rows for rows in batches if rows.train],
                {own: not own.abandoned for arrival in arrivals for own in arrival.ended},
                {own: state for arrival in arrivals for own, state in arrival.states.items()},
            )
        for rows in batches:
            due += collector.count(rows)
            if rows.given is not None:
                try:
                    self._act(rows)
                except TrainingDiverged as error:
                    self.hub.fail(error)  # These arrivals are half taken in, so it is final.
                    raise
            elif rows.kinds[0] == messages.ACT:
                asking.append(rows)
        for rows in batches:
            if rows.kinds[0] != messages.ACT:
                collector.end_lanes(rows)
        if due:
            collector.cut_each(due)
        for arrival in arrivals:
            for block in arrival.blocks:
                judged = self.on_policy and block.actions is not None
                if block.ticks is None and (judged or collector.unfit):
                    oldest = self._publisher.version - self.max_policy_lag if judged else None
                    collector.mark_unfit(block, oldest, spoilt)
            self._screen.follow(arrival)
            collector.settle(arrival)
            if self._evaluation is not None:
                self._evaluation.watch(arrival)
        return asking

    def _amend(self, applied: Applied) -> None:
        for index, lane in enumerate(applied.lanes):
            if not lane.episode.train:
                continue
            if not (policy := self.policies[name := self.collector.policy_of(lane)]).is_past:
                actions = policy.actions.to_model([column[[index]] for column in applied.actions])
                policy.actor.amend(lane, actions)
                self.collector.note_amended(lane)
                if self.watcher is not None:
                    self.watcher.acted(Rows(name, [lane], True, [], [], [], None, []), actions)


def _always() -> bool:
    return True
