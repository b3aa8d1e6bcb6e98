"""What the bridge adds to RLlib's learners."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from ray.rllib.algorithms.impala.impala_learner import IMPALALearner
from ray.rllib.core.columns import Columns
from ray.rllib.core.learner.learner import Learner
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.apis import TARGET_NETWORK_ACTION_DIST_INPUTS, TargetNetworkAPI
from ray.rllib.utils.metrics import NUM_ENV_STEPS_TRAINED_LIFETIME

from bridge_server.actions import MASK
from bridge_server.errors import TrainingDiverged
from bridge_server.rllib import internals
from bridge_server.rllib.distributions import mask_output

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
            mask_output(outputs, Columns.ACTION_DIST_INPUTS, batch[policy].get(MASK))
        return finite(super().compute_losses(fwd_out=fwd_out, batch=batch))


class VtraceLearner(IMPALALearner, MaskingLearner):
    """Updates on the caller's thread.

    RLlib's own thread would race with checkpoints and live settings, spin while it is idle, and
    hang its caller if it failed.
    """

    def build(self) -> None:
        super().build()
        internals.stop_learner_thread(self)
        for module in self.module.values():
            if isinstance(module := module.unwrapped(), TargetNetworkAPI):
                module.forward_target = functools.partial(_masked_target, module.forward_target)

    def after_gradient_based_update(self, *, timesteps: dict[str, Any]) -> None:
        # The count of trained steps falls when APPO is told to pass over each batch less often.
        trained = timesteps.get(NUM_ENV_STEPS_TRAINED_LIFETIME, 0)
        latest = internals.last_target_updates(self) or {}
        latest.update({policy: min(step, trained) for policy, step in latest.items()})
        super().after_gradient_based_update(timesteps=timesteps)

    def update(self, *args: Any, **kwargs: Any) -> Any:
        return Learner.update(self, *args, **kwargs)

    def compute_losses(self, *, fwd_out: dict[str, Any], batch: dict[str, Any]) -> dict[str, Any]:
        # RLlib appends a step to each chunk to bootstrap from, and lets V-trace take it for one
        # that ends the episode. That would turn every cut and time limit into a termination.
        for own in batch.values():
            real = own[Columns.LOSS_MASK].bool()
            own[Columns.ACTION_LOGP] = torch.where(real, own[Columns.ACTION_LOGP], _NEVER)
        return super().compute_losses(fwd_out=fwd_out, batch=batch)


def _masked_target(forward: Callable[[Any], dict[str, Any]], batch: Any) -> dict[str, Any]:
    outputs = forward(batch)
    mask_output(outputs, TARGET_NETWORK_ACTION_DIST_INPUTS, batch.get(MASK))
    return outputs
