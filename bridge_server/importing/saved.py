"""What an RLlib checkpoint holds, whichever API stack wrote it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bridge_client.wire.declaration import Role


class Refusal(Exception):
    """The imported policy would not act as the original did."""


@dataclass
class Parameter:
    value: np.ndarray
    # Adam's "step", "exp_avg" and "exp_avg_sq", or nothing.
    adam: dict[str, np.ndarray] = field(default_factory=dict)

    def rearrange(self, move: Callable[[np.ndarray], np.ndarray]) -> None:
        self.value = move(self.value)
        self.adam = {k: array if k == "step" else move(array) for k, array in self.adam.items()}


class Filter(NamedTuple):
    """A MeanStdFilter, flat: it gives (x - mean) / divisor, clipped."""

    samples: float
    mean: np.ndarray
    divisor: np.ndarray
    clip: float | None


@dataclass
class SavedPolicy:
    role: Role  # With Dict keys in the order in which RLlib flattened them.
    parameters: dict[str, Parameter]  # By our names.
    model: dict[str, Any]  # The `model.*` settings that the parameters' shapes do not tell.
    filter: Filter | None
    kl_coeff: float | None


@dataclass
class SavedRun:
    config: dict[str, Any]
    policies: dict[str, SavedPolicy]
    multi_agent: bool
    iteration: int
    env_steps: int
    episodes: int | None
