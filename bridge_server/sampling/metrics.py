"""A run's counters, and the means over its latest episodes."""

import time
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

from bridge_server.games.ratings import RatedGame, Ratings
from bridge_server.games.teams import is_zero_sum
from bridge_server.hub.client import Episode

# A client that invents a name for each episode must not grow the metrics without end.
MOST_STATS = 256
# The rate of steps goes back over this many marks, which are at least a second apart.
_RATE_MARKS = 10


class Outcome(NamedTuple):
    total_reward: float
    steps: int
    stats: dict[str, float]


def outcome_of(episode: Episode) -> Outcome | None:
    """None for an episode whose return says nothing."""
    if episode.whole and episode.steps > 0:
        return Outcome(episode.total_reward, episode.steps, episode.stats)
    return None


def summarize(outcomes: Iterable[Outcome]) -> dict[str, Any]:
    """Of too many statistics it keeps those that most episodes gave, then the first by name."""
    outcomes = list(outcomes)
    stats: dict[str, list[float]] = {}
    for outcome in outcomes:
        for name, value in outcome.stats.items():
            stats.setdefault(name, []).append(value)
    kept = sorted(stats, key=lambda name: (-len(stats[name]), name))[:MOST_STATS]
    return {
        "episode_return_mean": _mean([outcome.total_reward for outcome in outcomes]),
        "episode_len_mean": _mean([outcome.steps for outcome in outcomes]),
        "stats": {name: _mean(stats[name]) for name in sorted(kept)},
        **({"stats_left_out": len(stats) - len(kept)} if len(stats) > len(kept) else {}),
    }


def _mean(values: list[Any]) -> float | None:
    return fmean(values) if values else None


@dataclass
class StepCounts:
    """A step is one agent's action with its result. Each is in exactly one of these places."""

    received: int = 0
    # Handed to the learner, or to its replay buffer.
    trained: int = 0
    queued: int = 0
    evaluation: int = 0
    # Those of past selves, in self-play.
    opponent: int = 0
    dropped: Counter[str] = field(default_factory=Counter)

    def train(self, steps: int) -> None:
        self.queued -= steps
        self.trained += steps

    def drop(self, steps: int, reason: str) -> None:
        if steps:
            self.queued -= steps
            self.dropped[reason] += steps

    def report(self, unread: int = 0) -> dict[str, Any]:
        """`unread` steps have been accepted, and wait in the hub."""
        return {
            "received": self.received + unread,
            "trained": self.trained,
            "queued": self.queued + unread,
            "evaluation": self.evaluation,
            **({"opponent": self.opponent} if self.opponent else {}),
            "dropped": dict(self.dropped),
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        """Goes on from a report. What was queued then is gone; what is queued now stays."""
        self.received = saved["received"] + self.queued
        self.trained, self.evaluation = saved["trained"], saved["evaluation"]
        self.opponent = saved.get("opponent", 0)
        self.dropped = Counter(saved["dropped"]) + Counter(restart=saved["queued"])


class Metrics:
    def __init__(self, window: int) -> None:
        self.window = window
        self.env_steps = 0
        self.episodes = 0
        self.evaluation_steps = 0
        self.evaluation_episodes = 0
        self.deadline_misses = 0
        self.step_counts = StepCounts()
        # Where this process's time has gone.
        self.seconds = dict.fromkeys(("simulator", "inference", "learner"), 0.0)
        self.training: deque[Outcome] = deque(maxlen=window)
        self.evaluation: deque[Outcome] = deque(maxlen=window)
        # Only in self-play.
        self.ratings: Ratings | None = None
        self._agent_returns: dict[str, deque[float]] = {}
        self._earlier_s = 0.0
        self._started_at: float | None = None
        # When, and how many steps there were then.
        self._marks: deque[tuple[float, int]] = deque(maxlen=_RATE_MARKS)

    def start_clock(self) -> None:
        if self._started_at is None:
            self._started_at = time.monotonic()
            self._marks.clear()
            self._marks.append((self._started_at, self._all_steps()))

    def add_time(self, part: str, since: float, until: float) -> None:
        """Like `elapsed_s`, it counts from the first step."""
        if self._started_at is not None:
            self.seconds[part] += until - max(since, self._started_at)
            if until > self._marks[-1][0] + 1:
                self._marks.append((until, self._all_steps()))

    def steps_per_s(self) -> float:
        """Over the latest seconds of sampling, together with the updates between them."""
        if self._started_at is None:
            return 0.0
        since, steps = self._marks[0]
        return (self._all_steps() - steps) / max(time.monotonic() - since, 1e-3)

    def _all_steps(self) -> int:
        return self.env_steps + self.evaluation_steps

    def add_episode(self, outcome: Outcome, train: bool) -> None:
        if train:
            self.episodes += 1
            self.training.append(outcome)
        else:
            self.evaluation_episodes += 1
            self.evaluation.append(outcome)

    def add_agent_return(self, policy: str, total_reward: float) -> None:
        """Counts the return of one agent, from its joining to its leaving."""
        self._agent_returns.setdefault(policy, deque(maxlen=self.window)).append(total_reward)

    def add_game(self, game: RatedGame) -> None:
        assert self.ratings is not None
        self.ratings.add(game, self.env_steps)

    def is_zero_sum(self) -> bool:
        totals = [outcome.total_reward for outcome in self.training]
        return is_zero_sum(totals, self._agent_returns.values())

    def elapsed_s(self) -> float:
        running = 0.0 if self._started_at is None else time.monotonic() - self._started_at
        return self._earlier_s + running

    def report(self) -> dict[str, Any]:
        evaluation = {}
        if self.evaluation_steps:
            counts = {"env_steps": self.evaluation_steps, "episodes": self.evaluation_episodes}
            evaluation = counts | summarize(self.evaluation)
        return {
            "env_steps": self.env_steps,
            "episodes": self.episodes,
            "episodes_in_window": len(self.training),
            **summarize(self.training),
            **(self.ratings.report() if self.ratings else {}),
            "elapsed_s": round(self.elapsed_s(), 3),
            "policies": {
                name: {"return_mean": fmean(own)} for name, own in self._agent_returns.items()
            },
            "evaluation": evaluation,
            "deadline_misses": self.deadline_misses,
            "time_s": {part: round(seconds, 3) for part, seconds in self.seconds.items()},
        }

    def get_state(self) -> dict[str, Any]:
        return {
            "env_steps": self.env_steps,
            "episodes": self.episodes,
            "elapsed_s": self.elapsed_s(),
            "steps": self.step_counts.report(),
            "deadline_misses": self.deadline_misses,
            "latest_episodes": [outcome._asdict() for outcome in self.training],
            "latest_policy_returns": {name: list(own) for name, own in self._agent_returns.items()},
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.env_steps, self.episodes = state["env_steps"], state["episodes"]
        self._earlier_s, self._started_at = state.get("elapsed_s", 0.0), None
        self.deadline_misses = state.get("deadline_misses", 0)
        uncounted = StepCounts(received=self.env_steps, trained=self.env_steps).report()
        self.step_counts.restore(state.get("steps", uncounted))
        outcomes = (Outcome(**outcome) for outcome in state.get("latest_episodes", []))
        self.training = deque(outcomes, maxlen=self.window)
        returns = state.get("latest_policy_returns", {})
        self._agent_returns = {
            name: deque(own, maxlen=self.window) for name, own in returns.items()
        }
