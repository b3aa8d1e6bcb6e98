"""The running statistics of observations, which every runner adds to and all of them share."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from ray.rllib.connectors.env_to_module import MeanStdFilter

from bridge_server.errors import ConfigError
from bridge_server.policy.observations import Normalizer
from bridge_server.rllib.acting.policy_set import PolicySet
from bridge_server.rllib.compat import internals
from bridge_server.rllib.state import connector_state


class RunningStats(NamedTuple):
    rows: float
    mean: np.ndarray
    variance: np.ndarray

    def plus(self, before: "RunningStats", after: "RunningStats") -> "RunningStats":
        """Adds the rows that took somebody else from `before` to `after`."""
        if after.rows <= before.rows:
            return self
        # Sums around a mean that is near, so that large observations lose no digits.
        centre = before.mean if before.rows else after.mean
        rows = self.rows + after.rows - before.rows
        shift = squares = np.zeros(np.shape(centre))
        for sign, own in ((1, self), (1, after), (-1, before)):
            share, distance = sign * own.rows / rows, own.mean - centre
            shift = shift + share * distance
            squares = squares + share * (own.variance + distance**2)
        return RunningStats(rows, centre + shift, np.maximum(squares - shift**2, 0.0))


def read(policy_set: PolicySet) -> list[RunningStats]:
    """Those of each normaliser, and then those of each MeanStdFilter."""
    found = [RunningStats(own.count, own.mean, own.variance) for own in _normalizers(policy_set)]
    for stat in _filter_statistics(policy_set):
        variance = stat.sum_sq_diff_array / max(stat.num_pushes, 1)
        found.append(RunningStats(stat.num_pushes, np.array(stat.mean_array), variance))
    return found


def write(policy_set: PolicySet, stats: list[RunningStats]) -> None:
    remaining = iter(stats)
    for normalizer in _normalizers(policy_set):
        normalizer.count, normalizer.mean, normalizer.variance = next(remaining)
    for stat, own in zip(_filter_statistics(policy_set), remaining, strict=True):
        stat.num_pushes, stat.mean_array = round(own.rows), np.array(own.mean)
        stat.sum_sq_diff_array = np.array(own.variance * own.rows)


def require_shareable(policy_set: PolicySet) -> None:
    for connector in _connectors(policy_set):
        if not isinstance(connector, MeanStdFilter) and connector.get_state():
            raise ConfigError(
                f"--runners: the connector {type(connector).__name__} has a state, which "
                "runners cannot share. Only MeanStdFilter may have one."
            )


def _normalizers(policy_set: PolicySet) -> Iterator[Normalizer]:
    for policy in policy_set.policies.values():
        yield from policy.observations.normalizers.values()


def _connectors(policy_set: PolicySet) -> Iterator[Any]:
    for pipelines in policy_set.pipelines.values():
        yield from dict(connector_state.places(pipelines)).values()


def _filter_statistics(policy_set: PolicySet) -> Iterator[Any]:
    for connector in _connectors(policy_set):
        if isinstance(connector, MeanStdFilter):
            yield from internals.running_stats(connector)
