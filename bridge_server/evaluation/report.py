"""An evaluation as one HTML file, which has no script and loads nothing."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import jinja2
import numpy as np

from bridge_client.wire.signals import Signal
from bridge_server.evaluation import charts
from bridge_server.evaluation.intervals import Estimate
from bridge_server.evaluation.results import RETURN, Results, in_words
from bridge_server.evaluation.traces import Moment, signals_of
from bridge_server.plain_text import plain

_WORST = 5
_MOST_CHARTS = 96
# A policy's index, and the steps and values of one signal.
_Series = tuple[int, np.ndarray, np.ndarray]


def render(results: Results) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: plain(value) if type(value) is str else value,
    )
    signals = list(_signals(results))
    steps = zip(results.traces, results.outcomes, strict=True)
    return environment.get_template("report.html").render(
        results=results,
        in_words=in_words,
        spreads=_spreads(results),
        worst=_worst(results),
        charts=[_chart(results, *signal) for signal in signals[:_MOST_CHARTS]],
        charts_left_out=max(len(signals) - _MOST_CHARTS, 0),
        traces_are_cut=any(trace and trace[-1].step < own[0].steps for trace, own in steps),
    )


def _spreads(results: Results) -> list[dict[str, Any]]:
    """The returns on one axis, and then each paired difference on an axis of its own."""
    returns = results.measures[RETURN]
    groups = [
        ("", list(zip(range(len(results.names)), returns.values, returns.means, strict=True)))
    ]
    for index, gap in enumerate(returns.differences):
        if gap and results.paired:
            gaps = returns.values[index] - returns.values[0]
            groups.append((results.names[0], [(index, gaps, gap)]))
    spreads = []
    for baseline, rows in groups:
        shown = np.concatenate([*(values for _, values, _ in rows), [0.0] if baseline else []])
        axis = charts.Axis(shown, margin=0.03)
        histograms = [_histogram(axis, *row) for row in rows]
        spreads.append({"baseline": baseline, "axis": axis, "histograms": histograms})
    return spreads


def _histogram(
    axis: charts.Axis, policy: int, values: np.ndarray, mean: Estimate | None
) -> dict[str, Any]:
    assert mean is not None
    low, high = (np.clip(axis.place(end), 0, 100) for end in mean.interval or [mean.mean] * 2)
    lowest, median, highest = map(_figure, np.quantile(values, [0, 0.5, 1]))
    return {
        "policy": policy,
        "bars": charts.histogram(values, axis),
        "mean": round(axis.place(mean.mean), 2),
        "interval": (round(low, 2), round(high - low, 2)),
        "range": f"lowest {lowest}, median {median}, highest {highest}",
        "wins": int((values > 0).sum()),
        "losses": int((values < 0).sum()),
    }


def _worst(results: Results) -> list[list[tuple[int, str]]]:
    return [
        [(results.seeds[k], _figure(values[k])) for k in np.argsort(values, kind="stable")[:_WORST]]
        for values in results.measures[RETURN].values
    ]


def _signals(results: Results) -> Iterator[tuple[str, Signal, list[_Series]]]:
    """Agent by agent: the reward, the actions, and then the observations, which may be many."""
    lanes: dict[tuple[str, Any], dict[int, list[Moment]]] = defaultdict(lambda: defaultdict(list))
    for policy, trace in enumerate(results.traces):
        for moment in trace:
            lanes[moment.role, moment.agent][policy].append(moment)
    for (role, agent), by_policy in lanes.items():
        observed, commanded = map(signals_of, results.declaration.layouts(role))
        whose = "" if agent is None else f"{agent}: "
        for kind, signals in (
            ("reward", [Signal("reward")]),
            ("action", commanded),
            ("observation", observed),
        ):
            tables = {policy: _table(moments, kind) for policy, moments in by_policy.items()}
            for column, signal in enumerate(signals, 1):
                series = [(p, own[:, 0], own[:, column]) for p, own in tables.items() if len(own)]
                if series:
                    yield kind, signal._replace(name=whose + signal.name), series


def _table(moments: list[Moment], kind: str) -> np.ndarray:
    """A row for each moment that has such numbers: its step, and then they."""
    moments = moments[1:] if kind == "reward" else moments  # The first follows no action.
    rows = (np.append(moment.step, getattr(moment, kind)) for moment in moments)
    return np.array([row for row in rows if len(row) > 1])


def _chart(results: Results, kind: str, signal: Signal, series: list[_Series]) -> dict[str, Any]:
    period_s = results.declaration.period_s
    last = max(trace[-1].step for trace in results.traces if trace)
    across = charts.Axis(np.array([0, max(last, 1) * (period_s or 1)]), whole=not period_s)
    values = np.concatenate([own for _, _, own in series])
    values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    up = charts.Axis(values, margin=0.06, whole=bool((values % 1 == 0).all()))
    # The first policy is drawn last, and so on top.
    lines = [(p, charts.line(steps * (period_s or 1), own, across, up)) for p, steps, own in series]
    kind = "" if signal.name.rpartition(" ")[2].startswith(kind) else kind
    return {"kind": kind, "signal": signal, "across": across, "up": up, "lines": lines[::-1]}


def _figure(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
