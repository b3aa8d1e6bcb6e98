"""`--check`, which makes no publisher and calls no service of the robot's but for parameters."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bridge_client.adapters.ros.backend import RosBackend
from bridge_client.adapters.ros.live_env import refuse_random_set_points, wait_for
from bridge_client.checking.report import Finding, Report
from bridge_client.errors import listed
from bridge_client.inference.graph import Graph, tensor_name
from bridge_client.inference.policy import load_graph
from bridge_client.tasks.env import TaskEnv
from bridge_client.tasks.spec import Spec
from bridge_client.tasks.terms.observations import VECTOR
from bridge_client.wire.declaration import declare

# How many of training's standard deviations from its mean still count as seen.
DEVIATIONS = 4
_SLOW = 0.9
_LONGEST_SLEEP_S = 0.1


class Listener:
    def __init__(self, spec: Spec, ros: RosBackend, policy: str | None) -> None:
        self._ros, self._env = ros, TaskEnv(spec, ros, deploy=True)
        refuse_random_set_points(self._env, ros)
        declared = declare(**self._env.declaration())
        self._graph = None if policy is None else load_graph(policy, declared)
        self._findings: dict[tuple[str, str], Finding] = {}
        self._ages: dict[str, float] = defaultdict(float)
        self._rows: list[np.ndarray] = []

    def listen(self, seconds: float) -> dict[str, Any]:
        """Returns a Report's summary, with `topics` and `signals`."""
        ros = self._ros

        def missing() -> str:
            faults = [output.find_controller() for output in ros.outputs]
            return " ".join(filter(None, [ros.input_faults(), *faults]))

        if fault := wait_for(missing, ros.wait_s, lambda: None):
            self._find("error", "not-ready", "", fault, "Start that node, or name its topic.")
        before, began, until = self._counts(), ros.node.now(), time.monotonic() + seconds
        while not ros.input_faults() or self._rows:
            self._look()
            if time.monotonic() >= until:
                break
            time.sleep(min(ros.section.step_s, _LONGEST_SLEEP_S))
        topics = list(self._topics(before, ros.node.now() - began))
        signals, skipped = self._signals()
        if fault := ros.stop_fault():
            self._find("error", "stop", "", fault, "Publish a Bool there, or name another topic.")
        steps, findings = len(self._rows), list(self._findings.values())
        report = Report(findings, skipped, min(steps, 1), steps, steps / seconds)
        notices = list(ros.notices())
        return {**report.to_summary(), "topics": topics, "signals": signals, "notices": notices}

    def _look(self) -> None:
        env = self._env
        for each in self._ros.sources:
            for topic, age_s in each.ages().items():
                self._ages[topic] = max(self._ages[topic], age_s)
            if each.required and (fault := each.fault()):
                cure = "Mend the driver, or raise its entry's `timeout`."
                self._find("error", "stale", next(iter(each.counts)), fault, cure)
        env.reset(0, 0, self._graph.options if self._graph else None)
        seen = [own[0] for own in env.step().observations.values()]
        vectors = [own.get(VECTOR, ()) if isinstance(own, dict) else own for own in seen]
        self._rows.append(np.concatenate(vectors))
        for failure in env.endings.failures_met(0):
            where, cure = failure.node.where, "Put the robot at its start, or mend the reading."
            self._find("error", "failure", where, f"{where}: this failure holds.", cure)

    def _counts(self) -> dict[str, int]:
        return {topic: count for each in self._ros.sources for topic, count in each.counts.items()}

    def _topics(self, before: dict[str, int], seconds: float) -> Iterator[dict[str, Any]]:
        wanted = 1 / self._ros.section.step_s
        counts = {topic: count - before[topic] for topic, count in self._counts().items()}
        for topic, each in {topic: e for e in self._ros.sources for topic in e.counts}.items():
            rate = counts[topic] / seconds if seconds > 0 and self._rows else None
            if rate is not None and each.is_measurement and rate < _SLOW * wanted:
                message = f"{topic} comes at {rate:.4g} Hz, and the task steps at {wanted:.4g} Hz."
                cure = "Publish it faster, or train with a `delay` on its observations."
                self._find("warning", "slow", topic, message, cure)
            yield {"topic": topic, "rate_hz": rate, "oldest_s": self._ages.get(topic)}

    def _signals(self) -> tuple[list[dict[str, Any]], list[str]]:
        """Also returns what could not be examined."""
        if not self._rows:
            return [], ["the observations, since an input is missing."]
        agents = self._env.agents.values()
        named = [signal for agent in agents for signal in agent.observations.signals]
        lows, highs = np.min(self._rows, axis=0).tolist(), np.max(self._rows, axis=0).tolist()
        signals = [
            {"name": signal.name, "low": low, "high": high, "training": None}
            for signal, low, high in zip(named, lows, highs, strict=True)
        ]
        if self._graph is None:
            return signals, ["the ranges of training. Add --policy FILE."]
        if (ranges := _training_ranges(self._graph)) is None:
            return signals, ["the ranges of training, which this policy's file does not hold."]
        outside = []
        for signal, low, high, (least, most) in zip(signals, lows, highs, ranges, strict=True):
            signal["training"] = [least, most]
            if low < least or high > most:
                outside.append(str(signal["name"]))
        if outside:
            message = f"Training hardly saw these values of: {listed(outside, 12)}."
            cure = "Stand the robot in its start pose. Then check their signs, zeros and units."
            self._find("warning", "range", "", message, cure)
        return signals, []

    def _find(self, severity: Any, fault: str, about: str, message: str, cure: str) -> None:
        self._findings.setdefault((fault, about), Finding(severity, fault, message, cure))


def _training_ranges(graph: Graph) -> list[tuple[float, float]] | None:
    for path in ((), (VECTOR,)):
        if (seen := graph.observed.get(tensor_name("", "observation", path))) is not None:
            pairs = zip(seen["mean"], seen["deviation"], strict=True)
            return [(mean - DEVIATIONS * own, mean + DEVIATIONS * own) for mean, own in pairs]
    return None


def tables(summary: dict[str, Any]) -> str:
    def span(pair: Sequence[float] | None) -> str:
        return "" if pair is None else " to ".join(f"{round(end, 4) + 0:.3g}" for end in pair)

    def amount(value: float | None, unit: str) -> str:
        return "" if value is None else f"{value:.4g} {unit}"

    topics = [("topic", "rate", "oldest reading")] + [
        (own["topic"], amount(own["rate_hz"], "Hz"), amount(own["oldest_s"], "s"))
        for own in summary["topics"]
    ]
    signals = [("observation", "now", "in training")] + [
        (own["name"], span((own["low"], own["high"])), span(own["training"]))
        for own in summary["signals"]
    ]
    widths = [max(len(row[column]) for row in topics + signals) for column in range(3)]
    blocks = [
        "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        for rows in (topics, signals)
        if len(rows) > 1
    ]
    return "\n\n".join([*blocks, *summary["notices"]]) + "\n"
