"""Judges the runs, and makes the table and the plot of docs/learning.md."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.suite.rows import PEER, Row

# In other units, a task may take this many times the steps.
MOST_SLOWDOWN = 1.5
MOST_WHEN_TAUGHT = 0.5
_COLUMNS = 4


class Run(NamedTuple):
    curve: Sequence[Sequence[float]]
    random: float | None

    @property
    def peak(self) -> float:
        return max((mean for _, mean in self.curve), default=-math.inf)

    @property
    def end(self) -> float:
        return self.curve[-1][1] if self.curve else -math.inf

    def steps_to(self, bar: float | None) -> float:
        reached = (steps for steps, mean in self.curve if bar is not None and mean >= bar)
        return next(reached, math.inf)

    def collapsed(self) -> bool:
        """Whether it ended below half of its own gain over random play."""
        return self.random is not None and self.end - self.random < (self.peak - self.random) / 2


# By the name of a row, a run for each of its seeds.
Results = Mapping[str, Sequence[Run]]


def misses(row: Row, results: Results) -> list[str]:
    def median_steps(own: Row) -> float:
        return statistics.median(run.steps_to(own.bar) for run in results[own.name])

    if row.bar is None:
        return []
    found = [f"seed {n} collapsed" for n, run in enumerate(results[row.name]) if run.collapsed()]
    if median_steps(row) > row.steps:
        return ["not reached", *found]
    most = MOST_WHEN_TAUGHT if row.taught else MOST_SLOWDOWN
    if (slowdown := median_steps(row) / median_steps(row.baseline())) > most:
        found.append(f"{slowdown:.2f} times the steps")
    return found


def table(rows: Sequence[Row], results: Results) -> str:
    lines = [
        "| Algorithm | Task | Target | Thousand steps to it | Highest | At the end | Result |",
        "|---|---|---|---|---|---|---|",
    ]
    for row in rows:
        runs, judged = results[row.name], row.bar is not None
        cells = [
            _algorithm(row),
            row.task
            + f", times {row.factor:,g}" * (row.factor != 1)
            + ", with a recording" * row.taught,
            f"{row.bar:,g} within {row.steps:,}" if judged else f"None; {row.steps:,} steps",
            _each(run.steps_to(row.bar) / 1000 for run in runs) if judged else "",
            "" if row.stops else _each(run.peak for run in runs),
            "" if row.stops else _each(run.end for run in runs),
            ", ".join(misses(row, results)).capitalize() or "Met" * judged,
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def plot(rows: Sequence[Row], results: Results, path: Path) -> None:
    """A panel for each row that runs to its end, with the peer's runs in the panel of ours."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    panels = [row for row in rows if not row.stops and not row.peer]
    lines = math.ceil(len(panels) / _COLUMNS)
    figure = Figure(figsize=(3 * _COLUMNS, 2.3 * lines), layout="constrained")
    for number, row in enumerate(panels, 1):
        axes = figure.add_subplot(lines, _COLUMNS, number)
        for name, colour in ((f"{row.name}-{PEER}", "#a9b1ba"), (row.name, "#1f6fb2")):
            for run in results.get(name, ()):
                axes.plot(*zip(*run.curve, strict=True), color=colour, linewidth=0.8)
        if row.bar is not None:
            axes.axhline(row.bar, color="black", linestyle=":", linewidth=1)
        axes.set_title(f"{row.algo}, {row.task}", fontsize=10)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Steps")
    figure.supylabel("Mean return")
    figure.savefig(path, dpi=80)


def _algorithm(row: Row) -> str:
    return f"{PEER}'s " * row.peer + ", ".join([row.algo, *(f"`{name}`" for name in row.settings)])


def _each(values: Iterable[float]) -> str:
    return " / ".join(
        "never" if math.isinf(own) else f"{own:,.{int(abs(own) < 10)}f}" for own in values
    )
