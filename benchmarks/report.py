"""Prints the tables and draws the picture of docs/performance.md: python -m benchmarks.report"""

import argparse
import json
import math
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.rows import (
    MOST_MISSED,
    MOST_PORT_S,
    REAL_TIME,
    REAL_TIME_TRIALS,
    ROWS,
    TRIALS,
    UNITS,
    Peer,
)

RESULTS = Path("runs/bench.json")
PICTURE = Path("docs/performance.png")
_FORMAT = 1
_OURS, _THEIRS = "#1f6fb2", "#a9b1ba"

Results = dict[str, Any]


class Side(NamedTuple):
    label: str
    values: list[float]
    # Whether the median is a run that was given up, so that the true one is larger.
    cut_short: bool

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    def shown(self) -> str:
        return f"{'over ' * self.cut_short}{_number(self.median)}"


def empty() -> Results:
    return {"format": _FORMAT, "rows": {}}


def load(path: Path) -> Results:
    try:
        results = json.loads(path.read_text())
        if results["format"] == _FORMAT:
            return results
    except (OSError, ValueError, LookupError, TypeError):
        pass
    raise SystemExit(f"{path}: expected the results of `make bench`, in format {_FORMAT}.")


def save(results: Results, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(results, indent=1))
    draft.replace(path)


def tables(results: Results) -> tuple[str, bool]:
    """Returns Markdown, and whether every target holds."""
    found = [("Row | The bridge | Peer | Its figure | Ratio | Spread | Target", _ratios(results))]
    if REAL_TIME in results["rows"]:
        heading = "Inference | Missed | In updates: ticks | missed | p50 | p99 | PPO | Target"
        found.append((heading, _real_time(results["rows"][REAL_TIME]["trials"])))
    texts, held = [], True
    for heading, rows in found:
        lines = [f"| {heading} | Holds |", "|---" * (heading.count("|") + 2) + "|"]
        for *cells, holds in rows:
            lines.append(f"| {' | '.join(cells)} | {'yes' if holds else 'NO'} |")
            held &= holds
        texts += ["\n".join(lines)] * (len(lines) > 2)
    return "\n\n".join(texts), held


def draw(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    panels = {name: _sides(name, results) for name in ROWS if name in results["rows"]}
    panels = {name: sides for name, sides in panels.items() if all(own.values for own in sides)}
    lines = max(math.ceil(len(panels) / 2), 1)
    figure = Figure(figsize=(11, 1.6 * lines), layout="constrained")
    for place, (name, sides) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(lines, 2, place)
        unit, more = UNITS[ROWS[name].figure]
        for y, side in enumerate(sides):
            low, high = min(side.values), max(side.values)
            axes.barh(y, side.median, 0.6, color=_THEIRS if y else _OURS)
            axes.plot([low, high], [y, y], color="black", linewidth=1)
            axes.annotate(side.shown(), (high, y), (5, 0), textcoords="offset points", va="center")
        axes.set_title(f"{ROWS[name].title}\n", loc="left", fontsize=11, fontweight="bold", pad=0)
        note = f"{unit}; {'more' if more else 'less'} is better"
        axes.text(0, 1.03, note, transform=axes.transAxes, color="dimgray", fontsize=9)
        axes.set_yticks(range(len(sides)), [side.label for side in sides])
        axes.set(xticks=[], xlim=(0, 1.25 * max(max(side.values) for side in sides)))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=90, metadata={"Software": None})


def _sides(name: str, results: Results) -> list[Side]:
    """Ours, then the peers, each with the rounds that all of them have finished."""
    row, trials = ROWS[name], results["rows"][name]["trials"]
    count, sides = min(map(len, trials.values())), []
    for peer in (Peer(row.ours, 1), *row.peers):
        rounds, figure = trials[peer.trial][:count], peer.figure or row.figure
        given_up = sum(not own["solved"] for own in rounds) if figure == "seconds" else 0
        label = peer.label or TRIALS[peer.trial].label
        sides.append(Side(label, [own[figure] for own in rounds], 2 * given_up >= max(count, 1)))
    return sides


def _ratios(results: Results) -> Iterator[tuple[Any, ...]]:
    for name, row in ROWS.items():
        if name not in results["rows"]:
            continue
        (ours, *sides), (unit, more) = _sides(name, results), UNITS[row.figure]
        if not ours.values:
            yield row.title, "not measured", *[""] * 5, False
            continue
        first = f"{row.title}, {unit}", ours.shown()
        for peer, side in zip(row.peers, sides, strict=True):
            ratio = ours.median / side.median
            each = [one / other for one, other in zip(ours.values, side.values, strict=True)]
            yield (
                *first,
                side.label,
                side.shown(),
                f"{'under ' * (side.cut_short and not ours.cut_short)}{ratio:.2f}",
                f"{min(each):.2f} to {max(each):.2f}",
                f"at {'least' if more else 'most'} {peer.target:g}",
                (ratio >= peer.target if more else ratio <= peer.target) and not ours.cut_short,
            )
            first = "", ""
        if name == "start":
            ports = [own["port_s"] for own in results["rows"][name]["trials"][row.ours]]
            port, spread = statistics.median(ports), f"{min(ports):.2f} to {max(ports):.2f}"
            target = f"at most {MOST_PORT_S:g}"
            yield (
                "Start to an open port, s",
                f"{port:.2f}",
                "",
                "",
                "",
                spread,
                target,
                (port <= MOST_PORT_S),
            )


def _real_time(trials: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    for name in REAL_TIME_TRIALS:
        if not trials[name]:
            yield TRIALS[name].label, "not measured", *[""] * 6, False
        for own in trials[name]:
            yield (
                TRIALS[name].label,
                f"{own['missed']:.2%} of {own['ticks']:,}",
                f"{own['ticks_in_updates']:,}",
                f"{own['missed_in_updates']:.2%}",
                f"{own['p50_ms']:.1f} ms",
                f"{own['p99_ms']:.1f} ms",
                f"{'450' if own['solved'] else 'unsolved'} at {own['steps']:,} steps",
                f"under {MOST_MISSED:.0%}, and 450",
                own["missed"] < MOST_MISSED and own["solved"],
            )


def _number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, default=RESULTS)
    parser.add_argument("--picture", type=Path, default=PICTURE, help="default: %(default)s")
    arguments = parser.parse_args()
    results = load(arguments.results)
    draw(results, arguments.picture)
    print(tables(results)[0])


if __name__ == "__main__":
    main()
