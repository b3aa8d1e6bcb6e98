"""A runner's counts, which it passes on to the run's metrics."""

from collections import Counter
from dataclasses import dataclass, field

from bridge_server.hub.hub import Hub
from bridge_server.sampling.metrics import Metrics, Outcome


@dataclass
class Counts:
    """What a runner has counted since its previous report."""

    env_steps: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)
    out_of_bounds: Counter[str] = field(default_factory=Counter)
    episodes: list[tuple[Outcome, bool]] = field(default_factory=list)
    agent_returns: list[tuple[str, float]] = field(default_factory=list)
    # All the steps that the runner holds now, and that would be lost with it.
    queued: int = 0

    def add_to(self, metrics: Metrics, hub: Hub) -> None:
        counts, step_counts = self.counts, metrics.step_counts
        if counts["received"]:
            metrics.start_clock()
        metrics.env_steps += self.env_steps
        metrics.evaluation_steps += counts["evaluation_steps"]
        metrics.deadline_misses += counts["deadline_misses"]
        step_counts.received += counts["received"]
        step_counts.evaluation += counts["evaluation"]
        step_counts.queued += counts["received"] - counts["evaluation"]
        for reason, steps in self.dropped.items():
            step_counts.drop(steps, reason)
        for outcome, train in self.episodes:
            metrics.add_episode(outcome, train)
        for policy, total_reward in self.agent_returns:
            metrics.add_agent_return(policy, total_reward)
        for leaf, count in self.out_of_bounds.items():
            hub.watch.counts[leaf] = hub.watch.counts.get(leaf, 0) + count


class RunnerMetrics(Metrics):
    """Its `env_steps` follow the whole run's, since exploration schedules read them."""

    def __init__(self) -> None:
        super().__init__(window=1)
        self._new_counts = Counts()
        self._told = Counts()  # The totals at the previous report.

    def add_episode(self, outcome: Outcome, train: bool) -> None:
        self._new_counts.episodes.append((outcome, train))

    def add_agent_return(self, policy: str, total_reward: float) -> None:
        self._new_counts.agent_returns.append((policy, total_reward))

    def catch_up(self, env_steps: int) -> None:
        """Takes the run's count, which holds all that this runner has reported."""
        self.env_steps += env_steps - self._told.env_steps
        self._told.env_steps = env_steps

    def drain(self, hub: Hub) -> Counts:
        steps = self.step_counts.report(sum(arrival.agent_steps for arrival in hub.unread()))
        counts = Counter(
            received=steps["received"],
            evaluation=steps["evaluation"],
            evaluation_steps=self.evaluation_steps,
            deadline_misses=self.deadline_misses,
        )
        totals = Counts(
            self.env_steps, counts, Counter(steps["dropped"]), Counter(hub.watch.counts)
        )
        new_counts, told, self._new_counts, self._told = (
            self._new_counts,
            self._told,
            Counts(),
            totals,
        )
        new_counts.env_steps, new_counts.queued = totals.env_steps - told.env_steps, steps["queued"]
        new_counts.counts, new_counts.dropped = (
            totals.counts - told.counts,
            totals.dropped - told.dropped,
        )
        new_counts.out_of_bounds = totals.out_of_bounds - told.out_of_bounds
        return new_counts
