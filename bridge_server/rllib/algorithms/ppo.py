"""RLlib's PPO, with a correction for policy lag.

PPO clips its step around the policy that sampled. For stale steps that is the wrong centre, so the
present policy takes its place, and each advantage is weighted by how much likelier the action is
now than it was (Hilton et al., "Batch size-invariance for policy optimization", 2021).
"""

import math
from collections.abc import MutableMapping
from typing import Any

import torch
from ray.rllib.algorithms.ppo import PPO
from ray.rllib.connectors.learner import GeneralAdvantageEstimation
from ray.rllib.core.columns import Columns
from ray.rllib.utils.torch_utils import explained_variance
from torch.nn import functional

from bridge_server.policy.actions import MASK, NEVER, OFF_POLICY
from bridge_server.rllib.algorithms.spec import MAX_KL, NORMALIZED, AlgorithmSpec
from bridge_server.rllib.compat import internals
from bridge_server.rllib.learning.advantages import set_advantages
from bridge_server.rllib.learning.learners import MaskingLearner, masked_mean
from bridge_server.rllib.learning.loops import BridgeAlgorithm
from bridge_server.rllib.models.distributions import mask_output
from bridge_server.rllib.models.fast_paths import FastPath
from bridge_server.rllib.models.modules import ActorCritic

MOST_WEIGHT = 2.0
_LEAST_WEIGHT = 1e-6
ACTOR_CRITIC = {
    **NORMALIZED,
    "gamma": 0.993,
    "grad_clip": 0.5,
    "vf_loss_coeff": 0.5,
    "model.fcnet_hiddens": [64, 64],
    "model.vf_share_layers": False,
    "model.free_log_std": True,
    "model.lstm_cell_size": 64,
}


@torch.no_grad()
def correct_lag(module: Any, batch: MutableMapping[str, Any]) -> None:
    """Corrects a policy's batch in place, after its advantages have been estimated."""
    outputs = module.forward_train(batch)
    mask_output(outputs, Columns.ACTION_DIST_INPUTS, batch.get(MASK))
    logits = outputs[Columns.ACTION_DIST_INPUTS]
    present = module.get_train_action_dist_cls().from_logits(logits).logp(batch[Columns.ACTIONS])
    behaviour = batch[Columns.ACTION_LOGP]
    log_weight = (present - behaviour).clamp(max=math.log(MOST_WEIGHT))
    idle = (behaviour == NEVER) | (log_weight < math.log(_LEAST_WEIGHT))
    if Columns.LOSS_MASK in batch:
        idle |= ~batch[Columns.LOSS_MASK].bool()
    batch[Columns.ADVANTAGES] = torch.where(idle, 0.0, batch[Columns.ADVANTAGES] * log_weight.exp())
    batch[Columns.ACTION_LOGP] = torch.where(idle, NEVER, present)
    batch[Columns.ACTION_DIST_INPUTS] = logits


class PpoLoop(PPO, BridgeAlgorithm):
    def training_step(self) -> None:
        config, chunks = self.config, self.env_runner.gather_batch().chunks
        self.take_runner_metrics()
        self.learn(
            chunks,
            num_epochs=config.num_epochs,
            minibatch_size=config.minibatch_size,
            shuffle_batch_per_epoch=config.shuffle_batch_per_epoch,
        )


