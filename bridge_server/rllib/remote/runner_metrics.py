"""A runner's counts, which it passes on to the run's metrics."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from bridge_server.games.ratings import RatedGame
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
    games: list[RatedGame] = field(default_factory=list)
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
        step_counts.opponent += counts["opponent"]
        step_counts.queued += counts["received"] - counts["evaluation"] - counts["opponent"]
        for reason, steps in self.dropped.items():
            step_counts.drop(steps, reason)
        for outcome, train in self.episodes:
            metrics.add_episode(outcome, train)
        for policy, total_reward in self.agent_returns:
            metrics.add_agent_return(policy, total_reward)
        for game in self.games:
            metrics.add_game(game)
        for leaf, count in self.out_of_bounds.items():
            hub.watch.counts[leaf] = hub.watch.counts.get(leaf, 0) + count


class RunnerMetrics(Metrics):
    """Its `env_steps` follow the whole run's, since exploration schedules read them."""

    def __init__(self) -> None:
        super().__init__(window=1)
        self._new_counts = Counts()
        # The totals at the previous report.
        self._told_steps = 0
        self._told: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def add_episode(self, outcome: Outcome, train: bool) -> None:
        self._new_counts.episodes.append((outcome, train))

    def add_agent_return(self, policy: str, total_reward: float) -> None:
        self._new_counts.agent_returns.append((policy, total_reward))

    def add_game(self, game: RatedGame) -> None:
        self._new_counts.games.append(game)

    def catch_up(self, env_steps: int) -> None:
        """Takes the run's count, which holds all that this runner has reported."""
        self.env_steps += env_steps - self._told_steps
        self._told_steps = env_steps

    def drain(self, hub: Hub) -> Counts:
        steps = self.step_counts.report(sum(arrival.agent_steps for arrival in hub.unread()))
        counts = {
            "received": steps["received"],
            "evaluation": steps["evaluation"],
            "opponent": self.step_counts.opponent,
            "evaluation_steps": self.evaluation_steps,
            "deadline_misses": self.deadline_misses,
        }
        new, self._new_counts = self._new_counts, Counts()
        new.env_steps, self._told_steps = self.env_steps - self._told_steps, self.env_steps
        new.counts = self._gain("counts", counts)
        new.dropped = self._gain("dropped", steps["dropped"])
        new.out_of_bounds = self._gain("out_of_bounds", hub.watch.counts)
        new.queued = steps["queued"]
        return new

    def _gain(self, kind: str, totals: dict[str, int]) -> Counter[str]:
        told, self._told[kind] = self._told[kind], Counter(totals)
        return self._told[kind] - told
