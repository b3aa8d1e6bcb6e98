"""Exploration that keeps its direction for some steps, so that it can move a body with inertia."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch

from bridge_server.rllib.models.distributions import is_squashed, squashed_sample

# It finds far rewards at first. Later it would only disturb fine control.
_FADING = [[0, 0.8], [4000, 0.8], [6000, 0.0]]
# A body with more joints falls over under torques that last, and then learns to move on its back.
_MOST_NUMBERS = 2


class CorrelatedNoise:
    """Each lane's noise is an AR(1) process. A single step's is still standard normal."""

    def __init__(self, correlation: float | list[list[float]]) -> None:
        """Takes a number, or a schedule."""
        self._schedule = np.transpose(correlation if np.ndim(correlation) else [[0, correlation]])
        self._latest: dict[Hashable, torch.Tensor] = {}

    @classmethod
    def of(cls, setting: Any, numbers: int) -> "CorrelatedNoise | None":
        """Takes `noise_correlation`, and how many numbers an action has."""
        if setting == "auto":
            setting = _FADING if numbers <= _MOST_NUMBERS else None
        return cls(setting) if setting else None

    def shares(self, env_steps: int) -> tuple[float, float]:
        """Of the former noise and of new noise. Together they keep the variance at 1."""
        correlation = float(np.interp(env_steps, *self._schedule))
        return correlation, math.sqrt(1 - correlation**2)

    def draw(self, lanes: Sequence[Hashable], size: int, env_steps: int) -> torch.Tensor:
        """The next noise of each lane."""
        former, noise = torch.randn(2, len(lanes), size)
        for index, lane in enumerate(lanes):
            if lane in self._latest:
                former[index] = self._latest[lane]
        kept, new = self.shares(env_steps)
        noise = kept * former + new * noise
        self._latest.update(zip(lanes, noise, strict=True))
        return noise

    def sample(
        self, lanes: Sequence[Hashable], logits: torch.Tensor, kind: Any, env_steps: int
    ) -> torch.Tensor:
        """Takes a Gaussian's means and log standard deviations, and the class that reads them."""
        mean, log_std = logits.chunk(2, -1)
        noise = self.draw(lanes, mean.shape[-1], env_steps).view_as(mean)
        if is_squashed(kind):
            return squashed_sample(logits, noise)[0]
        return mean + log_std.exp() * noise

    def forget(self, lane: Hashable) -> None:
        self._latest.pop(lane, None)
