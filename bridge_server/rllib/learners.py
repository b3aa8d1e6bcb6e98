"""What the bridge adds to RLlib's learners."""

from typing import Any

import torch
from ray.rllib.algorithms.impala.impala_learner import IMPALALearner
from ray.rllib.core.columns import Columns
from ray.rllib.core.learner.learner import Learner
from ray.rllib.core.learner.torch.torch_learner import TorchLearner

from bridge_server.actions import MASK
from bridge_server.errors import TrainingDiverged
from bridge_server.rllib import internals
from bridge_server.rllib.distributions import mask_logits

# A behaviour log-probability so high that the step's importance weight is 0.
_NEVER = 50.0


def finite(losses: dict[str, Any]) -> dict[str, Any]:
    """RLlib would zero the gradients of such a loss, and train on without learning."""
    for policy, loss in losses.items():
        if isinstance(loss, torch.Tensor) and not loss.isfinite().all():
            raise TrainingDiverged(f'The loss of "{policy}" is NaN or infinite.')
    return losses


class MaskingLearner(TorchLearner):
    """Masks any module's logits in training, as the actor did when it sampled."""

    def configure_optimizers(self) -> None:
        super().configure_optimizers()
        for policy in self.module.keys():  # noqa: SIM118 (a MultiRLModule is no mapping)
            for _, optimizer in self.get_optimizers_for_module(policy):
                for group in optimizer.param_groups if type(optimizer) is torch.optim.Adam else ():
                    group["fused"] = not group["foreach"]  # The same step, in one call.

    def compute_losses(self, *, fwd_out: dict[str, Any], batch: dict[str, Any]) -> dict[str, Any]:
        for policy, outputs in fwd_out.items():
            logits, mask = outputs.get(Columns.ACTION_DIST_INPUTS), batch[policy].get(MASK)
            if mask is not None and getattr(logits, "shape", None) == mask.shape:
                outputs[Columns.ACTION_DIST_INPUTS] = mask_logits(logits, mask)
        return finite(super().compute_losses(fwd_out=fwd_out, batch=batch))


class VtraceLearner(IMPALALearner, MaskingLearner):
    """Updates on the caller's thread.

    RLlib's own thread would race with checkpoints and live settings, spin while it is idle, and
    hang its caller if it failed.
    """

    def build(self) -> None:
        super().build()
        internals.stop_learner_thread(self)

    def update(self, *args: Any, **kwargs: Any) -> Any:
        return Learner.update(self, *args, **kwargs)

    def compute_losses(self, *, fwd_out: dict[str, Any], batch: dict[str, Any]) -> dict[str, Any]:
        # RLlib appends a step to each chunk to bootstrap from, and lets V-trace take it for one
        # that ends the episode. That would turn every cut and time limit into a termination.
        for own in batch.values():
            real = own[Columns.LOSS_MASK].bool()
            own[Columns.ACTION_LOGP] = torch.where(real, own[Columns.ACTION_LOGP], _NEVER)
        return super().compute_losses(fwd_out=fwd_out, batch=batch)
