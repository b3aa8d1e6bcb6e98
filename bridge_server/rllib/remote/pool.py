"""A sampler that also gathers from runners, so that every training loop works with them."""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bridge_server.errors import ConfigError
from bridge_server.policy.actions import OFF_POLICY
from bridge_server.policy.policy_map import PolicyMap
from bridge_server.rllib.env_runner import BridgeEnvRunner
from bridge_server.rllib.remote import running_stats
from bridge_server.rllib.remote.fleet import Fleet
from bridge_server.rllib.remote.link import Link
from bridge_server.rllib.remote.orders import Orders, Report, Share, seal
from bridge_server.sampling.metrics import Metrics, Outcome
from bridge_server.sampling.rollout import Rollout
from bridge_server.sampling.sampler import Sampler

# All runners' quotas together are this part of a batch, which bounds how far it can overshoot.
_QUOTAS_PER_BATCH, _LEAST_QUOTA = 4, 8
# A batch goes ahead without a runner that takes longer than this to hand over its steps.
_HANDOVER_S = 2.0
# An evaluation moves away from simulators that are silent for this long, and then waits longer.
_STALLED_S = 5.0


@dataclass
class _Account:
    """How things stand with one runner."""

    weights: bytes | None = None
    queued: int = 0
    # Steps that it holds, which the rollout counts; and those that it has stopped counting.
    promised: int = 0
    overdue: int = 0
    owes_cut: bool = False
    share: Share | None = None
    outcomes: list[Outcome] | None = None


