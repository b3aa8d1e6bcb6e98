"""A sampler that collects from runners, so that every training loop works with them."""

import itertools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from ray import cloudpickle

from bridge_client.wire.declaration import Declaration
from bridge_server.errors import ConfigError, TrainingDiverged
from bridge_server.games.pool import PastSelf
from bridge_server.policy.policy_map import PolicyMap
from bridge_server.recording.recorder import Recorder
from bridge_server.rllib.env_runner import BridgeEnvRunner
from bridge_server.rllib.remote import running_stats
from bridge_server.rllib.remote.fleet import Fleet
from bridge_server.rllib.remote.link import Link, RunnerState
from bridge_server.rllib.remote.orders import Orders, Report, Share
from bridge_server.rllib.setup.config_builder import ConfigBuilder
from bridge_server.sampling.evaluation import STALLED_S
from bridge_server.sampling.metrics import Metrics, Outcome
from bridge_server.sampling.rollout import Rollout
from bridge_server.sampling.sampler import Sampler
from bridge_server.transport.listener import Listener

# All runners' quotas together are this part of a batch, which bounds how far it can overshoot.
_QUOTAS_PER_BATCH, _LEAST_QUOTA = 4, 8
# A batch goes ahead without a runner that takes longer than this to hand over its steps.
_HANDOVER_S = 2.0


