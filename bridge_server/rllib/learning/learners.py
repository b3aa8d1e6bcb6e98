"""What the bridge adds to RLlib's learners."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from ray.rllib.algorithms.impala.impala_learner import IMPALALearner
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import TARGET_NETWORK_ACTION_DIST_INPUTS, TargetNetworkAPI
from ray.rllib.utils.metrics import NUM_ENV_STEPS_TRAINED_LIFETIME
from torch.nn import functional

from bridge_server.errors import TrainingDiverged
from bridge_server.policy.actions import MASK, NEVER
from bridge_server.rllib.compat import internals
from bridge_server.rllib.learning import lag
from bridge_server.rllib.learning.fast_learner import FastLearner
from bridge_server.rllib.models.distributions import mask_output


def finite(losses: dict[str, Any]) -> dict[str, Any]:
    """RLlib would zero the gradients of such a loss, and train on without learning."""
    for policy, loss in losses.items():
        if isinstance(loss, torch.Tensor) and not math.isfinite(loss.detach().sum()):
            raise TrainingDiverged(f'The loss of "{policy}" is NaN or infinite.')
    return losses


class MaskingLearner(FastLearner):
    """Masks any module's logits in training, as the actor did when it sampled."""

    def compute_losses(self, *, fwd_out: dict[str, Any], batch: dict[str, Any]) -> dict[str, Any]:
        for policy, outputs in fwd_out.items():
            mask_output(outputs, Columns.ACTION_DIST_INPUTS, batch[policy].get(MASK))
        return finite(self._losses(fwd_out, batch))

    def _losses(self, outputs: dict[str, Any], batch: dict[str, Any]) -> dict[str, Any]:
        return super().compute_losses(fwd_out=outputs, batch=batch)


class PpoLearner(MaskingLearner):
    """Corrects for policy lag, after whichever connectors the config has."""

    def _make_batch_if_necessary(self, training_data: Any) -> Any:
        batch = super()._make_batch_if_necessary(training_data)
        # Chunks that RLlib splits between remote learners lose their custom_data.
        if training_data.episodes and (
            self.config.num_learners or lag.any_stale(training_data.episodes)
        ):
            for policy, own in batch.policy_batches.items():
                if Columns.ADVANTAGES in own and self.should_module_be_updated(policy, batch):
                    lag.correct(self.module[policy].unwrapped(), own)
        return batch

    def _losses(self, outputs: dict[str, Any], batch: dict[str, Any]) -> dict[str, Any]:
        if not self.muted:
            return super()._losses(outputs, batch)
        return {name: self._bare_loss(name, own, batch[name]) for name, own in outputs.items()}

    def _bare_loss(self, policy: str, outputs: dict[str, Any], batch: Any) -> torch.Tensor:
        """RLlib's loss, without its statistics and the terms whose coefficient is 0."""
        module, config = self.module[policy], self.config.get_config_for_module(policy)
        distribution = module.get_train_action_dist_cls().from_logits(
            outputs[Columns.ACTION_DIST_INPUTS]
        )
        ratio = (distribution.logp(batch[Columns.ACTIONS]) - batch[Columns.ACTION_LOGP]).exp()
        clipped = ratio.clamp(1 - config.clip_param, 1 + config.clip_param)
        cost = -batch[Columns.ADVANTAGES]
        loss = torch.maximum(cost * ratio, cost * clipped)
        if config.use_critic:
            values = module.compute_values(batch, outputs.get(Columns.EMBEDDINGS))
            error = functional.mse_loss(values, batch[Columns.VALUE_TARGETS], reduction="none")
            loss = loss.add(error.clamp(max=config.vf_clip_param), alpha=config.vf_loss_coeff)
        if bonus := self.entropy_coeff_schedulers_per_module[policy].get_current_value():
            loss = loss - bonus * distribution.entropy()
        if config.use_kl_loss:
            former = module.get_exploration_action_dist_cls().from_logits(
                batch[Columns.ACTION_DIST_INPUTS]
            )
            loss = loss + self.curr_kl_coeffs_per_module[policy] * former.kl(distribution)
        if (real := batch.get(Columns.LOSS_MASK)) is None:
            return loss.mean()
        return torch.where(real, loss, 0.0).sum() / real.sum()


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
        return FastLearner.update(self, *args, **kwargs)

    def compute_losses(self, *, fwd_out: dict[str, Any], batch: dict[str, Any]) -> dict[str, Any]:
        # RLlib appends a step to each chunk to bootstrap from, and lets V-trace take it for one
        # that ends the episode. That would turn every cut and time limit into a termination.
        for own in batch.values():
            real = own[Columns.LOSS_MASK].bool()
            own[Columns.ACTION_LOGP] = torch.where(real, own[Columns.ACTION_LOGP], NEVER)
        return super().compute_losses(fwd_out=fwd_out, batch=batch)


def _masked_target(forward: Callable[[Any], dict[str, Any]], batch: Any) -> dict[str, Any]:
    outputs = forward(batch)
    mask_output(outputs, TARGET_NETWORK_ACTION_DIST_INPUTS, batch.get(MASK))
    return outputs
