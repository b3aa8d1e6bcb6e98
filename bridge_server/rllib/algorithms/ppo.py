"""RLlib's PPO, with a correction for policy lag.

PPO clips its step around the policy that sampled. For stale steps that is the wrong centre, so the
present policy takes its place, and each advantage is weighted by how much likelier the action is
now than it was (Hilton et al., "Batch size-invariance for policy optimization", 2021).
"""

import math
from collections.abc import MutableMapping
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.algorithms.ppo import PPO
from ray.rllib.connectors.learner import GeneralAdvantageEstimation
from ray.rllib.core.columns import Columns
from ray.rllib.utils.torch_utils import explained_variance

from bridge_server.policy.actions import MASK, NEVER, OFF_POLICY
from bridge_server.rllib.algorithms.spec import MAX_KL, NORMALIZED, AlgorithmSpec
from bridge_server.rllib.compat import internals
from bridge_server.rllib.learning.advantages import set_advantages
from bridge_server.rllib.learning.learners import KL_PENALTY, Batches, MaskingLearner, finite
from bridge_server.rllib.learning.loops import BridgeAlgorithm
from bridge_server.rllib.models.densities import Densities, Weights
from bridge_server.rllib.models.distributions import mask_logits, mask_output
from bridge_server.rllib.models.fast_paths import FastPath
from bridge_server.rllib.models.modules import ActorCritic
from bridge_server.rllib.models.numpy_mlp import NumpyMlp

MOST_WEIGHT = 2.0
_LEAST_WEIGHT = 1e-6
# The columns of the networks' inputs, where no parameter has a part in them.
_FEATURES, _VALUE_FEATURES = "features", "value_features"
_OF_EACH_ROW = Columns.LOSS_MASK, Columns.VALUE_TARGETS, Columns.ADVANTAGES, Columns.ACTION_LOGP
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
        if self.closed_forms:
            batch[_FEATURES] = module.encoder.features(batch[Columns.OBS])
            batch[_VALUE_FEATURES] = module.value_encoder.features(batch[Columns.OBS])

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

    def fit(self, batches: Batches, *args: Any, **options: Any) -> Any:
        featured = {policy: own for policy, own in batches.items() if _FEATURES in own}
        return super().fit(batches | tree.map_structure(np.asarray, featured), *args, **options)

    def backward(self, batch: Batches) -> dict[str, Any]:
        if not all(_FEATURES in own for own in batch.values()):
            return super().backward(batch)
        self.clear_gradients(self.closed_forms.keys() - batch.keys())
        return finite({policy: self._by_hand(policy, own) for policy, own in batch.items()})

    def closed_form(self, module: Any) -> tuple[NumpyMlp, NumpyMlp, Densities] | None:
        """With the actor and the critic, if they are plain and apart."""
        if not isinstance(module, ActorCritic) or module.value_encoder is None:
            return None
        actor = module.encoder, module.policy_head
        critic = module.value_encoder, module.value_head
        if not (self.config.use_critic and NumpyMlp.suits(*actor) and NumpyMlp.suits(*critic)):
            return None
        return NumpyMlp(*actor), NumpyMlp(*critic), Densities(module.actions)

    @torch.no_grad()
    @np.errstate(all="ignore")  # `finite` reports what matters.
    def _by_hand(self, policy: str, batch: dict[str, Any]) -> float:
        """RLlib's loss with our limit on the KL, and its gradients in closed form."""
        module, config = self.module[policy], self.config.get_config_for_module(policy)
        (actor, critic, densities), head = self.closed_forms[policy], module.policy_head
        real, targets, advantages, former_logp = (batch[name] for name in _OF_EACH_ROW)
        share = real / np.float32(np.count_nonzero(real))

        scale = module.settings.value_scale
        values = critic.forward(batch[_VALUE_FEATURES])[:, 0] * scale
        errors = values - targets
        capped = np.minimum(squares := errors * errors, config.vf_clip_param)
        slopes = errors * share * (capped == squares) * (2 * scale * config.vf_loss_coeff)
        critic.backward(slopes[:, None])

        logits = head.logits(torch.from_numpy(actor.forward(batch[_FEATURES])))
        masked = mask_logits(
            logits, torch.as_tensor(batch[MASK]) if MASK in batch else None
        ).numpy()
        present = densities.of(masked, batch[Columns.ACTION_DIST_INPUTS], batch[Columns.ACTIONS])
        ratio, cost = np.exp(present.logp - former_logp), -advantages
        clipped = cost * ratio.clip(1 - config.clip_param, 1 + config.clip_param)
        surrogate = np.maximum(free := cost * ratio, clipped)
        loss = share.dot(surrogate) + config.vf_loss_coeff * share.dot(capped)

        kl, by_kl = share.dot(present.kl).item(), 0.0
        if config.use_kl_loss:
            by_kl = self.curr_kl_coeffs_per_module[policy].item()
            loss += by_kl * kl
        if config.max_kl is not None and kl > config.max_kl:
            by_kl += KL_PENALTY
            loss += KL_PENALTY * (kl - config.max_kl)
        if bonus := float(self.entropy_coeff_schedulers_per_module[policy].get_current_value()):
            loss -= bonus * share.dot(present.entropy())
        weights = Weights(
            logp=share * np.where(free < clipped, 0, free),
            kl=share * by_kl if by_kl else None,
            entropy=share * -bonus if bonus else None,
        )
        actor.backward(head.backward(logits, torch.from_numpy(present.gradient(weights))).numpy())

        if not self.muted:
            terms = {"policy_loss": surrogate, "entropy": present.entropy()}
            terms |= {"vf_loss": capped, "vf_loss_unclipped": squares}
            figures: dict[str, Any] = {name: share.dot(own).item() for name, own in terms.items()}
            figures["mean_kl_loss"] = kl * config.use_kl_loss
            figures["vf_explained_var"] = explained_variance(*map(torch.tensor, (targets, values)))
            figures |= {} if config.max_kl is None else {"kl": kl}
            self.metrics.log_dict(figures, key=policy, window=1)
        return float(loss)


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
            "model.initial_std": "auto",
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
        # More passes fit a batch's luck, which an opponent can then exploit.
        self_play={"num_epochs": 3},
        settings=MAX_KL,
        unused={"rollout_fragment_length": "Set train_batch_size."},
    )
]
