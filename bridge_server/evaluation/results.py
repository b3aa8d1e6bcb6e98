"""What an evaluation has found, as figures and in words."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bridge_client.wire.declaration import Declaration
from bridge_server.evaluation import intervals
from bridge_server.evaluation.intervals import Estimate
from bridge_server.evaluation.match import COLUMNS, Match
from bridge_server.evaluation.traces import Trace
from bridge_server.sampling.metrics import MOST_STATS, Outcome, summarize

RETURN, LENGTH = "return", "length"
_COLUMNS = ("policy", "seed", RETURN, LENGTH)


class Measure(NamedTuple):
    """The return, the length or a statistic. Each list has an entry for each policy."""

    # One for each seed; NaN where an episode did not report it.
    values: list[np.ndarray]
    means: list[Estimate | None]
    # From the first policy, whose own entry is None.
    differences: list[Estimate | None]

    @property
    def is_constant(self) -> bool:
        """Whether several policies all gave one value, so that a table needs only one row."""
        return len(self.values) > 1 and bool(np.ptp(self.values) == 0)


class TableRow(NamedTuple):
    policy: int | None
    name: str
    mean: Estimate | None
    difference: Estimate | None


@dataclass
class Results:
    names: list[str]
    seeds: range
    # By policy, and then by seed.
    outcomes: list[list[Outcome]]
    # Each policy's episode on the first seed.
    traces: list[Trace]
    declaration: Declaration
    options: Mapping[str, Any]
    sample: bool
    paired: bool
    # How many episodes each policy was to play, and how many attempts broke off.
    asked: int
    breaks: int
    # With an opponent, against whom a return is that of the policy's team.
    match: Match | None = None

    @cached_property
    def stat_columns(self) -> dict[str, str]:
        """Each statistic's heading, which is its name unless that is taken."""
        names = {name for own in self.outcomes for outcome in own for name in outcome.stats}
        ours = {*_COLUMNS, *self._match_columns, *(COLUMNS if self.match else ())}
        taken = {name for name in names if name in ours or name.startswith("stats.")}
        return {name: f"stats.{name}" if name in taken else name for name in sorted(names)}

    @cached_property
    def measures(self) -> dict[str, Measure]:
        """By heading."""
        columns: dict[str, Sequence[Sequence[float]]] = {
            RETURN: self._returns,
            **self._match_columns,
            LENGTH: [[outcome.steps for outcome in own] for own in self.outcomes],
        }
        for name, heading in self._measured_stats.items():
            columns[heading] = [[o.stats.get(name, math.nan) for o in own] for own in self.outcomes]
        return {heading: self._measure(heading, values) for heading, values in columns.items()}

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        policies, differences = [], []
        for index, name in enumerate(self.names):
            means = {heading: own.means[index] for heading, own in self.measures.items()}
            policies.append(
                {"name": name, "episodes": len(self.seeds)}
                | _fields(means[RETURN], "return_")
                | _fields(means[LENGTH], "length_")
                | self._stat_fields(means)
                | (self.match.fields(index, means) if self.match else {})
            )
            gaps = {heading: own.differences[index] for heading, own in self.measures.items()}
            if gap := gaps[RETURN]:
                differences.append(
                    {"policy": name, "baseline": self.names[0]}
                    | _fields(gap, "")
                    | {"paired": self.paired, "beyond_chance": gap.excludes_zero}
                    | self._stat_fields(gaps)
                )
        return {
            "policies": policies,
            "differences": differences,
            "first_seed": self.seeds[0],
            "options": dict(self.options),
            "notes": self.notes(),
        } | ({"opponent": self.match.opponent} if self.match else {})

    def rows(self) -> list[dict[str, Any]]:
        """One for each episode."""
        return [
            dict(zip(_COLUMNS, (name, seed, outcome.total_reward, outcome.steps), strict=True))
            | (self.match.cells(index, seed - self.seeds[0]) if self.match else {})
            | {heading: outcome.stats.get(stat) for stat, heading in self.stat_columns.items()}
            for index, (name, own) in enumerate(zip(self.names, self.outcomes, strict=True))
            for seed, outcome in zip(self.seeds, own, strict=True)
        ]

    def table(self) -> dict[str, list[TableRow]]:
        """The rows under each heading."""
        return {
            heading: [TableRow(None, "every policy", own.means[0], None)]
            if own.is_constant
            else list(map(TableRow, itertools.count(), self.names, own.means, own.differences))
            for heading, own in self.measures.items()
        }

    def setting(self) -> str:
        """What was played, in a sentence or two."""
        first, last, count = self.seeds[0], self.seeds[-1], len(self.seeds)
        played = f"{count:,} episodes, on seeds {first} to {last}"
        played = f"1 episode, on seed {first}" if count == 1 else played
        options = ", ".join(f"{key}={value}" for key, value in self.options.items())
        summed = " A return is the sum over all agents." * self.declaration.multi_agent
        if self.match is not None:
            played += f", against {self.match.opponent}"
            summed = " A return is the sum over the policy's team."
        return (
            f"{'Each' if len(self.names) > 1 else 'The'} policy played {played}"
            f"{', with sampled actions' if self.sample else ''}."
            f"{summed}"
            f"{f' Options: {options}.' if options else ''}"
        )

    def verdicts(self) -> list[str]:
        """A sentence on the return of each policy after the first."""
        returns, baseline, sentences = self.measures[RETURN], self.names[0], []
        for name, values, gap in zip(self.names, returns.values, returns.differences, strict=True):
            if gap is None:
                continue
            size, interval = in_words(gap, signed=True)
            figures = f"Its mean return differs by {size} (95% interval: {interval})"
            if gap.interval is None:
                sentence = (
                    f"{name} differs from {baseline} by {size}, in too few episodes to judge."
                )
            elif gap.excludes_zero:
                better = "better" if gap.mean > 0 else "worse"
                sentence = f"{name} is {better} than {baseline}. {figures}, which is beyond chance."
            elif gap.interval == (0, 0) or np.array_equal(values, returns.values[0]):
                sentence = f"{name} got the same return as {baseline} on every seed."
            else:
                sentence = f"{name} cannot be told from {baseline}. {figures}, which may be chance."
            sentences.append(sentence)
        return sentences

    def tallies(self) -> list[str]:
        """A sentence on each policy's games against the opponent."""
        return [self.match.verdict(*each) for each in enumerate(self.names)] if self.match else []

    def notes(self) -> list[str]:
        """What the reader must know to trust the figures."""
        notes, count = [], len(self.seeds)
        if count < self.asked:
            notes.append(f"It was cut short, after {count:,} of {self.asked:,} seeds.")
        if not self.paired:
            notes.append(
                "The simulator ignores seeds: one seed gave different episodes. So differences "
                "are unpaired, and no episode can be played again. If its copies all draw the "
                "same numbers, the intervals are too narrow. Reset it with the episode's seed."
            )
        if self.breaks:
            notes.append(f"Episodes that broke off and were played again: {self.breaks:,}.")
        if len(self.stat_columns) > MOST_STATS:
            notes.append(
                f"Of {len(self.stat_columns):,} statistics, the {MOST_STATS} that the most "
                "episodes gave have figures here. episodes.csv has them all."
            )
        returns = zip(self.names, self.measures[RETURN].values, strict=True)
        if count > 1 and (steady := [name for name, own in returns if own.min() == own.max()]):
            notes.append(
                f"The return of {' and of '.join(steady)} never varied. Even so, another "
                f"could still come in up to {100 * (1 - 0.05 ** (1 / count)):.2g}% of episodes."
            )
        for index, name in enumerate(self.names):
            if self.match is not None and self.match.repeats(index, self.outcomes[index]):
                notes.append(
                    f"In each seat, every game of {name} had the same return and length. If "
                    "neither the players nor the simulator draw anything, that is one game played "
                    "again, and the intervals say nothing. --sample has trained policies draw."
                )
        return notes

    @cached_property
    def _measured_stats(self) -> dict[str, str]:
        kept = summarize(outcome for own in self.outcomes for outcome in own)["stats"]
        return {name: self.stat_columns[name] for name in kept}

    @cached_property
    def _returns(self) -> list[list[float]]:
        return [[outcome.total_reward for outcome in own] for own in self.outcomes]

    @cached_property
    def _match_columns(self) -> dict[str, list[list[float]]]:
        return self.match.columns(self._returns) if self.match else {}

    def _measure(self, heading: str, columns: Sequence[Sequence[float]]) -> Measure:
        values = [np.array(own, np.float64) for own in columns]
        given = [own[~np.isnan(own)] for own in values]
        seen = set(np.concatenate(given).tolist())
        # A return that is always 0 is no rate if, say, the game is zero-sum.
        is_sum = heading in (RETURN, LENGTH) or heading.startswith(f"{RETURN} as ")
        is_rate = seen == {0, 1} if is_sum else seen <= {0, 1}
        differences: list[Estimate | None] = [None]
        for own in given[1:]:
            if self.paired and len(own) == len(given[0]) == len(self.seeds):
                differences.append(intervals.paired_difference(own, given[0], is_rate))
            elif len(own) and len(given[0]):
                differences.append(intervals.unpaired_difference(own, given[0], is_rate))
            else:
                differences.append(None)
        means = [intervals.estimate_mean(own, is_rate) if len(own) else None for own in given]
        return Measure(values, means, differences)

    def _stat_fields(self, by_heading: Mapping[str, Estimate | None]) -> dict[str, Any]:
        found = {name: by_heading[heading] for name, heading in self._measured_stats.items()}
        fields = {name: _fields(own, "") for name, own in found.items() if own}
        return {
            "stats": {name: own["mean"] for name, own in fields.items()},
            "stats_ci95": {name: own["ci95"] for name, own in fields.items()},
        }


def in_words(estimate: Estimate | None, signed: bool = False) -> tuple[str, str]:
    """The mean and its interval, to as many places as the interval's width bears."""
    if estimate is None:
        return "", ""
    low, high = estimate.interval or (estimate.mean, estimate.mean)
    form = ",.6g"
    if 1e-6 < high - low < 1e9:
        form = f",.{max(1 - math.floor(math.log10((high - low) / 2)), 0)}f"
    figures = (estimate.mean, low, high)
    mean, *ends = (format(own, "+" * signed + form) if own else "0" for own in figures)
    if low == high:
        return mean, "" if estimate.interval is None else "no spread"
    return mean, " to ".join(ends)


def _fields(estimate: Estimate | None, prefix: str) -> dict[str, Any]:
    assert estimate is not None
    interval = estimate.interval and list(estimate.interval)
    return {f"{prefix}mean": estimate.mean, f"{prefix}ci95": interval}
