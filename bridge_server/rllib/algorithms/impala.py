"""RLlib's IMPALA, with the V-trace loop and learner that APPO shares."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.impala import IMPALA
from ray.rllib.algorithms.impala.impala_learner import IMPALALearner
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import TARGET_NETWORK_ACTION_DIST_INPUTS, TargetNetworkAPI
from ray.rllib.utils import metrics as names

from bridge_server.policy.actions import MASK, NEVER
from bridge_server.rllib.algorithms.ppo import ACTOR_CRITIC
from bridge_server.rllib.algorithms.spec import AlgorithmSpec
from bridge_server.rllib.compat import internals
from bridge_server.rllib.learning.learners import FastLearner, MaskingLearner
from bridge_server.rllib.learning.loops import BridgeAlgorithm
from bridge_server.rllib.models.distributions import mask_output
from bridge_server.rllib.models.fast_paths import FastPath
from bridge_server.rllib.models.modules import ActorCritic

VTRACE = {
    **ACTOR_CRITIC,
    "lr": 1e-3,
    "entropy_coeff": 0.0005,
    "train_batch_size_per_learner": 500,
    "rollout_fragment_length": 50,
    "min_time_s_per_iteration": None,
    "min_sample_timesteps_per_iteration": 4000,
}
VTRACE_UNUSED = dict.fromkeys(
    ("lambda_", "epsilon", "shuffle_batch_per_epoch"), "V-trace has no use for it."
)


class VtraceLoop(IMPALA, BridgeAlgorithm):
    """IMPALA and APPO: update as soon as the finished chunks make a batch."""

    def training_step(self) -> None:
        config = self.config
        rollout = self.collect_rollout(
            lambda rollout: rollout.chunk_steps >= config.total_train_batch_size,
            chunk_length=config.get_rollout_fragment_length(),
        )
        steps, passes = self.env_runner.sampler.metrics.env_steps, 1
        if isinstance(config, APPOConfig) and config.use_circular_buffer:
            passes = config.circular_buffer_iterations_per_batch
        self.learn(
            rollout.chunks,
            timesteps={
                names.NUM_ENV_STEPS_SAMPLED_LIFETIME: steps,
                names.NUM_ENV_STEPS_TRAINED_LIFETIME: steps * passes,
            },
            num_epochs=config.num_epochs * passes,
            minibatch_size=config.minibatch_size,
        )


class VtraceLearner(IMPALALearner, MaskingLearner):
    """Updates on the caller's thread.

    RLlib's own thread would race with checkpoints and live settings, spin while it is idle, and
    hang its caller if it failed.
    """

    fast_paths = FastPath.UPDATE

    def build(self) -> None:
        super().build()
        internals.stop_learner_thread(self)
        for module in self.module.values():
            if isinstance(module := module.unwrapped(), TargetNetworkAPI):
                module.forward_target = functools.partial(_masked_target, module.forward_target)

    def after_gradient_based_update(self, *, timesteps: dict[str, Any]) -> None:
        # The count of trained steps falls when APPO is told to pass over each batch less often.
        trained = timesteps.get(names.NUM_ENV_STEPS_TRAINED_LIFETIME, 0)
        latest = internals.last_target_updates(self) or {}
        latest.update({policy: min(step, trained) for policy, step in latest.items()})
        super().after_gradient_based_update(timesteps=timesteps)

    def update(self, *args: Any, **kwargs: Any) -> Any:
        return FastLearner.update(self, *args, **kwargs)

    def compute_losses(self, *, fwd_out: dict[str, Any], batch: dict[str, Any]) -> dict[str, Any]:
        # RLlib appends a step to each chunk to bootstrap from, and lets V-trace take it for one
        # that ends the episode. That would turn every cut and time limit into a termination.
        for own in batch.values():
            real = own[Columns.LOSS_MASK] = own[Columns.LOSS_MASK].bool().clone()
            # A minibatch may end within a chunk, and its last row then serves as that step.
            real.view(-1)[-1] = False
            own[Columns.ACTION_LOGP] = torch.where(real, own[Columns.ACTION_LOGP], NEVER)
        return super().compute_losses(fwd_out=fwd_out, batch=batch)


def _masked_target(forward: Callable[[Any], dict[str, Any]], batch: Any) -> dict[str, Any]:
    outputs = forward(batch)
    mask_output(outputs, TARGET_NETWORK_ACTION_DIST_INPUTS, batch.get(MASK))
    return outputs


SPECS = [
    AlgorithmSpec(
        "IMPALA", IMPALA, VTRACE, ActorCritic, VtraceLoop, VtraceLearner, unused=VTRACE_UNUSED
    )
]
