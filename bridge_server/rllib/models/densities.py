"""What PPO's loss needs of the default distributions, with its gradients, in numpy.

These are many small steps, and torch takes several times as long to start each. An array here has
a column for each row of the batch, since numpy is slow to sum along a short last axis.
"""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from bridge_client.wire.layout import Layout
from bridge_client.wire.masks import choice_counts
from bridge_server.policy.actions import logit_counts
from bridge_server.rllib.models.distributions import ILLEGAL_LOGIT, LOG_SQRT_TAU


class Weights(NamedTuple):
    """What each row's terms count for in a loss. None leaves a term out."""

    logp: np.ndarray
    kl: np.ndarray | None
    entropy: np.ndarray | None


class _Choices:
    """`real` has a line for each choice, and marks the options that it has."""

    def __init__(self, real: np.ndarray, logits: Any, former: Any, actions: Any) -> None:
        self._real = real
        self._log_p, former_log_p = both = self._log_softmax(logits, former)
        self._p, self._former_p = np.exp(both)
        self._taken = np.arange(real.shape[1])[:, None] == actions[:, None]
        self.logp = (self._log_p * self._taken).sum((0, 1))
        self.kl = (self._former_p * (former_log_p - self._log_p)).sum((0, 1))

    def entropy(self) -> np.ndarray:
        return -(self._p * self._log_p).sum((0, 1))

    def gradient(self, by: Weights) -> np.ndarray:
        table = by.logp * (self._taken - self._p)
        if by.kl is not None:
            table += by.kl * (self._p - self._former_p)
        if by.entropy is not None:
            terms = self._p * self._log_p
            table += by.entropy * (self._p * terms.sum(1, keepdims=True) - terms)
        return table[self._real]

    def _log_softmax(self, logits: np.ndarray, former: np.ndarray) -> np.ndarray:
        tables = np.full((2, *self._real.shape, logits.shape[1]), ILLEGAL_LOGIT, np.float32)
        tables[0][self._real], tables[1][self._real] = logits, former
        tables -= tables.max(2, keepdims=True)
        return tables - np.log(np.exp(tables).sum(2, keepdims=True))


class _Gaussian:
    def __init__(self, logits: np.ndarray, former: np.ndarray, actions: np.ndarray) -> None:
        both = np.array([logits, former]).reshape(4, *actions.shape)
        mean, self._log_std, former_mean, former_log_std = both
        self._std, log_ratio = np.exp(self._log_std), former_log_std - self._log_std
        self._deviation = (actions - mean) / self._std
        self._shift = (mean - former_mean) / self._std
        self._excess = np.exp(2 * log_ratio) + self._shift**2 - 1
        self.logp = -(self._deviation**2 / 2 + self._log_std + LOG_SQRT_TAU).sum(0)
        self.kl = (self._excess / 2 - log_ratio).sum(0)

    def entropy(self) -> np.ndarray:
        return (self._log_std + LOG_SQRT_TAU + 0.5).sum(0)

    def gradient(self, by: Weights) -> np.ndarray:
        # The first is still to be divided by the standard deviation.
        of_mean, of_log_std = by.logp * self._deviation, by.logp * (self._deviation**2 - 1)
        if by.kl is not None:
            of_mean += by.kl * self._shift
            of_log_std -= by.kl * self._excess
        if by.entropy is not None:
            of_log_std += by.entropy
        return np.concatenate([of_mean / self._std, of_log_std])


class Density:
    """For each row: `logp` of its action, and the `kl` of the former distribution from this one."""

    def __init__(self, leaves: list[Any]) -> None:
        self._leaves = leaves
        self.logp = functools.reduce(np.add, [leaf.logp for leaf in leaves])
        self.kl = functools.reduce(np.add, [leaf.kl for leaf in leaves])

    def entropy(self) -> np.ndarray:
        return functools.reduce(np.add, [leaf.entropy() for leaf in self._leaves])

    def gradient(self, by: Weights) -> np.ndarray:
        """Of the logits, with a row for each row of the batch."""
        return np.concatenate([leaf.gradient(by) for leaf in self._leaves]).T


class Densities:
    """Those of one action space."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        ends = itertools.accumulate(logit_counts(layout), initial=0)
        self._spans = list(itertools.starmap(slice, itertools.pairwise(ends)))
        self._kinds: list[Any] = [
            functools.partial(_Choices, np.arange(max(counts)) < np.array(counts)[:, None])
            if (counts := choice_counts(leaf.space))
            else _Gaussian
            for leaf in layout.leaves
        ]

    def of(self, logits: np.ndarray, former: np.ndarray, actions: Any) -> Density:
        logits, former = logits.T, former.T
        taken = [own.reshape(len(own), -1).T for own in self._layout.split(actions)]
        leaves = zip(self._kinds, self._spans, taken, strict=True)
        return Density([kind(logits[span], former[span], own) for kind, span, own in leaves])
