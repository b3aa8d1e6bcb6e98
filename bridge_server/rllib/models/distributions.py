"""Action distributions for the default modules, with the methods that RLlib calls.

RLlib's own mistake the time axis of a recurrent Dict action for a choice, and its greedy SAC
action is not squashed.
"""

import functools
import math
from typing import Any

import torch
from ray.rllib.core.distribution.torch.torch_distribution import (
    TorchDeterministic,
    TorchSquashedGaussian,
)
from ray.rllib.utils.numpy import MAX_LOG_NN_OUTPUT, MIN_LOG_NN_OUTPUT

from bridge_client.wire.layout import Layout
from bridge_client.wire.masks import choice_counts
from bridge_server.policy.actions import logit_counts

# Finite, so that entropies and their gradients stay finite too.
ILLEGAL_LOGIT = -1e9
LOG_SQRT_TAU = math.log(math.tau) / 2


def mask_logits(logits: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    if mask is None:
        return logits
    # RLlib pads sequences with zeros, which would also mask a Gaussian's spread, to NaN.
    legal = mask.bool() | ~mask.bool().any(-1, keepdim=True)
    return torch.where(legal, logits, ILLEGAL_LOGIT)


def mask_output(outputs: dict[str, Any], name: str, mask: torch.Tensor | None) -> None:
    """Masks a module's logits in place, if it gave any in the usual layout."""
    if mask is not None and getattr(outputs.get(name), "shape", None) == mask.shape:
        outputs[name] = mask_logits(outputs[name], mask)


class _Choices:
    """Independent categorical choices, along the last axis of a value."""

    def __init__(self, logits: torch.Tensor, counts: list[int], scalar: bool) -> None:
        self._scalar = scalar
        if len(set(counts)) == 1:
            table = logits.unflatten(-1, (len(counts), counts[0]))
        else:
            pad = functools.partial(torch.nn.functional.pad, value=ILLEGAL_LOGIT)
            parts = logits.split(counts, -1)
            table = torch.stack([pad(own, (0, max(counts) - own.shape[-1])) for own in parts], -2)
        self._log_p = table.log_softmax(-1)

    def mode(self) -> torch.Tensor:
        return self._pick(self._log_p)

    def sample(self) -> torch.Tensor:
        # The Gumbel-max trick. The floor keeps the noise finite, so no illegal choice can win.
        noise = torch.empty_like(self._log_p).exponential_().clamp_(min=1e-20)
        return self._pick(self._log_p - noise.log())

    def logp(self, value: torch.Tensor) -> torch.Tensor:
        index = value.long().reshape(*self._log_p.shape[:-1], 1)
        return self._log_p.gather(-1, index).sum((-2, -1))

    def entropy(self) -> torch.Tensor:
        return -(self._log_p.exp() * self._log_p).sum((-2, -1))

    def kl(self, other: "_Choices") -> torch.Tensor:
        return (self._log_p.exp() * (self._log_p - other._log_p)).sum((-2, -1))

    def _pick(self, scores: torch.Tensor) -> torch.Tensor:
        best = scores.argmax(-1)
        return best[..., 0] if self._scalar else best


class _Gaussian:
    def __init__(self, logits: torch.Tensor) -> None:
        self._mean, self._log_std = logits.chunk(2, -1)

    def mode(self) -> torch.Tensor:
        return self._mean

    def sample(self) -> torch.Tensor:
        return self._mean + self._log_std.exp() * torch.randn_like(self._mean)

    def logp(self, value: torch.Tensor) -> torch.Tensor:
        deviation = (value - self._mean) / self._log_std.exp()
        return -(deviation**2 / 2 + self._log_std + LOG_SQRT_TAU).sum(-1)

    def entropy(self) -> torch.Tensor:
        return (self._log_std + LOG_SQRT_TAU + 0.5).sum(-1)

    def kl(self, other: "_Gaussian") -> torch.Tensor:
        log_ratio = self._log_std - other._log_std
        shift = (self._mean - other._mean) / other._log_std.exp()
        return (((2 * log_ratio).exp() + shift**2 - 1) / 2 - log_ratio).sum(-1)


class Distribution:
    """Independent distributions for the leaves of an action space."""

    def __init__(self, layout: Layout, parts: list[Any], greedy: bool = False) -> None:
        self._layout, self._parts, self._greedy = layout, parts, greedy

    def sample(self) -> Any:
        return self._layout.join([p.mode() if self._greedy else p.sample() for p in self._parts])

    def logp(self, value: Any) -> Any:
        pairs = zip(self._parts, self._layout.split(value), strict=True)
        return _total([part.logp(leaf) for part, leaf in pairs])

    def entropy(self) -> Any:
        return _total([part.entropy() for part in self._parts])

    def kl(self, other: "Distribution") -> Any:
        return _total([p.kl(q) for p, q in zip(self._parts, other._parts, strict=True)])

    def to_deterministic(self) -> "Distribution":
        return Distribution(self._layout, self._parts, greedy=True)


class DistributionFactory:
    """Stands where RLlib expects a distribution class."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._widths = logit_counts(layout)
        self._kinds = [
            functools.partial(_Choices, counts=counts, scalar=not leaf.shape)
            if (counts := choice_counts(leaf.space))
            else _Gaussian
            for leaf in layout.leaves
        ]

    def from_logits(self, logits: torch.Tensor) -> Distribution:
        by_leaf = [logits] if len(self._kinds) == 1 else logits.split(self._widths, -1)
        parts = [kind(own) for kind, own in zip(self._kinds, by_leaf, strict=True)]
        return Distribution(self._layout, parts)


class SquashedGaussian(TorchSquashedGaussian):
    def to_deterministic(self) -> TorchDeterministic:
        return TorchDeterministic(loc=torch.tanh(self.loc))


def is_squashed(kind: Any) -> bool:
    """Takes what a module gives for a distribution's class."""
    return isinstance(kind, type) and issubclass(kind, TorchSquashedGaussian)


def squashed_sample(logits: torch.Tensor, noise: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """SquashedGaussian's actions and their log-probabilities, for standard normal noise."""
    mean, log_std = logits.chunk(2, -1)
    log_std = log_std.clamp(MIN_LOG_NN_OUTPUT, MAX_LOG_NN_OUTPUT)
    raw = torch.addcmul(mean, log_std.exp(), noise)
    # -log(1 - tanh(x)^2) / 2, up to a constant, in a form that does not overflow.
    stretch = torch.logaddexp(raw, -raw)
    fixed = noise.square().mul_(-0.5).sub_(LOG_SQRT_TAU + math.log(4))
    return raw.tanh(), (fixed.add(stretch, alpha=2) - log_std).sum(-1)


def squashed_gradient(
    logits: torch.Tensor,
    noise: torch.Tensor,
    actions: torch.Tensor,
    of_actions: torch.Tensor,
    of_log_p: float,
) -> torch.Tensor:
    """Of the logits, from the gradients of what `squashed_sample` returned."""
    log_std = logits.chunk(2, -1)[1]
    clamped = log_std.clamp(MIN_LOG_NN_OUTPUT, MAX_LOG_NN_OUTPUT)
    of_raw = (of_actions * (1 - actions * actions)).add_(actions, alpha=2 * of_log_p)
    of_log_std = (of_raw * clamped.exp() * noise).sub_(of_log_p) * (clamped == log_std)
    return torch.cat([of_raw, of_log_std], -1)


def _total(terms: list[torch.Tensor]) -> torch.Tensor:
    return sum(terms[1:], terms[0])
