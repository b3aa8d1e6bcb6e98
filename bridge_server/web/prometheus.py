"""A server's status, as Prometheus reads it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client.exposition import generate_latest
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from bridge_server.web.port import Response

_Family = type[CounterMetricFamily] | type[GaugeMetricFamily]
_COUNTER, _GAUGE = CounterMetricFamily, GaugeMetricFamily

# The metric's name after "bridge_", its kind, its place in the status, and its meaning.
_SINGLE: list[tuple[str, _Family, str, str]] = [
    ("iterations", _COUNTER, "iteration", "Training iterations."),
    ("env_steps", _COUNTER, "env_steps", "Steps of training episodes."),
    ("episodes", _COUNTER, "episodes", "Training episodes that have ended."),
    ("episode_return_mean", _GAUGE, "episode_return_mean", "Over the latest episodes."),
    ("episode_len_mean", _GAUGE, "episode_len_mean", "Over the latest episodes."),
    ("evaluation_return_mean", _GAUGE, "evaluation.episode_return_mean", "Of greedy episodes."),
    ("elo", _GAUGE, "elo", "The learner's rating in self-play."),
    ("win_rate", _GAUGE, "win_rate", "Against past selves."),
    ("draw_rate", _GAUGE, "draw_rate", "Against past selves."),
    ("loss_rate", _GAUGE, "loss_rate", "Against past selves."),
    ("clients", _GAUGE, "clients", "Connected clients."),
    ("steps_received", _COUNTER, "steps.received", "Steps that clients have sent."),
    ("steps_trained", _COUNTER, "steps.trained", "Steps that reached the learner."),
    ("steps_queued", _GAUGE, "steps.queued", "Steps on their way to the learner."),
    ("steps_evaluation", _COUNTER, "steps.evaluation", "Steps of evaluation episodes."),
    ("steps_opponent", _COUNTER, "steps.opponent", "Steps of past selves."),
    ("deadline_misses", _COUNTER, "deadline_misses", "Actions that came too late."),
    ("policy_lag", _GAUGE, "policy_lag", "Versions by which the slowest client is behind."),
]
# The same for mappings, whose keys become the label at the end.
_LABELLED: list[tuple[str, _Family, str, str, str]] = [
    ("steps_dropped", _COUNTER, "steps.dropped", "Steps that were not trained on.", "reason"),
    ("time_seconds", _COUNTER, "time_s", "Where the time went.", "part"),
    ("stat", _GAUGE, "stats", "The simulators' own statistics, averaged.", "name"),
    ("out_of_bounds", _COUNTER, "out_of_bounds", "Values outside their Box.", "leaf"),
]
# The same for each client, with a factor to base units at the end.
_OF_A_CLIENT: list[tuple[str, _Family, str, str, float]] = [
    ("client_steps", _COUNTER, "steps", "A client's steps.", 1),
    ("client_latency_seconds", _GAUGE, "latency_ms", "Its wait for the server's answer.", 1e-3),
    ("client_idle_seconds", _GAUGE, "idle_s", "How long it has been silent.", 1),
    ("client_deadline_misses", _COUNTER, "deadline_misses", "Its late actions.", 1),
]


def scrape(status: Mapping[str, Any]) -> Response:
    return Response(generate_latest(_Status(status)), "text/plain; version=0.0.4; charset=utf-8")


class _Status(Collector):
    def __init__(self, status: Mapping[str, Any]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        for name, kind, place, meaning in _SINGLE:
            if (value := self._at(place)) is not None:
                yield kind(f"bridge_{name}", meaning, value=value)
        for name, kind, place, meaning, label in _LABELLED:
            yield _labelled(kind, name, meaning, label, self._at(place) or {})
        clients = _by_unique_name(self._status.get("simulators", ()))
        for name, kind, key, meaning, factor in _OF_A_CLIENT:
            values = {
                client: about[key] * factor
                for client, about in clients.items()
                if about.get(key) is not None
            }
            yield _labelled(kind, name, meaning, "client", values)

    def _at(self, place: str) -> Any:
        value: Any = self._status
        for key in place.split("."):
            value = (value or {}).get(key)
        return value


def _labelled(
    kind: _Family, name: str, meaning: str, label: str, values: Mapping[str, float]
) -> Metric:
    family = kind(f"bridge_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _by_unique_name(simulators: Any) -> dict[str, Mapping[str, Any]]:
    """Clients may share a name, and series may not."""
    named: dict[str, Mapping[str, Any]] = {}
    repeats: Counter[str] = Counter()
    for about in simulators:
        name = about["name"]
        while name in named:
            repeats[about["name"]] += 1
            name = f"{about['name']} #{repeats[about['name']] + 1}"
        named[name] = about
    return named
