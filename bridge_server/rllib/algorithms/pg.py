"""Plain policy gradients: REINFORCE (Williams, 1992), with the batch's mean return as baseline."""

import itertools
from typing import Any

import numpy as np
import torch
from ray.rllib.core.columns import Columns

from bridge_server.rllib.algorithms.spec import NO_CRITIC, ONE_STEP, AlgorithmSpec
from bridge_server.rllib.learning.advantages import standardized
from bridge_server.rllib.learning.learners import MaskingLearner
from bridge_server.rllib.learning.loops import BridgeAlgorithm, BridgeConfig
from bridge_server.rllib.models.fast_paths import FastPath
from bridge_server.rllib.models.modules import Batch, PolicyModule

RETURNS = "returns"


def discounted_returns(rewards: Any, gamma: float) -> np.ndarray:
    """For each step, the discounted sum of the rewards from there on."""
    sums = itertools.accumulate(rewards[::-1], lambda later, reward: reward + gamma * later)
    return np.array([*sums][::-1], np.float32)


class PGLearner(MaskingLearner):
    fast_paths = FastPath.UPDATE

    def compute_loss_for_module(
        self, *, module_id: str, config: Any, batch: Batch, fwd_out: Batch
    ) -> torch.Tensor:
        kind = self.module[module_id].unwrapped().get_train_action_dist_cls()
        logp = kind.from_logits(fwd_out[Columns.ACTION_DIST_INPUTS]).logp(batch[Columns.ACTIONS])
        # An episode may have begun under older weights. Otherwise this is 1.
        weights = (logp.detach() - batch[Columns.ACTION_LOGP]).exp().clamp(max=1)
        real = batch.get(Columns.LOSS_MASK, torch.ones_like(logp)).bool()
        returns = batch[RETURNS][real]
        return -((weights * logp)[real] * standardized(returns, returns)).mean()


class PGConfig(BridgeConfig):
    default_learner, default_module = PGLearner, PolicyModule

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class or PG)
        self.batch_mode = "complete_episodes"


class PG(BridgeAlgorithm):
    @classmethod
    def get_default_config(cls) -> PGConfig:
        return PGConfig()

    def training_step(self) -> None:
        config = self.config
        size = config.total_train_batch_size
        chunks = self.collect_rollout(lambda rollout: rollout.chunk_steps >= size).chunks
        for chunk in chunks:
            chunk.outputs[RETURNS] = discounted_returns(chunk.rewards, config.gamma)
        self.learn(chunks)


SPECS = [
    AlgorithmSpec(
        "PG",
        PG,
        {
            "lr": 5e-3,
            "grad_clip": 0.5,
            "train_batch_size_per_learner": 1000,
            "model.normalize_inputs": True,
            "model.fcnet_hiddens": [64, 64],
            "model.free_log_std": True,
            "model.lstm_cell_size": 64,
        },
        PolicyModule,
        unused=NO_CRITIC
        | ONE_STEP
        | {"normalize_returns": "It standardises the returns of each batch."},
    )
]
