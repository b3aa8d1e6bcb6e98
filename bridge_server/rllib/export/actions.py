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
from bridge_server.rllib.acting.correlated_noise import CorrelatedNoise
from bridge_server.rllib.export.graph_builder import GraphBuilder
from bridge_server.rllib.export.memory import Memory
from bridge_server.rllib.models.distributions import ILLEGAL_LOGIT, LOG_SQRT_TAU


class ActionHead:
    """Adds the masks' inputs at once, and the rest with `from_logits` or `from_values`."""

    def __init__(self, builder: GraphBuilder, actions: ActionMap, explores: bool) -> None:
        self.sizes = {
            "normal_noise_size": 0,
            "gumbel_noise_size": 0,
            "sample_size": sum(leaf.size for leaf in actions.layout.leaves),
        }
        self._builder, self._actions, self._explores = builder, actions, explores
        self._correlated: Callable[[str, int], str] = lambda noise, _: noise
        self._widths = logit_counts(actions.layout)
        self._masks = [
            builder.input(tensor_name(builder.prefix, "mask", leaf.path), bool, [width], True)
            if choice_counts(leaf.space)
            else None
            for leaf, width in zip(actions.target.leaves, self._widths, strict=True)
        ]

    def correlate(self, noise: CorrelatedNoise, memory: Memory) -> None:
        """Has the noise go on from step to step, as the actor's does."""
        builder = self._builder

        def share(formula: Callable[[float, float], float]) -> str:
            return builder.weight(lambda steps: np.array([formula(*noise.shares(steps))], "f"))

        def correlated(fresh: str, size: int) -> str:
            # With this before it, an episode's first noise is the fresh one.
            before = builder("Mul", fresh, share(lambda kept, new: kept / (1 + new)))
            former = memory.recall([size], before)
            parts = (
                builder("Mul", former, share(lambda kept, _: kept)),
                builder("Mul", fresh, share(lambda _, new: new)),
            )
            memory.keep(former, following := builder("Add", *parts))
            return following

        self._correlated = correlated

    def logit_mask(self) -> str:
        """One flag for each logit, in as many rows as the observation has."""
        builder = self._builder
        rows = builder("Shape", builder.inputs[0].name, end=1)
        shape = builder.join([rows, builder.constant([1], np.int64)], 0)
        pairs = zip(self._masks, self._widths, strict=True)
        masks = (mask or builder.constant(np.ones((1, width)), bool) for mask, width in pairs)
        return builder.join([builder("Expand", mask, shape) for mask in masks])

    def from_logits(self, logits: str, *, squashed: bool) -> None:
        builder, leaves = self._builder, self._actions.layout.leaves
        pairs = list(zip(leaves, self._widths, strict=True))
        sizes = [leaf.size for leaf, _ in pairs if leaf.is_box]
        normal = iter(self._noise("normal", sizes, lasts=True))
        gumbel = iter(self._noise("gumbel", [width for leaf, width in pairs if not leaf.is_box]))
        drawn = []
        parts = builder.split(logits, self._widths)
        for leaf, own, mask in zip(leaves, parts, self._masks, strict=True):
            if leaf.is_box:
                drawn.append(self._gaussian(own, leaf.size, next(normal), squashed))
            else:
                legal = own if mask is None else builder("Where", mask, own, ILLEGAL_LOGIT)
                drawn.append(self._categorical(legal, choice_counts(leaf.space), next(gumbel)))
        self._finish([sample for sample, _ in drawn], builder.join([log_p for _, log_p in drawn]))

    def from_values(self, values: str, epsilon: Callable[[int], float]) -> None:
        """Epsilon-greedy over Q-values."""
        builder, (mask,) = self._builder, self._masks
        assert mask is not None

        def weight(function: Callable[[float], float]) -> str:
            return builder.weight(
                lambda steps: np.array([function(epsilon(steps) if self._explores else 0.0)], "f")
            )

        values = builder("Where", mask, values, -math.inf)
        legal = builder("Greater", values, -math.inf)
        best = builder("ArgMax", values, axis=1)
        (normal,) = self._noise("normal", [1])
        (gumbel,) = self._noise("gumbel", self._widths, lasts=True)
        tries = builder("Greater", builder("Abs", normal), weight(_two_sided_threshold))
        any_legal = builder("ArgMax", builder("Where", legal, gumbel, -math.inf), axis=1)
        choice = builder("Where", tries, any_legal, best)
        count = builder.row_sum(builder.cast(legal, bool, np.float32), keep=True)
        by_chance = builder("Div", weight(float), count)
        by_value = builder("Where", builder("Equal", choice, best), weight(lambda e: 1 - e), 0.0)
        # An index cannot show that a value is NaN or infinite, and this can.
        taint = builder("Mul", builder("GatherElements", values, choice, axis=1), 0.0)
        self._finish([choice], builder("Log", builder("Sum", by_chance, by_value, taint)))

    def _noise(self, kind: str, sizes: list[int], lasts: bool = False) -> list[str]:
        builder = self._builder
        if not (self._explores and sizes):
            return [builder.constant(np.zeros((1, size))) for size in sizes]
        self.sizes[f"{kind}_noise_size"] = sum(sizes)
        noise = builder.input(f"{builder.prefix}{kind}_noise", np.float32, [sum(sizes)], 0.0)
        if lasts:
            noise = self._correlated(noise, sum(sizes))
        return builder.split(noise, sizes)

    def _categorical(self, logits: str, counts: list[int], noise: str) -> tuple[str, str]:
        """Returns the choices and their log-probabilities, each [rows, choices]."""
        builder = self._builder
        scores = builder("Add", logits, noise)
        if len(counts) > 1:
            logits, scores = self._table(logits, counts), self._table(scores, counts)
        choice = builder("ArgMax", scores, axis=-1)
        log_p = builder("GatherElements", builder("LogSoftmax", logits, axis=-1), choice, axis=-1)
        if len(counts) > 1:
            return builder.reshape(choice, [len(counts)]), builder.reshape(log_p, [len(counts)])
        return choice, log_p

    def _table(self, flat: str, counts: list[int]) -> str:
        """Gives each choice a line of its own, padded to the longest."""
        builder, places = self._builder, np.arange(max(counts))
        if len(set(counts)) == 1:
            return builder.reshape(flat, [len(counts), counts[0]])
        real = places < np.array(counts)[:, None]
        indices = real * (np.cumsum([0, *counts[:-1]])[:, None] + places)
        table = builder("Gather", flat, builder.constant(indices, np.int64), axis=1)
        return builder("Where", builder.constant(real, bool), table, ILLEGAL_LOGIT)

    def _gaussian(self, logits: str, size: int, noise: str, squashed: bool) -> tuple[str, str]:
        builder = self._builder
        mean, log_std = builder.split(logits, [size, size])
        if squashed:
            log_std = builder("Clip", log_std, MIN_LOG_NN_OUTPUT, MAX_LOG_NN_OUTPUT)
        spread = builder("Exp", log_std)
        sample = builder("Add", mean, builder("Mul", spread, noise))
        # From the rounded sample and not the noise, as the learner will work it out.
        deviation = builder("Div", builder("Sub", sample, mean), spread)
        squares = builder("Mul", builder("Mul", deviation, deviation), -0.5)
        log_p = builder("Sub", squares, builder("Add", log_std, LOG_SQRT_TAU))
        if not squashed:
            return sample, log_p
        # -log(1 - tanh(x)^2), in a form that does not overflow.
        softplus = builder("Softplus", builder("Mul", sample, -2.0))
        stretch = builder("Mul", builder("Sum", sample, softplus, -math.log(2)), 2.0)
        return builder("Tanh", sample), builder("Add", log_p, stretch)

    def _finish(self, samples: list[str], log_probabilities: str) -> None:
        builder, actions, floats = self._builder, self._actions, []
        for index, (leaf, sample) in enumerate(zip(actions.target.leaves, samples, strict=True)):
            is_real = actions.layout.leaves[index].is_box
            floats.append(sample if is_real else builder.cast(sample, np.int64, np.float32))
            action = sample if len(leaf.shape) == 1 else builder.reshape(sample, leaf.shape)
            if is_real:
                action = self._scaled(action, index)
            else:
                if np.any(leaf.low):
                    action = builder("Add", action, builder.constant(leaf.low, np.int64))
                action = builder.cast(action, np.int64, leaf.dtype)
            name = tensor_name(builder.prefix, "action", leaf.path)
            builder.output(name, leaf.dtype, leaf.shape, action)
        size = self.sizes["sample_size"]
        if size == 1:
            total = builder.reshape(log_probabilities, [])
        else:
            total = builder.row_sum(log_probabilities)
        builder.output(f"{builder.prefix}sample", np.float32, [size], builder.join(floats))
        builder.output(f"{builder.prefix}log_probability", np.float32, [], total)

    def _scaled(self, sample: str, index: int) -> str:
        builder, leaf = self._builder, self._actions.target.leaves[index]
        span = self._actions.ranges[index]
        value = builder.cast(sample, np.float32, float)
        steps = {"Mul": span.reach, "Add": span.middle, "Max": span.low, "Min": span.high}
        for operator, operand in steps.items():
            value = builder(operator, value, builder.constant(operand, float))
        if leaf.dtype.kind == "f":
            return builder.cast(value, float, leaf.dtype)
        value = builder.cast(builder("Round", value), float, leaf.dtype)
        if leaf.dtype.itemsize == 8:  # Bounds may lie beyond the integers that a double holds.
            for operator, bound in [("Max", leaf.low), ("Min", leaf.high)]:
                value = builder(operator, value, builder.constant(bound, leaf.dtype))
        return value


def _two_sided_threshold(probability: float) -> float:
    """A standard normal number's size exceeds this with the probability given."""
    return math.inf if probability <= 0 else -NormalDist().inv_cdf(probability / 2)
