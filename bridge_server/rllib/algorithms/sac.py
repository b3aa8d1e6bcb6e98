"""RLlib's SAC, with a target entropy that discrete actions can reach."""

import functools
from typing import Any

import torch
from ray.rllib.algorithms.sac import SAC
from ray.rllib.algorithms.sac.torch.sac_torch_learner import SACTorchLearner

from bridge_server.policy.actions import MASK
from bridge_server.rllib.algorithms.dqn import REPLAY, REPLAY_SETTINGS, REPLAY_UNUSED
from bridge_server.rllib.algorithms.spec import (
    DISCRETE_OR_BOUNDED,
    NOISE_CORRELATION,
    AlgorithmSpec,
    is_discrete,
)
from bridge_server.rllib.compat import internals
from bridge_server.rllib.learning.learners import MaskingLearner
from bridge_server.rllib.learning.replay_loop import ReplayLoop
from bridge_server.rllib.models.fast_paths import FastPath
from bridge_server.rllib.models.modules import SoftActorCritic

# Of a uniform choice's entropy. RLlib's `auto` is -1 for a Discrete, and no entropy is below 0.
_ENTROPY_SHARE = 0.3
RATES = ("actor_lr", "critic_lr", "alpha_lr")


class SacLearner(SACTorchLearner, MaskingLearner):
    fast_paths = FastPath.UPDATE

    def masked_losses(self, outputs: dict[str, Any], batch: dict[str, Any]) -> dict[str, Any]:
        for policy in outputs:
            space = self.module[policy].unwrapped().action_space
            given = self.config.get_config_for_module(policy).target_entropy
            if is_discrete(space) and given in (None, "auto"):
                legal = batch[policy].get(MASK, torch.ones(1, space.n)).sum(-1)
                self.target_entropy[policy] = _ENTROPY_SHARE * legal.log().mean()
        return super().masked_losses(outputs, batch)

    @functools.cached_property
    def one_pass(self) -> bool:
        """In our module each loss reaches only its own parameters, so one pass does for all."""
        return self.fast and all(isinstance(own, SoftActorCritic) for own in self.module.values())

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
            **dict.fromkeys(RATES, 1e-3),
            "initial_alpha": 0.01,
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
        settings={**REPLAY_SETTINGS, **NOISE_CORRELATION},
    )
]
