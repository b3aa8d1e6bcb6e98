"""When an episode succeeds or fails."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from bridge_client.tasks.nodes import Node
from bridge_client.tasks.ranges import Steps
from bridge_client.tasks.terms.quantities import Quantities, lengths
from bridge_client.tasks.terms.rewards import statistic_name

_TESTS = ("below", "above", "within", "outside")
# A limit for a tilt that is above this is no rounded pi.
_MOST_TILT = 4
_RESERVED = ("success", "failure", "solver_failure")


def is_for_training(node: Node) -> bool:
    return node.choice("for", ("training", "always"), "always") == "training"


def _test(node: Node) -> Callable[[np.ndarray], np.ndarray]:
    test = node.kind(_TESTS)
    if "tilt" in node.attrib and (most := max(node.numbers(test))) > _MOST_TILT:
        raise node.error(f"{test}: a tilt is in radians, and at most 3.14; got {most:g}.")
    if test in ("below", "above"):
        limit = node.number(test)
        return (lambda values: values < limit) if test == "below" else (lambda own: own > limit)
    low, high = node.numbers(test, 2)
    if low > high:
        raise node.error(f"{test}: expected the low number first.")
    if test == "within":
        return lambda values: (low <= values) & (values <= high)
    return lambda values: (values < low) | (values > high)


class Ending:
    """A success, which every number of its quantity must meet, or a failure, which any may."""

    def __init__(self, node: Node, quantities: Quantities) -> None:
        self.node = node
        # `over` is here so that a message names it.
        keys = (*_TESTS, "reward", "for" if node.tag == "failure" else "over")
        self._read = quantities.numbers(node, keys).read
        self._passes = _test(node)
        self.reward = node.number("reward", 0.0)
        is_for_training(node)

    def __call__(self) -> np.ndarray:
        passed = self._passes(self._read())
        if passed.shape[1] == 1:
            return passed[:, 0]
        return (np.logical_and if self.node.tag == "success" else np.logical_or).reduce(passed, 1)


class MeanSuccess:
    """A test of a mean over the episode."""

    def __init__(self, node: Node, quantities: Quantities) -> None:
        self.node, self._episodes = node, (episodes := quantities.episodes)
        node.choice("over", ("episode",), "episode")
        self._read = quantities.numbers(node, (*_TESTS, "reward", "over", "after", "name")).read
        self._passes = _test(node)
        self.reward, self.name = node.number("reward", 0.0), statistic_name(node)
        if self.name in _RESERVED:
            raise node.error(f'the name "{self.name}" is taken already.')
        self._after = 0
        if "after" in node.attrib:
            node.number("after")  # not a range
            self._after = Steps(node, "after", {}, 0, episodes.spec.horizon - 1).most
        self._row = episodes.sums.new_row()

    def measure(self) -> None:
        counts = self._episodes.steps > self._after
        np.multiply(lengths(self._read()), counts, out=self._episodes.sums.latest[self._row])

    def mean(self, copy: int) -> float | None:
        steps = self._episodes.steps[copy] - self._after
        return float(self._episodes.sums.totals[self._row, copy] / steps) if steps > 0 else None

    def is_met(self, copy: int) -> bool:
        mean = self.mean(copy)
        return mean is not None and bool(self._passes(np.array(mean)))


class Endings:
    def __init__(
        self, successes: Sequence[Node], failures: Sequence[Node], quantities: Quantities
    ) -> None:
        self._episodes = quantities.episodes
        self.means = [MeanSuccess(node, quantities) for node in successes if "over" in node.attrib]
        self._goals = [Ending(node, quantities) for node in successes if "over" not in node.attrib]
        self.failures = [Ending(node, quantities) for node in failures]
        self.has_success = bool(successes)
        #: Whether a success comes before the horizon, and so terminates its episode.
        self.ends_early = bool(self._goals)
        self.success_reward = sum(each.reward for each in self._goals)
        self.success_reward += sum(each.reward for each in self.means)
        self._met: list[np.ndarray] = []

    def failed(self, acting: np.ndarray) -> np.ndarray:
        self._met = [failure() for failure in self.failures]
        if not self._met:
            return np.zeros(len(acting), bool)
        return functools.reduce(np.logical_or, self._met) & acting

    def succeeded(self, acting: np.ndarray, horizon: float) -> np.ndarray:
        if not self.has_success:
            return np.zeros(len(acting), bool)
        met = [goal() for goal in self._goals] or [self._episodes.steps >= horizon]
        succeeded = functools.reduce(np.logical_and, met, acting)
        for copy in succeeded.nonzero()[0].tolist() if self.means else ():
            succeeded[copy] = all(mean.is_met(copy) for mean in self.means)
        return succeeded

    def failures_met(self, copy: int) -> list[Ending]:
        return [each for each, met in zip(self.failures, self._met, strict=False) if met[copy]]

    def stats(self, copy: int) -> dict[str, float]:
        means = ((each.name, each.mean(copy)) for each in self.means)
        return {name: mean for name, mean in means if name is not None and mean is not None}