class RemoteSampler(Sampler):
    """It sends every client on to a runner, and so answers none itself."""

    def __init__(
        self,
        listener: Listener,
        metrics: Metrics,
        map_policies: Callable[[Declaration], PolicyMap],
        builder: ConfigBuilder,
        seed: list[int] | None,
        recorder: Recorder | None,
    ) -> None:
        super().__init__(listener.hub, metrics, map_policies)
        self.fleet = Fleet(listener, builder, seed, recorder)
        self._weights: bytes | None = None
        self._pool: Sequence[PastSelf] = ()
        self._goal: Callable[[], bool] | None = None
        self._gathering = self._evaluating = False
        self._callback_metrics: list[dict[str, Any]] = []
        self._share_numbers = itertools.count()

    def begin(self, env_runner: BridgeEnvRunner) -> None:
        """Runners act as this one does."""
        if self.watcher is not None:
            raise ConfigError("--runners: this algorithm must see each step in its own process.")
        running_stats.require_shareable(env_runner.policy_set)
        with self.paused():
            self._env_runner, self.fleet.work = env_runner, self

    def redirect(self, client_id: str) -> str:
        return self.fleet.redirect(client_id)

    def status(self) -> dict[str, Any]:
        with self.paused():
            return super().status() | {
                "simulators": self.fleet.simulators(),
                "runners": self.fleet.describe(),
                "notes": self.fleet.notes(),
            }

    def note_new_weights(self) -> None:
        super().note_new_weights()
        self._weights = None

    def set_pool(self, pool: Sequence[PastSelf]) -> None:
        self._pool = pool

    def run(
        self, enough: Callable[[], bool], timeout_s: float | None = None, least_steps: float = 0
    ) -> bool:
        with self.paused():
            self._goal, self._gathering = enough, True
            self.hub.wake()
            try:
                return super().run(enough, timeout_s)
            finally:
                self._gathering = False
                if not self.collector.cuts_silent:
                    self._recall()

    def take_rollout(self, *, cut_all: bool) -> Rollout:
        with self.paused():
            while cut_all:
                self._collect_cuts()
                if self._goal is None or self._goal():
                    break
                self.run(self._goal)  # A runner has failed to deliver its part of the batch.
            for link in self.fleet.up():
                link.state.promised = 0
            while self._callback_metrics:
                self._env_runner.metrics.aggregate([self._callback_metrics.pop(0)])
            self.hub.wake()
            return super().take_rollout(cut_all=cut_all)

    def evaluate(
        self,
        episodes: int,
        timeout_s: float | None,
        longest: float,
        stop: Callable[[], bool] = lambda: False,
    ) -> list[Outcome]:
        """Shares the episodes out by the number of simulators, and again if some fall silent."""
        deadline = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
        outcomes: list[Outcome] = []
        patience_s, gave_up = STALLED_S, False

        def is_over() -> bool:
            return stop() or time.monotonic() >= deadline

        with self.paused(), self.serving(lambda: False):  # The time is the simulators'.
            self._evaluating = True
            self._recall()
            try:
                while len(outcomes) < episodes and not (gave_up or is_over()):
                    found, gave_up = self._evaluate_round(
                        episodes - len(outcomes), longest, patience_s, is_over
                    )
                    outcomes += found
                    patience_s *= 2
            finally:
                self._evaluating = False
                for link in self.fleet.up():
                    link.state.share = link.state.outcomes = None
        return outcomes

    def has_work(self, link: Link) -> bool:
        return link.state.owes_cut or link.state.share is not None or self._wants_steps()

    def instruct(self, link: Link, orders: Orders) -> None:
        orders.env_steps = self.metrics.env_steps
        if not self.has_work(link):
            return
        state = link.state
        self._weights = self._weights or cloudpickle.dumps(self._env_runner.get_state())
        if state.weights is not self._weights:
            orders.weights = state.weights = self._weights
        if state.pool != (numbers := [past.number for past in self._pool]):
            orders.pool = [own.number if own.number in state.pool else own for own in self._pool]
            state.pool = numbers
        orders.stats = running_stats.read(self._env_runner.policy_set)
        orders.chunk_length = self.collector.chunk_length
        orders.cuts_silent = self.collector.cuts_silent
        orders.batch_steps = self.batch_steps / self.fleet.size
        if state.share is not None:
            orders.share = state.share
            # What runners keep of their training steps meanwhile must fit beside those here.
            room = max(self.batch_steps - self.rollout.chunk_steps, 1)
            orders.batch_steps = room / self.fleet.size
        elif state.owes_cut:
            orders.cut = True
        else:
            orders.quota = self._quota()

    def absorb(self, link: Link, orders: Orders, report: Report) -> None:
        state, ours, theirs = link.state, self.rollout, report.rollout
        report.new_counts.add_to(self.metrics, self.hub)
        state.queued = report.new_counts.queued
        state.promised = min(state.promised + theirs.env_steps, state.queued)
        for chunk in theirs.chunks if state.weights is not self._weights else ():
            chunk.off_policy = True
        ours.chunks += theirs.chunks
        ours.outcomes += theirs.outcomes
        ours.chunk_steps += theirs.chunk_steps
        ours.env_steps += theirs.env_steps
        for policy, steps in theirs.agent_steps.items():
            ours.agent_steps[policy] = ours.agent_steps.get(policy, 0) + steps
        if orders.cut:
            ours.env_steps += state.overdue
            state.owes_cut, state.promised, state.overdue = False, 0, 0
        if report.outcomes is not None and state.share and orders.share is state.share:
            state.outcomes, state.share = report.outcomes, None
        if report.stats is not None:
            policy_set = self._env_runner.policy_set
            triples = zip(running_stats.read(policy_set), *report.stats, strict=True)
            merged = [own.plus(before, after) for own, before, after in triples]
            running_stats.write(policy_set, merged)
        if report.divergence is not None and state.weights is self._weights:
            self.fail(TrainingDiverged(report.divergence))
        if report.callback_metrics:
            self._callback_metrics.append(report.callback_metrics)
        self.policy_map.agents.update(report.agents)
        self.serve()  # Nobody is answered here, but it books the time.

    def drop_steps(self, link: Link) -> str:
        state = link.state
        if state.weights is None and not state.queued:
            return ""
        self._stop_counting(state)
        self.metrics.step_counts.drop(state.queued, "runner_lost")
        return (
            f"The {state.queued:,} steps that it held are dropped. Those since its last report, "
            f"normally up to {self._quota():,} more, were not yet counted. "
        )

    def _quota(self) -> int:
        share = min(self.batch_steps, 2**20) / _QUOTAS_PER_BATCH / self.fleet.size
        return max(math.ceil(share), _LEAST_QUOTA)

    def _wants_steps(self) -> bool:
        # An algorithm that takes chunks as they come learns off-policy anyway, so its next batch
        # is gathered during the update.
        wanted = self._gathering or (self.collector.cuts_silent and not self._evaluating)
        return wanted and self._goal is not None and not self._goal()

    def _recall(self) -> None:
        for link in self.fleet.up():
            link.recall()

    def _collect_cuts(self) -> None:
        for link in self.fleet.up():
            serving = link.pending is not None and link.pending.quota
            link.state.owes_cut |= bool(link.state.queued or serving)
        self.hub.wake()
        self.hub.wait_for(
            lambda: all(
                not link.state.owes_cut or link.silent_s() > _HANDOVER_S for link in self.fleet.up()
            )
        )
        for link in self.fleet.up():
            self._stop_counting(link.state)

    def _stop_counting(self, state: RunnerState) -> None:
        steps = min(state.promised, self.rollout.env_steps)
        self.rollout.env_steps -= steps
        state.promised, state.overdue = 0, state.overdue + steps

    def _active(self, patience_s: float) -> list[Link]:
        """Each runner that answers, once for each of its simulators that is at work."""
        return [
            link
            for link in self.fleet.up()
            if link.silent_s() < patience_s
            for simulator in link.state.simulators
            if simulator["idle_s"] < patience_s
        ]

    def _evaluate_round(
        self, episodes: int, longest: float, patience_s: float, is_over: Callable[[], bool]
    ) -> tuple[list[Outcome], bool]:
        """Returns the outcomes, and whether it met an episode that was too long."""

        def has_stalled(link: Link) -> bool:
            active = self._active(patience_s)
            return is_over() or (bool(active) and link not in active)

        self.hub.wait_for(lambda: self._active(patience_s) or is_over())
        if not (active := self._active(patience_s)):
            return [], False
        takers = [active[number * len(active) // episodes] for number in range(episodes)]
        shares = {
            k: Share(next(self._share_numbers), takers.count(k), longest) for k in set(takers)
        }
        # A runner that is lost takes its state, and so its share, with it.
        states = {link: link.state for link in shares}
        for link, share in shares.items():
            link.state.share, link.state.outcomes = share, None
        self.hub.wake()

        def are_settled() -> bool:
            busy = [link for link in shares if link.state.share]
            for link in busy:
                shares[link].cancelled |= has_stalled(link)
            return all(shares[link].cancelled and link.silent_s() > _HANDOVER_S for link in busy)

        self.hub.wait_for(are_settled)
        found, gave_up = [], False
        for link, state in states.items():
            if (own := state.outcomes) is not None:
                found += own
                gave_up |= len(own) < shares[link].episodes and not shares[link].cancelled
            state.share = None
        return found, gave_up
