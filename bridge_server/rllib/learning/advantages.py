"""Advantages as a policy's loss takes them."""

from collections.abc import Mapping, MutableMapping
from typing import Any

import torch
from ray.rllib.core.columns import Columns
from torch.nn import functional

# Advantages that differ by less than this share of the returns are the critic's noise.
_LEAST_SPREAD = 0.02


def standardized(advantages: torch.Tensor, returns: torch.Tensor) -> torch.Tensor:
    """With a mean of 0 and a spread of 1, unless that would blow up noise."""
    least = _LEAST_SPREAD * returns.square().mean().sqrt()
    spread = torch.maximum(advantages.std(correction=0), least)
    return (advantages - advantages.mean()) / spread.clamp(min=1e-12)


@torch.no_grad()
def set_advantages(
    module: Any, batch: MutableMapping[str, Any], gamma: float, lambda_: float
) -> None:
    """RLlib standardises over the rows that it adds for bootstrapping too, and they dominate.

    A batch that lacks value targets gets those of generalised advantage estimation.
    """
    values = module.compute_values(batch)
    if Columns.VALUE_TARGETS not in batch:
        batch[Columns.VALUE_TARGETS] = values + _estimated(batch, values, gamma, lambda_)
    real, targets = batch[Columns.LOSS_MASK].bool(), batch[Columns.VALUE_TARGETS]
    advantages = batch[Columns.ADVANTAGES] = torch.zeros_like(targets)
    advantages[real] = standardized((targets - values)[real], targets[real])


def _estimated(
    batch: Mapping[str, Any], values: torch.Tensor, gamma: float, lambda_: float
) -> torch.Tensor:
    discounts = gamma * ~batch[Columns.TERMINATEDS]
    errors = batch[Columns.REWARDS] + discounts * functional.pad(values[1:], (0, 1)) - values
    decays = lambda_ * discounts * ~batch[Columns.TRUNCATEDS]
    advantages, later = errors.tolist(), 0.0
    for row, decay in reversed([*enumerate(decays.tolist())]):
        later = advantages[row] = advantages[row] + decay * later
    return values.new_tensor(advantages)