class Pool(Sampler):
    """It serves the clients that stay at the public address itself: those of protocol 1.0."""

    def __init__(self, fleet: Fleet, policy_map: PolicyMap, metrics: Metrics) -> None:
        super().__init__(fleet.hub, policy_map, metrics)
        self._fleet = fleet
        self._accounts: dict[Link, _Account] = {}
        self._weights: bytes | None = None
        self._goal: Callable[[], bool] | None = None
        self._gathering = self._evaluating = False
        self._callback_metrics: list[dict[str, Any]] = []
        self._share_numbers = itertools.count()

    def begin(self, env_runner: BridgeEnvRunner) -> None:
        """Runners act as this one does."""
        if self.watcher is not None:
            raise ConfigError("--runners: this algorithm must see each step in its own process.")
        running_stats.require_shareable(env_runner.policy_set)
        with self.hub.lock:
            self._env_runner, self._fleet.pool = env_runner, self

    def note_new_weights(self) -> None:
        super().note_new_weights()
        self._weights = None

    def run(
        self, enough: Callable[[], bool], timeout_s: float | None = None, least_steps: float = 0
    ) -> bool:
        if self._evaluating:
            return super().run(enough, timeout_s)
        with self.hub.lock:
            self._goal, self._gathering = enough, True
            self.hub.lock.notify_all()
            try:
                return super().run(enough, timeout_s)
            finally:
                self._gathering = False
                if not self.collector.cuts_silent:
                    self._recall()

    def reap(self, *, cut_all: bool) -> Rollout:
        with self.hub.lock:
            while cut_all:
                self._collect_cuts()
                if self._goal is None or self._goal():
                    break
                self.run(self._goal)  # A runner has failed to deliver its part of the batch.
            for account in self._accounts.values():
                account.promised = 0
            while self._callback_metrics:
                self._env_runner.metrics.aggregate([self._callback_metrics.pop(0)])
            self.hub.lock.notify_all()
            return super().reap(cut_all=cut_all)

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
        patience_s, gave_up = _STALLED_S, False

        def is_over() -> bool:
            return stop() or time.monotonic() >= deadline

        with self.hub.lock:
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
                for account in self._accounts.values():
                    account.share = account.outcomes = None
        return outcomes

    def has_work(self, link: Link) -> bool:
        account = self._account(link)
        return account.owes_cut or account.share is not None or self._wants_steps()

    def instruct(self, link: Link, orders: Orders) -> None:
        orders.env_steps = self.metrics.env_steps
        if not self.has_work(link):
            return
        account = self._account(link)
        self._weights = self._weights or seal(self._env_runner.get_state())
        if account.weights is not self._weights:
            orders.weights = account.weights = self._weights
        orders.moments = running_stats.read(self._env_runner.policy_set)
        orders.chunk_length, orders.cuts_silent = (
            self.collector.chunk_length,
            self.collector.cuts_silent,
        )
        orders.batch_steps = self.batch_steps / self._fleet.size
        if account.share is not None:
            orders.share = account.share
        elif account.owes_cut:
            orders.cut = True
        else:
            orders.quota = self._quota()

    def absorb(self, link: Link, orders: Orders, report: Report) -> None:
        account, ours, theirs = self._account(link), self.rollout, report.rollout
        report.news.book(self.metrics, self.hub)
        account.queued = report.news.queued
        account.promised = min(account.promised + theirs.env_steps, account.queued)
        for chunk in theirs.chunks if account.weights is not self._weights else ():
            chunk.custom_data[OFF_POLICY] = True
        ours.chunks += theirs.chunks
        ours.outcomes += theirs.outcomes
        ours.chunk_steps += theirs.chunk_steps
        ours.env_steps += theirs.env_steps
        for policy, steps in theirs.agent_steps.items():
            ours.agent_steps[policy] = ours.agent_steps.get(policy, 0) + steps
        if orders.cut:
            ours.env_steps += account.overdue
            account.owes_cut, account.promised, account.overdue = False, 0, 0
        if report.outcomes is not None and account.share and orders.share is account.share:
            account.outcomes, account.share = report.outcomes, None
        if report.moments is not None:
            policy_set = self._env_runner.policy_set
            triples = zip(running_stats.read(policy_set), *report.moments, strict=True)
            running_stats.write(
                policy_set, [own.plus(before, after) for own, before, after in triples]
            )
        if report.callback_metrics:
            self._callback_metrics.append(report.callback_metrics)
        self.policy_map.agents.update(report.agents)

    def bury(self, link: Link) -> str:
        account = self._accounts.pop(link, _Account())
        if account.weights is None and not account.queued:
            return ""
        self._write_off(account)
        self.metrics.step_counts.drop(account.queued, "runner_lost")
        return (
            f"The {account.queued:,} steps that it held are dropped. Those since its last report, "
            f"normally up to {self._quota():,} more, were not yet counted. "
        )

    def _account(self, link: Link) -> _Account:
        return self._accounts.setdefault(link, _Account())

    def _quota(self) -> int:
        share = min(self.batch_steps, 2**20) / _QUOTAS_PER_BATCH / self._fleet.size
        return max(math.ceil(share), _LEAST_QUOTA)

    def _wants_steps(self) -> bool:
        # An algorithm that takes chunks as they come learns off-policy anyway, so its next batch
        # is gathered during the update.
        wanted = self._gathering or (self.collector.cuts_silent and not self._evaluating)
        return wanted and self._goal is not None and not self._goal()

    def _recall(self) -> None:
        for link in self._fleet.up():
            link.recall()

    def _collect_cuts(self) -> None:
        for link, account in self._accounts.items():
            serving = link.pending is not None and link.pending.quota
            account.owes_cut |= bool(account.queued or serving)
        self.hub.lock.notify_all()
        self.hub.wait_for(
            lambda: all(
                not account.owes_cut or link.silent_s() > _HANDOVER_S
                for link, account in self._accounts.items()
            )
        )
        for account in self._accounts.values():
            self._write_off(account)

    def _write_off(self, account: _Account) -> None:
        steps = min(account.promised, self.rollout.env_steps)
        self.rollout.env_steps -= steps
        account.promised, account.overdue = 0, account.overdue + steps

    def _lively(self, patience_s: float) -> dict[Link | None, int]:
        """How many simulators are at work on each runner, or with None at the public address."""
        places: dict[Link | None, Any] = {
            link: self._fleet.status_of(link).get("simulators", ())
            for link in self._fleet.up()
            if link.silent_s() < patience_s
        }
        places[None] = self.hub.simulators()
        counts = {at: sum(own["idle_s"] < patience_s for own in of) for at, of in places.items()}
        return {place: count for place, count in counts.items() if count}

    def _evaluate_round(
        self, episodes: int, longest: float, patience_s: float, is_over: Callable[[], bool]
    ) -> tuple[list[Outcome], bool]:
        """Returns the outcomes, and whether it met an episode that was too long."""

        def has_stalled(place: Link | None) -> bool:
            lively = self._lively(patience_s)
            return is_over() or (bool(lively) and place not in lively)

        self.hub.wait_for(lambda: self._lively(patience_s) or is_over())
        seats = [link for link, n in self._lively(patience_s).items() for _ in range(n) if link]
        if not seats:
            found = super().evaluate(episodes, None, longest, lambda: has_stalled(None))
            return found, len(found) < episodes and not has_stalled(None)
        takers = [seats[number * len(seats) // episodes] for number in range(episodes)]
        shares = {
            k: Share(next(self._share_numbers), takers.count(k), longest) for k in set(takers)
        }
        accounts = {link: self._account(link) for link in shares}
        for link, share in shares.items():
            accounts[link].share, accounts[link].outcomes = share, None
        self.hub.lock.notify_all()

        def are_settled() -> bool:
            busy = [k for k, own in accounts.items() if own.share and self._accounts.get(k) is own]
            for link in busy:
                shares[link].cancelled |= has_stalled(link)
            return all(shares[link].cancelled and link.silent_s() > _HANDOVER_S for link in busy)

        self.hub.wait_for(are_settled)
        found, gave_up = [], False
        for link, account in accounts.items():
            if (own := account.outcomes) is not None:
                found += own
                gave_up |= len(own) < shares[link].episodes and not shares[link].cancelled
            account.share = None
        return found, gave_up
