"""RLlib's SAC, with a target entropy that discrete actions can reach, and a faster update."""

import functools
from typing import Any

import torch
import tree
from ray.rllib.algorithms.sac import SAC
from ray.rllib.algorithms.sac.torch.sac_torch_learner import SACTorchLearner
from ray.rllib.core.columns import Columns

from bridge_server.policy.actions import MASK
from bridge_server.rllib.algorithms.dqn import IMITATING, REPLAY, REPLAY_SETTINGS, REPLAY_UNUSED
from bridge_server.rllib.algorithms.spec import (
    DISCRETE_OR_BOUNDED,
    IMITATION_HALF_LIFE,
    NOISE_CORRELATION,
    AlgorithmSpec,
    is_discrete,
)
from bridge_server.rllib.compat import internals
from bridge_server.rllib.learning.learners import Batches, MaskingLearner, finite
from bridge_server.rllib.learning.replay_loop import ReplayLoop
from bridge_server.rllib.models.backpropagation import Backpropagation
from bridge_server.rllib.models.distributions import squashed_gradient, squashed_sample
from bridge_server.rllib.models.fast_paths import FastPath
from bridge_server.rllib.models.modules import IMITATION, SoftActorCritic

# Of a uniform choice's entropy. RLlib's `auto` is -1 for a Discrete, and no entropy is below 0.
_ENTROPY_SHARE = 0.3
RATES = ("actor_lr", "critic_lr", "alpha_lr")


