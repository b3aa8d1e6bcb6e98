"""Finds the weights that have earned a run's best score."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from bridge_server.checkpoints import Checkpoint, Score
from bridge_server.config.settings import group, learns_offline
from bridge_server.errors import suggest
from bridge_server.games.teams import is_zero_sum
from bridge_server.sampling.metrics import Outcome, summarize

logger = logging.getLogger(__name__)

_RETURN, _ELO = "episode_return_mean", "elo"


class Best(NamedTuple):
    checkpoint: Checkpoint
    score: Score


class Contest:
    """Compares iterations that played under the same options, and starts again when they change."""

    def __init__(self, metric: str, best: Best | None, resumed: Checkpoint | None) -> None:
        self.best = best
        # Whether `best` has yet to be written.
        self.unsaved = False
        self._metric, self._before = metric, resumed
        # The count of episodes from which they have had the present options.
        self._since = 0
        if resumed is not None and not self._is_like_best(resumed):
            self._since = resumed.content["counters"]["episodes"]
        self._warned = False

    def enter(self, result: Mapping[str, Any], after: Checkpoint, open_episodes: int) -> None:
        """Takes an iteration's line of metrics, and the state that it has left."""
        before, self._before = self._before, after
        settings, counters = after.content["settings"], after.content["counters"]
        window = counters["latest_episodes"]
        if self._metric == _RETURN:
            self._metric = self._default_metric(settings, counters)
        if before is not None and _options(before) != _options(after):
            self._since = counters["episodes"] + open_episodes
        elif self._metric == _ELO and _ELO in result:
            if before is not None and result["rated_games"] >= after.content["return_window"]:
                self._offer(before, _ELO, [result])
        elif settings.get("evaluation_interval") and not self._metric.startswith("policies."):
            # The running means of clients' own evaluation episodes come with `env_steps`.
            figures = result["evaluation"]
            fresh = 0 if "env_steps" in figures else figures.get("episodes", 0)
            if fresh >= settings["evaluation_duration"]:
                self._offer(after, f"evaluation.{self._metric}", [figures])
        elif min(len(window), counters["episodes"] - self._since) >= after.content["return_window"]:
            ended = counters["episodes"] - (before.content["counters"]["episodes"] if before else 0)
            # Simulators play before an update, but after it where they only evaluate.
            player = after if learns_offline(settings) else before
            if player is not None and ended:
                own = summarize(Outcome(**each) for each in window[-ended:])
                # The window holds episodes of earlier weights, which must not cover for these.
                self._offer(player, self._metric, [result, own])

    def _default_metric(self, settings: Mapping[str, Any], counters: Mapping[str, Any]) -> str:
        """In a game, a sum of returns that is always 0 tells nothing."""
        if settings.get("self_play"):
            return _ELO
        if not (trained := settings.get("policies_to_train")):
            return _RETURN
        own = f"policies.{trained[0]}.return_mean"
        totals = [episode["total_reward"] for episode in counters["latest_episodes"]]
        was_chosen = self.best is not None and self.best.score.metric == own
        if was_chosen or is_zero_sum(totals, counters["latest_policy_returns"].values()):
            return own
        return _RETURN

    def pass_over(self) -> None:
        """The weights that the latest iteration left have diverged, and played no part since."""
        self._before = None

    def _offer(self, player: Checkpoint, metric: str, figures: list[Mapping[str, Any]]) -> None:
        values = [_flat(each).get(self._metric) for each in figures]
        if values[0] is None:
            if not self._warned:
                hint = suggest(self._metric, _flat(figures[0]))
                logger.warning("--best-by: no episode has given %s.%s", self._metric, hint)
            self._warned = True
            return
        value = min(each for each in values if each is not None)
        former = self.best.score if self.best else Score(value, metric)
        # A first evaluation must beat the score of training, or a stored best would be lost.
        comparable = former.metric in (metric, self._metric) and self._is_like_best(player)
        contest = former.contest + (self.best is not None and not comparable)
        if contest > former.contest or value >= former.value:
            self.best, self.unsaved = Best(player, Score(value, metric, contest)), True

    def _is_like_best(self, checkpoint: Checkpoint) -> bool:
        return self.best is not None and _options(self.best.checkpoint) == _options(checkpoint)


def _options(checkpoint: Checkpoint) -> dict[str, Any]:
    return group(checkpoint.content["settings"], "options")


def _flat(figures: Mapping[str, Any]) -> dict[str, float]:
    means = {name: figures[name] for name in ("episode_return_mean", "episode_len_mean")}
    if _ELO in figures:
        means[_ELO] = figures[_ELO]
    means |= {f"stats.{name}": mean for name, mean in figures["stats"].items()}
    for name, own in figures.get("policies", {}).items():
        means[f"policies.{name}.return_mean"] = own["return_mean"]
    return means