class PpoLearner(MaskingLearner):
    """Corrects for policy lag, after whichever connectors the config has."""

    fast_paths = FastPath.UPDATE

    def add_targets(self, policy: str, batch: dict[str, Any], off_policy: bool) -> None:
        module = self.module[policy].unwrapped()
        if Columns.LOSS_MASK in batch:
            set_advantages(module, batch, self.config.gamma, self.config.lambda_)
        if off_policy:
            correct_lag(module, batch)

    def _make_batch_if_necessary(self, training_data: Any) -> Any:
        batch = super()._make_batch_if_necessary(training_data)
        episodes = training_data.episodes or ()
        # Episodes that RLlib splits between remote learners lose their custom_data.
        lags = self.config.num_learners or any(OFF_POLICY in own.custom_data for own in episodes)
        connectors = internals.learner_connectors(self)
        # Advantages that the user's own connectors make are theirs to scale.
        stock = connectors and isinstance(connectors[-1], GeneralAdvantageEstimation)
        for policy, own in batch.policy_batches.items() if episodes else ():
            if Columns.ADVANTAGES in own and self.should_module_be_updated(policy, batch):
                if stock:
                    self.add_targets(policy, own, bool(lags))
                elif lags:
                    correct_lag(self.module[policy].unwrapped(), own)
        return batch

    def masked_losses(self, outputs: dict[str, Any], batch: dict[str, Any]) -> dict[str, Any]:
        if not self.fast:
            return super().masked_losses(outputs, batch)
        return {name: self._loss(name, own, batch[name]) for name, own in outputs.items()}

    def _loss(self, policy: str, outputs: dict[str, Any], batch: Any) -> torch.Tensor:
        """RLlib's loss, without the terms and statistics that nobody asks for."""
        module, config = self.module[policy], self.config.get_config_for_module(policy)
        kind, real = module.get_train_action_dist_cls(), batch.get(Columns.LOSS_MASK)
        present = kind.from_logits(outputs[Columns.ACTION_DIST_INPUTS])
        ratio = (present.logp(batch[Columns.ACTIONS]) - batch[Columns.ACTION_LOGP]).exp()
        clipped = ratio.detach().clamp(1 - config.clip_param, 1 + config.clip_param)
        cost = -batch[Columns.ADVANTAGES]
        each = surrogate = (cost * ratio).clamp(min=cost * clipped)
        values = errors = capped = torch.zeros_like(cost)
        if config.use_critic:
            values = module.compute_values(batch, outputs.get(Columns.EMBEDDINGS))
            errors = functional.mse_loss(values, batch[Columns.VALUE_TARGETS], reduction="none")
            capped = errors.clamp(max=config.vf_clip_param)
            each = each.add(capped, alpha=config.vf_loss_coeff)
        if bonus := self.entropy_coeff_schedulers_per_module[policy].get_current_value():
            each = each - bonus * present.entropy()
        loss = masked_mean(each, real)
        kl = masked_mean(kind.from_logits(batch[Columns.ACTION_DIST_INPUTS]).kl(present), real)
        if config.use_kl_loss:
            loss = loss + self.curr_kl_coeffs_per_module[policy] * kl
        if not self.muted:
            terms = {"policy_loss": surrogate, "entropy": present.entropy()}
            terms |= {"vf_loss": capped, "vf_loss_unclipped": errors}
            figures = {name: masked_mean(own.detach(), real) for name, own in terms.items()}
            figures["mean_kl_loss"] = kl.detach() * config.use_kl_loss
            figures["vf_explained_var"] = explained_variance(batch[Columns.VALUE_TARGETS], values)
            self.metrics.log_dict(figures, key=policy, window=1)
        return loss if config.max_kl is None else self.with_kl_limit(policy, loss, kl)


SPECS = [
    AlgorithmSpec(
        "PPO",
        PPO,
        {
            **ACTOR_CRITIC,
            "lr": 1e-3,
            "max_kl": 0.03,
            "lambda_": 0.95,
            "clip_param": 0.2,
            "train_batch_size_per_learner": 2048,
            "minibatch_size": 256,
            "num_epochs": 8,
            "use_kl_loss": False,
            # RLlib clips the squared error itself, so its default of 10 stops most learning.
            "vf_clip_param": 1e12,
        },
        ActorCritic,
        PpoLoop,
        PpoLearner,
        settings=MAX_KL,
        unused={"rollout_fragment_length": "Set train_batch_size."},
    )
]
