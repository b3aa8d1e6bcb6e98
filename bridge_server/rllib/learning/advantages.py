"""Advantages as a policy's loss takes them."""

from collections.abc import MutableMapping
from typing import Any

import torch
from ray.rllib.core.columns import Columns

# Advantages that differ by less than this share of the returns are the critic's noise.
_LEAST_SPREAD = 0.02


def standardized(advantages: torch.Tensor, returns: torch.Tensor) -> torch.Tensor:
    """With a mean of 0 and a spread of 1, unless that would blow up noise."""
    least = _LEAST_SPREAD * returns.square().mean().sqrt()
    spread = torch.maximum(advantages.std(correction=0), least)
    return (advantages - advantages.mean()) / spread.clamp(min=1e-12)


@torch.no_grad()
def set_advantages(module: Any, batch: MutableMapping[str, Any]) -> None:
    """RLlib standardises over the rows that it adds for bootstrapping too, and they dominate."""
    values = batch[Columns.VF_PREDS] if Columns.VF_PREDS in batch else module.compute_values(batch)
    real, targets = batch[Columns.LOSS_MASK].bool(), batch[Columns.VALUE_TARGETS]
    advantages = batch[Columns.ADVANTAGES] = torch.zeros_like(targets)
    advantages[real] = standardized((targets - values)[real], targets[real])
