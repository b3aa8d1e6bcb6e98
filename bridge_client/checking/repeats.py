"""Plays one trial many times, to find an ignored seed and state that outlives a reset."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from bridge_client.checking.report import Finding, Severity
from bridge_client.checking.traces import Divergence, Trace, Trial, divergence

# Repeats after a repeat, and after another episode: at first, and when there is doubt.
_FEW = {"repeat": 2, "other": 1}
_MANY = {"repeat": 5, "other": 6}
# Episodes this short may agree by chance.
_SHORT = 30
# Rounding needs some steps to grow into a difference.
_EARLY = 3
_CORRELATED, _CORRELATED_RANKS = 0.99, 0.9
_ENOUGH_POINTS, _ENOUGH_VALUES = 8, 4
# The differences between the last repeats are at least this many times smaller than before.
_FADED = 3

_USE_THE_SEED = (
    "Draw every random number from a generator that the reset seeds with the episode's seed: "
    "episode.seed in a loop of your own; in Gymnasium, super().reset(seed=seed) and self.np_random."
)
_LEAVE_IT_TO_THE_SERVER = (
    "Remove whatever scales by a running mean, such as Gymnasium's NormalizeObservation. Its "
    "statistics would be missing from an exported policy, and the server normalises by itself."
)
_CLEAR_THE_STATE = (
    "Have the reset set everything that a step changes: velocities, actuators, counters, filters, "
    "delays and the previous action."
)


class Repeats:
    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.traces: list[Trace] = []
        self._partings: list[Divergence] = []
        self._done: list[Trace] = []

    @property
    def agree(self) -> bool:
        return len(self._done) > 1 and not self._partings

    @property
    def differ(self) -> bool:
        return bool(self._partings)

    @property
    def settled(self) -> bool:
        return bool(self.traces) and not self._missing() and all(t.closed for t in self.traces)

    def wants(self, previous: Trace | None) -> bool:
        """Whether the episode after this one should be a repeat."""
        missing = self._missing()
        if not self.traces or self._history(previous) in missing:
            return True
        # A run of repeats has to begin somewhere.
        return set(missing) == {"repeat"} and all(trace.closed for trace in self.traces)

    def note(self, trace: Trace) -> None:
        if trace.comparable:
            self._done.append(trace)
            if (found := divergence(self._done[0], trace)) is not None:
                self._partings.append(found)

    def findings(self, distinct: Sequence[Trace]) -> Iterator[Finding]:
        if self._partings:
            yield self._diagnose(min(self._partings))
        elif len(distinct) >= 5 and len({_start(trace) for trace in distinct}) == 1:
            yield Finding(
                "warning",
                "ignored-seed",
                f"{len(distinct)} different seeds all gave the same first observation.",
                "If episodes should start differently, seed the reset with the episode's seed, "
                "not with a constant. A policy that meets one start may learn only that one.",
            )

    def _history(self, previous: Trace | None) -> str:
        if previous is None:
            return "none"
        return "repeat" if previous.trial == self.trial else "other"

    def _missing(self) -> Counter[str]:
        doubt = self._partings or (self._done and self._done[0].steps < _SHORT)
        played = Counter(self._history(trace.previous) for trace in self.traces)
        return Counter(_MANY if doubt else _FEW) - played

    def _diagnose(self, first: Divergence) -> Finding:
        role = self._done[0].lanes[first.lane].role
        what = "the episode's course"
        if first.features:
            what = role.prefix + role.feature_names[first.features[0]]
        when = f"at step {first.step}" if first.step else "at the start"
        fact = f"{what} differs {when}, between episodes with the same seed and actions."
        if self._fades():
            message = f"{fact} The difference fades with each episode, as running statistics do."
            return Finding("error", "normalizer", message, _LEAVE_IT_TO_THE_SERVER)
        if self._history_decides() or self._follows_history(first):
            message = f"{fact} It depends on the episodes before."
            return Finding("error", "leftover-state", message, _CLEAR_THE_STATE)
        severity: Severity = "error" if first.step <= _EARLY else "warning"
        cure = f"{_USE_THE_SEED} If that is so already, some state outlives the reset"
        cure += "." if severity == "error" else ", or rounding errors grow, which does no harm."
        return Finding(severity, "ignored-seed", fact, cure)

    def _fades(self) -> bool:
        """Whether the episodes all take one course, and their numbers settle as they go by."""
        lanes = [trace.lanes[0] for trace in sorted(self._done, key=_age)]
        if len(lanes) < _ENOUGH_POINTS or len({len(lane.rows) for lane in lanes}) > 1:
            return False
        rows = np.array([lane.rows for lane in lanes])
        differs = np.ptp(rows, axis=0).any(axis=0)
        # Scaling leaves the true rewards or the true observations alone.
        if differs[-1] == differs[:-1].any():
            return False
        gaps = np.abs(np.diff(rows, axis=0)).mean(axis=(1, 2))
        return gaps.all() and gaps.max() > _FADED * gaps[-3:].max() and gaps[0] > gaps[-3:].max()

    def _history_decides(self) -> bool:
        """Whether the repeats that follow a repeat agree, as random ones would not."""
        alike = [trace for trace in self._done if self._history(trace.previous) == "repeat"]
        if len(alike) < _MANY["repeat"] or any(divergence(alike[0], other) for other in alike[1:]):
            return False
        # Rounding may depend on history too, but it shows late, and whatever came before.
        settled = [trace for trace in self._done if trace.previous is not None]
        early = min(self._partings).step <= _EARLY
        return early or not any(divergence(alike[0], other) for other in settled)

    def _follows_history(self, first: Divergence) -> bool:
        """Whether what differs rises and falls with something about the episodes before."""
        role = self._done[0].lanes[first.lane].role
        values, causes = [], []
        for trace in self._done:
            if trace.previous is None or not trace.previous.comparable:
                continue
            now, before = trace.lanes[first.lane :], trace.previous.lanes[first.lane :]
            if not (now and before and now[0].role is before[0].role is role):
                continue
            row = first.step - now[0].first_step
            if 0 <= row < len(now[0].rows) and before[0].actions:
                last, earlier = before[0].rows[-1], before[0].rows[-2]
                values.append(now[0].rows[row][first.features])
                causes.append([*last, *(last - earlier), *before[0].actions[-1], *_age(trace)])
        if len(values) < _ENOUGH_POINTS or not first.features:
            return False
        effects, suspects = np.array(values), np.array(causes)
        effects = effects[:, np.ptp(effects, axis=0) > 0]
        # One outlier in each can make two columns correlate, but not their ranks.
        linear = _correlations(effects, suspects) > _CORRELATED
        ranked = _correlations(_ranks(effects), _ranks(suspects)) > _CORRELATED_RANKS
        varied = np.array([len(set(column)) >= _ENOUGH_VALUES for column in effects.T], bool)
        explained = (linear & ranked).any(axis=1) & varied
        return explained.any() and explained.mean() >= 0.5


def _age(trace: Trace) -> tuple[int, int]:
    """The episodes and steps that the simulator had played before."""
    episodes = steps = 0
    while trace.previous is not None:
        trace = trace.previous
        episodes, steps = episodes + 1, steps + trace.steps
    return episodes, steps


def _correlations(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Of each column with each, without their signs. It is 0 for a constant column."""
    one, other = one - one.mean(axis=0), other - other.mean(axis=0)
    lengths = np.outer(np.linalg.norm(one, axis=0), np.linalg.norm(other, axis=0))
    return np.abs(one.T @ other) / np.where(lengths > 0, lengths, 1)


def _ranks(table: np.ndarray) -> np.ndarray:
    return (table[:, None] > table[None]).sum(axis=1)


def _start(trace: Trace) -> bytes:
    return b"".join(lane.rows[0][:-1].tobytes() for lane in trace.lanes if lane.rows)