class SoftGradients:
    """Those of RLlib's loss for a SoftActorCritic with continuous actions, in closed form."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self._actor = Backpropagation(module.encoder, module.policy_head)
        self._critics, self._targets = (
            [Backpropagation(own.encoder, own.head) for own in critics]
            for critics in (module.critics, module.targets["critics"])
        )
        self.suits = not is_discrete(module.action_space) and all(
            own.suits for own in (self._actor, *self._critics)
        )

    @torch.no_grad()
    def backward(self, batch: dict[str, Any], gamma: float, alpha: float) -> dict[str, Any]:
        """Gives the networks their gradients, and returns what `forward_train` would."""
        module, count = self._module, len(batch[Columns.REWARDS])
        halves = batch[Columns.OBS], batch[Columns.NEXT_OBS]
        both = tree.map_structure(lambda *own: torch.cat(own), *halves)
        seen, shown = module.encoder.features(both), module.critics[0].encoder.features(both)
        logits = module.policy_head.logits(self._actor.forward(seen[count:]))
        next_actions, next_log_p = module.sample(logits)
        pairs = torch.cat([shown, torch.cat([batch[Columns.ACTIONS], next_actions])], -1)
        present, following = (pairs, pairs) if module.joins_pairs else pairs.split(count)

        later = values = self._values(self._critics, present)
        if module.uses_targets:
            later = self._values(self._targets, following)
        next_value = module.combine(later)[-count:]
        discounts = gamma ** batch["n_step"] * batch[Columns.TERMINATEDS].logical_not()
        targets = batch[Columns.REWARDS].addcmul(discounts, next_value.sub(next_log_p, alpha=alpha))
        shares = batch["weights"] * (module.settings.value_scale / count)
        for critic, own in zip(self._critics, values, strict=True):
            slopes = torch.zeros_like(own)
            slopes[:count] = (own[:count] - targets).clamp_(-1, 1).mul_(shares)  # Huber's.
            critic.backward(slopes[:, None])

        # While the actor rests, the temperature goes by the next actions.
        judged, log_p = [own[:count] for own in values], next_log_p
        if module.moves:
            judged, log_p = self._move_actor(seen[:count], shown[:count], batch, alpha)
        return {
            "qf_preds": values[0][:count],
            "qf_twin_preds": values[-1][:count],
            "q_target_next": next_value,
            "logp_next_resampled": next_log_p,
            "q_curr": module.combine(judged),
            "logp_resampled": log_p,
            "targets": targets,
        }

    def _move_actor(
        self, seen: torch.Tensor, shown: torch.Tensor, batch: dict[str, Any], alpha: float
    ) -> tuple[list[torch.Tensor], torch.Tensor]:
        module, head, count = self._module, self._module.policy_head, len(seen)
        logits = head.logits(self._actor.forward(seen))
        noise = module.noise_like(logits[..., ::2])
        actions, log_p = squashed_sample(logits, noise)
        judged = self._values(self._critics, torch.cat([shown, actions], -1), learns=False)
        first = 0.5 + (judged[-1] - judged[0]).sign()[:, None] * (0.5 - module.optimism)
        shares = (first, 1 - first) if len(judged) > 1 else (2 * first,)
        of_pairs: Any = sum(
            critic.backward(share * (-module.settings.value_scale / count))
            for critic, share in zip(self._critics, shares, strict=True)
        )
        of_actions = of_pairs[:, shown.shape[1] :]
        gradient = squashed_gradient(logits, noise, actions, of_actions, alpha / count)
        if IMITATION in batch:
            taken = batch[Columns.ACTIONS]
            greedy, of_means = (own[:, : taken.shape[1]] for own in (logits.tanh(), gradient))
            slopes = (greedy - taken) * (1 - greedy * greedy) * batch[IMITATION][:, None]
            of_means.add_(slopes, alpha=2 / taken.numel())
        self._actor.backward(head.backward(logits, gradient))
        return judged, log_p

    def _values(
        self, critics: list[Backpropagation], pairs: torch.Tensor, learns: bool = True
    ) -> list[torch.Tensor]:
        scale = self._module.settings.value_scale
        return [critic.forward(pairs, learns)[:, 0] * scale for critic in critics]


class SacLearner(SACTorchLearner, MaskingLearner):
    fast_paths = FastPath.UPDATE

    def masked_losses(self, outputs: dict[str, Any], batch: dict[str, Any]) -> dict[str, Any]:
        for policy in outputs:
            space = self.module[policy].unwrapped().action_space
            given = self.config.get_config_for_module(policy).target_entropy
            if is_discrete(space) and given in (None, "auto"):
                legal = batch[policy].get(MASK, torch.ones(1, space.n)).sum(-1)
                self.target_entropy[policy] = _ENTROPY_SHARE * legal.log().mean()
        losses = super().masked_losses(outputs, batch)
        for policy in (policy for policy, own in outputs.items() if IMITATION in own):
            losses[policy] = losses[policy] + outputs[policy][IMITATION]
            internals.add_to_actor_loss(self, policy, outputs[policy][IMITATION])
        return losses

    @functools.cached_property
    def one_pass(self) -> bool:
        """In our module each loss reaches only its own parameters, so one pass does for all."""
        return self.fast and all(isinstance(own, SoftActorCritic) for own in self.module.values())

    def closed_form(self, module: Any) -> SoftGradients | None:
        return own if self.one_pass and (own := SoftGradients(module)).suits else None

    def backward(self, batch: Batches) -> dict[str, Any]:
        if not self.closed_forms:
            return super().backward(batch)
        self.clear_gradients(self.closed_forms)
        outputs = {}
        for policy, own in batch.items():
            log_alpha = self.curr_log_alpha[policy]
            gamma, alpha = self.config.get_config_for_module(policy).gamma, log_alpha.exp().item()
            outputs[policy] = self.closed_forms[policy].backward(own, gamma, alpha)
            entropy = -outputs[policy]["logp_resampled"].mean(0, keepdim=True)
            log_alpha.grad = entropy - self.target_entropy[policy]
        if self.muted:  # These sums hold every term of the loss, and cost less.
            return finite({name: sum(own.values()) for name, own in outputs.items()})
        losses = self.compute_losses(fwd_out=outputs, batch=batch)
        internals.forget_separate_losses(self)
        return losses

    def compute_gradients(self, loss_per_module: dict[str, Any], **kwargs: Any) -> dict[Any, Any]:
        if not self.one_pass:
            return super().compute_gradients(loss_per_module, **kwargs)
        internals.forget_separate_losses(self)
        return MaskingLearner.compute_gradients(self, loss_per_module, **kwargs)

    def after_gradient_based_update(self, *, timesteps: dict[str, Any]) -> None:
        if not self.one_pass or self.config.target_network_update_freq:
            return super().after_gradient_based_update(timesteps=timesteps)
        MaskingLearner.after_gradient_based_update(self, timesteps=timesteps)
        for policy, module in self.module.items():
            module.move_targets(self.config.get_config_for_module(policy).tau)


SPECS = [
    AlgorithmSpec(
        "SAC",
        SAC,
        {
            **REPLAY,
            **IMITATING,
            **dict.fromkeys(RATES, 1e-3),
            "initial_alpha": 0.01,
            "gamma": 0.993,
            "n_step": 3,
            "replay_recency": 1.0,
            "tau": 0.05,
            "rollout_fragment_length": 32,
            "training_intensity": 32.0,
            "model.fcnet_use_layernorm": True,
            "min_sample_timesteps_per_iteration": 400,
        },
        SoftActorCritic,
        ReplayLoop,
        SacLearner,
        replays=True,
        actions=DISCRETE_OR_BOUNDED,
        continuous=True,
        recurrent=False,
        unused=REPLAY_UNUSED,
        shorthands={"lr": RATES},
        settings={**REPLAY_SETTINGS, **NOISE_CORRELATION, **IMITATION_HALF_LIFE},
    )
]
