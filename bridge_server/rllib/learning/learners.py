"""What the bridge adds to every learner."""

import math
from typing import Any

import torch
from ray.rllib.core.columns import Columns

from bridge_server.errors import TrainingDiverged
from bridge_server.policy.actions import MASK
from bridge_server.rllib.learning.fast_learner import FastLearner
from bridge_server.rllib.models.distributions import mask_output
from bridge_server.rllib.models.fast_paths import FastPath


def finite(losses: dict[str, Any]) -> dict[str, Any]:
    """RLlib would zero the gradients of such a loss, and train on without learning."""
    for policy, loss in losses.items():
        if isinstance(loss, torch.Tensor) and not math.isfinite(loss.detach().sum()):
            raise TrainingDiverged(f'The loss of "{policy}" is NaN or infinite.')
    return losses


class MaskingLearner(FastLearner):
    """Masks any module's logits in training, as the actor did when it sampled."""

    fast_paths = FastPath.UPDATE

    def compute_losses(self, *, fwd_out: dict[str, Any], batch: dict[str, Any]) -> dict[str, Any]:
        for policy, outputs in fwd_out.items():
            mask_output(outputs, Columns.ACTION_DIST_INPUTS, batch[policy].get(MASK))
        return finite(self.masked_losses(fwd_out, batch))

    def masked_losses(self, outputs: dict[str, Any], batch: dict[str, Any]) -> dict[str, Any]:
        return super().compute_losses(fwd_out=outputs, batch=batch)
