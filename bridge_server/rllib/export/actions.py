"""From a module's scores to actions: masks, sampling and ActionMap, as ONNX nodes.

Noise is an input, and zeros give the greedy action: the Gumbel-max trick then takes the largest
logit, and a Gaussian its mean.
"""

import math
from collections.abc import Callable
from statistics import NormalDist

import numpy as np
from ray.rllib.utils.numpy import MAX_LOG_NN_OUTPUT, MIN_LOG_NN_OUTPUT

from bridge_client.inference.graph import tensor_name
from bridge_client.wire.masks import choice_counts
from bridge_server.policy.actions import ActionMap, logit_counts
from bridge_server.rllib.export.graph_builder import GraphBuilder
from bridge_server.rllib.models.distributions import ILLEGAL_LOGIT, LOG_SQRT_TAU


class Chooser:
    """Adds the masks' inputs at once, and the rest with `from_logits` or `from_values`."""

    def __init__(self, sketch: GraphBuilder, actions: ActionMap, explores: bool) -> None:
        self.sizes = {
            "normal_noise_size": 0,
            "gumbel_noise_size": 0,
            "sample_size": sum(leaf.size for leaf in actions.layout.leaves),
        }
        self._sketch, self._actions, self._explores = sketch, actions, explores
        self._widths = logit_counts(actions.layout)
        self._masks = [
            sketch.input(tensor_name(sketch.prefix, "mask", leaf.path), bool, [width], True)
            if choice_counts(leaf.space)
            else None
            for leaf, width in zip(actions.target.leaves, self._widths, strict=True)
        ]

    def logit_mask(self) -> str:
        """One flag for each logit, in as many rows as the observation has."""
        sketch = self._sketch
        rows = sketch("Shape", sketch.inputs[0].name, end=1)
        shape = sketch.join([rows, sketch.constant([1], np.int64)], 0)
        return sketch.join(
            [
                sketch("Expand", mask or sketch.constant(np.ones((1, width)), bool), shape)
                for mask, width in zip(self._masks, self._widths, strict=True)
            ]
        )

    def from_logits(self, logits: str, *, squashed: bool) -> None:
        sketch, leaves = self._sketch, self._actions.layout.leaves
        pairs = list(zip(leaves, self._widths, strict=True))
        normal = iter(self._noise("normal", [leaf.size for leaf, _ in pairs if leaf.is_box]))
        gumbel = iter(self._noise("gumbel", [width for leaf, width in pairs if not leaf.is_box]))
        drawn = []
        parts = sketch.split(logits, self._widths)
        for leaf, own, mask in zip(leaves, parts, self._masks, strict=True):
            if leaf.is_box:
                drawn.append(self._gaussian(own, leaf.size, next(normal), squashed))
            else:
                legal = own if mask is None else sketch("Where", mask, own, ILLEGAL_LOGIT)
                drawn.append(self._categorical(legal, choice_counts(leaf.space), next(gumbel)))
        self._finish([sample for sample, _ in drawn], sketch.join([log_p for _, log_p in drawn]))

    def from_values(self, values: str, epsilon: Callable[[int], float]) -> None:
        """Epsilon-greedy over Q-values."""
        sketch, (mask,) = self._sketch, self._masks
        assert mask is not None

        def weight(function: Callable[[float], float]) -> str:
            return sketch.weight(
                lambda steps: np.array([function(epsilon(steps) if self._explores else 0.0)], "f")
            )

        values = sketch("Where", mask, values, -math.inf)
        legal = sketch("Greater", values, -math.inf)
        best = sketch("ArgMax", values, axis=1)
        (normal,), (gumbel,) = self._noise("normal", [1]), self._noise("gumbel", self._widths)
        tries = sketch("Greater", sketch("Abs", normal), weight(_two_sided_threshold))
        any_legal = sketch("ArgMax", sketch("Where", legal, gumbel, -math.inf), axis=1)
        choice = sketch("Where", tries, any_legal, best)
        count = sketch.row_sum(sketch.cast(legal, bool, np.float32), keep=True)
        by_chance = sketch("Div", weight(float), count)
        by_value = sketch("Where", sketch("Equal", choice, best), weight(lambda e: 1 - e), 0.0)
        # An index cannot show that a value is NaN or infinite, and this can.
        taint = sketch("Mul", sketch("GatherElements", values, choice, axis=1), 0.0)
        self._finish([choice], sketch("Log", sketch("Sum", by_chance, by_value, taint)))

    def _noise(self, kind: str, sizes: list[int]) -> list[str]:
        sketch = self._sketch
        if not (self._explores and sizes):
            return [sketch.constant(np.zeros((1, size))) for size in sizes]
        self.sizes[f"{kind}_noise_size"] = sum(sizes)
        noise = sketch.input(f"{sketch.prefix}{kind}_noise", np.float32, [sum(sizes)], 0.0)
        return sketch.split(noise, sizes)

    def _categorical(self, logits: str, counts: list[int], noise: str) -> tuple[str, str]:
        """Returns the choices and their log-probabilities, each [rows, choices]."""
        sketch = self._sketch
        scores = sketch("Add", logits, noise)
        if len(counts) > 1:
            logits, scores = self._table(logits, counts), self._table(scores, counts)
        choice = sketch("ArgMax", scores, axis=-1)
        log_p = sketch("GatherElements", sketch("LogSoftmax", logits, axis=-1), choice, axis=-1)
        if len(counts) > 1:
            return sketch.reshape(choice, [len(counts)]), sketch.reshape(log_p, [len(counts)])
        return choice, log_p

    def _table(self, flat: str, counts: list[int]) -> str:
        """Gives each choice a line of its own, padded to the longest."""
        sketch, places = self._sketch, np.arange(max(counts))
        if len(set(counts)) == 1:
            return sketch.reshape(flat, [len(counts), counts[0]])
        real = places < np.array(counts)[:, None]
        indices = real * (np.cumsum([0, *counts[:-1]])[:, None] + places)
        table = sketch("Gather", flat, sketch.constant(indices, np.int64), axis=1)
        return sketch("Where", sketch.constant(real, bool), table, ILLEGAL_LOGIT)

    def _gaussian(self, logits: str, size: int, noise: str, squashed: bool) -> tuple[str, str]:
        sketch = self._sketch
        mean, log_std = sketch.split(logits, [size, size])
        if squashed:
            log_std = sketch("Clip", log_std, MIN_LOG_NN_OUTPUT, MAX_LOG_NN_OUTPUT)
        spread = sketch("Exp", log_std)
        sample = sketch("Add", mean, sketch("Mul", spread, noise))
        # From the rounded sample and not the noise, as the learner will work it out.
        deviation = sketch("Div", sketch("Sub", sample, mean), spread)
        squares = sketch("Mul", sketch("Mul", deviation, deviation), -0.5)
        log_p = sketch("Sub", squares, sketch("Add", log_std, LOG_SQRT_TAU))
        if not squashed:
            return sample, log_p
        # -log(1 - tanh(x)^2), in a form that does not overflow.
        softplus = sketch("Softplus", sketch("Mul", sample, -2.0))
        stretch = sketch("Mul", sketch("Sum", sample, softplus, -math.log(2)), 2.0)
        return sketch("Tanh", sample), sketch("Add", log_p, stretch)

    def _finish(self, samples: list[str], log_probabilities: str) -> None:
        sketch, actions, floats = self._sketch, self._actions, []
        for index, (leaf, sample) in enumerate(zip(actions.target.leaves, samples, strict=True)):
            is_real = actions.layout.leaves[index].is_box
            floats.append(sample if is_real else sketch.cast(sample, np.int64, np.float32))
            action = sample if len(leaf.shape) == 1 else sketch.reshape(sample, leaf.shape)
            if is_real:
                action = self._scaled(action, index)
            else:
                if np.any(leaf.low):
                    action = sketch("Add", action, sketch.constant(leaf.low, np.int64))
                action = sketch.cast(action, np.int64, leaf.dtype)
            name = tensor_name(sketch.prefix, "action", leaf.path)
            sketch.output(name, leaf.dtype, leaf.shape, action)
        size = self.sizes["sample_size"]
        if size == 1:
            total = sketch.reshape(log_probabilities, [])
        else:
            total = sketch.row_sum(log_probabilities)
        sketch.output(f"{sketch.prefix}sample", np.float32, [size], sketch.join(floats))
        sketch.output(f"{sketch.prefix}log_probability", np.float32, [], total)

    def _scaled(self, sample: str, index: int) -> str:
        sketch, leaf = self._sketch, self._actions.target.leaves[index]
        span = self._actions.ranges[index]
        value = sketch.cast(sample, np.float32, float)
        steps = [
            ("Mul", span.reach),
            ("Add", span.middle),
            ("Max", span.low),
            ("Min", span.high),
        ]
        for operator, operand in steps:
            value = sketch(operator, value, sketch.constant(operand, float))
        if leaf.dtype.kind == "f":
            return sketch.cast(value, float, leaf.dtype)
        value = sketch.cast(sketch("Round", value), float, leaf.dtype)
        if leaf.dtype.itemsize == 8:  # Bounds may lie beyond the integers that a double holds.
            for operator, bound in [("Max", leaf.low), ("Min", leaf.high)]:
                value = sketch(operator, value, sketch.constant(bound, leaf.dtype))
        return value


def _two_sided_threshold(probability: float) -> float:
    """A standard normal number's size exceeds this with the probability given."""
    return math.inf if probability <= 0 else -NormalDist().inv_cdf(probability / 2)
