"""A runner's counts, which it passes on to the run's metrics."""

from collections import Counter
from dataclasses import dataclass, field

from bridge_server.hub.hub import Hub
from bridge_server.sampling.metrics import Metrics, Outcome


@dataclass
class News:
    """What a runner has counted since its previous report."""

    env_steps: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)
    out_of_bounds: Counter[str] = field(default_factory=Counter)
    episodes: list[tuple[Outcome, bool]] = field(default_factory=list)
    lives: list[tuple[str, float]] = field(default_factory=list)
    # All the steps that the runner holds now, and that would be lost with it.
    queued: int = 0

    def book(self, board: Metrics, hub: Hub) -> None:
        counts, step_counts = self.counts, board.step_counts
        if counts["received"]:
            board.start_clock()
        board.env_steps += self.env_steps
        board.evaluation_steps += counts["evaluation_steps"]
        board.deadline_misses += counts["deadline_misses"]
        step_counts.received += counts["received"]
        step_counts.evaluation += counts["evaluation"]
        step_counts.queued += counts["received"] - counts["evaluation"]
        for reason, steps in self.dropped.items():
            step_counts.drop(steps, reason)
        for outcome, train in self.episodes:
            board.add_episode(outcome, train)
        for policy, total_reward in self.lives:
            board.add_life(policy, total_reward)
        for leaf, count in self.out_of_bounds.items():
            hub.watch.counts[leaf] = hub.watch.counts.get(leaf, 0) + count


class RunnerMetrics(Metrics):
    """Its `env_steps` follow the whole run's, since exploration schedules read them."""

    def __init__(self) -> None:
        super().__init__(window=1)
        self._news = News()
        self._told = News()  # The totals at the previous report.

    def add_episode(self, outcome: Outcome, train: bool) -> None:
        self._news.episodes.append((outcome, train))

    def add_life(self, policy: str, total_reward: float) -> None:
        self._news.lives.append((policy, total_reward))

    def catch_up(self, env_steps: int) -> None:
        """Takes the run's count, which holds all that this runner has reported."""
        self.env_steps += env_steps - self._told.env_steps
        self._told.env_steps = env_steps

    def drain(self, hub: Hub) -> News:
        steps = self.step_counts.report(sum(arrival.agent_steps for arrival in hub.unread()))
        counts = Counter(
            received=steps["received"],
            evaluation=steps["evaluation"],
            evaluation_steps=self.evaluation_steps,
            deadline_misses=self.deadline_misses,
        )
        totals = News(self.env_steps, counts, Counter(steps["dropped"]), Counter(hub.watch.counts))
        news, told, self._news, self._told = self._news, self._told, News(), totals
        news.env_steps, news.queued = totals.env_steps - told.env_steps, steps["queued"]
        news.counts, news.dropped = totals.counts - told.counts, totals.dropped - told.dropped
        news.out_of_bounds = totals.out_of_bounds - told.out_of_bounds
        return news
