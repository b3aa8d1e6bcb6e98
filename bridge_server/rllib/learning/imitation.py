"""A continuous actor also imitates a recording, as in TD3+BC (Fujimoto and Gu, 2021).

Through the critics alone, a recording reaches the actor only after thousands of updates.
"""

import functools
import logging
import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
from gymnasium import spaces
from ray.rllib.core.columns import Columns
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME

from bridge_server.rllib.compat import introspection
from bridge_server.rllib.learning.columnar import as_tensors
from bridge_server.rllib.learning.transitions import CHOSEN, Transitions
from bridge_server.rllib.models.modules import IMITATION, DefaultModule, imitation_loss
from bridge_server.sampling.chunk import Chunk

logger = logging.getLogger(__name__)

# A new actor takes this many steps of imitation alone, before its first update.
FIRST_STEPS = 2000
# The least share of its variance and its temperature that a soft actor keeps after them.
_LEAST_NOISE = 0.04


def can_imitate(module: Any) -> bool:
    return isinstance(module, DefaultModule) and isinstance(module.action_space, spaces.Box)


def mean_return(episodes: Sequence[Chunk]) -> float:
    """One that is truncated sooner than the longest has probably broken off, and does not count."""
    longest = max(map(len, episodes))
    return fmean(own.rewards.sum() for own in episodes if own.terminated or len(own) == longest)


class Imitation:
    """Of one policy. It would hold back a policy that returns as much as `goal`, so it ends there.

    The methods take the returns of the policy's latest episodes.
    """

    def __init__(self, algorithm: Any, policy: str, recorded: Transitions, goal: float) -> None:
        self._algorithm, self._policy = algorithm, policy
        self._recorded, self._goal = recorded, goal
        # Weights from a checkpoint may be the better ones, until an episode tells.
        self._began_new = False

    def weights(self, rows: np.ndarray, returns: Sequence[float]) -> np.ndarray:
        """Of the recorded half of a batch. At first the loss is that half's mean error."""
        return self._recorded.buffer.columns[CHOSEN][rows] * np.float32(2 * self._share(returns))

    def fit_if_new(self, returns: Sequence[float]) -> None:
        algorithm, recorded = self._algorithm, self._recorded
        if self._policy in algorithm.inherited or not all(self._on_learners(_is_untrained)):
            return
        self._began_new = True
        if not self._share(returns):
            return
        logger.info('"%s" imitates the recording, which returns %g.', self._policy, self._goal)
        error = 1.0
        for _ in range(FIRST_STEPS):
            rows, _ = recorded.buffer.sample(algorithm.config.total_train_batch_size, 0.0)
            batch = recorded.take(rows, 1, 1.0, None)
            batch[IMITATION] = recorded.buffer.columns[CHOSEN][rows]
            error = fmean(self._on_learners(_imitate, batch=as_tensors(batch)))
        self._on_learners(_reduce_noise, share=min(max(error, _LEAST_NOISE), 1.0))

    def _share(self, returns: Sequence[float]) -> float:
        half_life = getattr(self._algorithm.config, "imitation_half_life", None)
        if not half_life or not (fmean(returns) < self._goal if returns else self._began_new):
            return 0.0
        return 0.5 ** (self._algorithm.timesteps()[NUM_ENV_STEPS_SAMPLED_LIFETIME] / half_life)

    def _on_learners(self, function: Any, **arguments: Any) -> list[Any]:
        call = functools.partial(function, policy=self._policy, **arguments)
        return [result.get() for result in self._algorithm.learner_group.foreach_learner(call)]


def _is_untrained(learner: Any, policy: str) -> bool:
    """False where a learner of the user's own has other optimisers."""
    optimizer = dict(learner.get_optimizers_for_module(policy)).get("policy")
    return optimizer is not None and not any(optimizer.state.values())


def _imitate(learner: Any, policy: str, batch: dict[str, Any]) -> float:
    module, optimizer = learner.module[policy].unwrapped(), learner.get_optimizer(policy, "policy")
    batch = as_tensors(batch, learner.device)
    optimizer.zero_grad()
    error = imitation_loss(module.policy_head(module.encoder(batch[Columns.OBS])), batch)
    error.backward()
    optimizer.step()
    return error.item()


def _reduce_noise(learner: Any, policy: str, share: float) -> None:
    """Noise wider than the fit's error would undo it. The variance follows the temperature."""
    if (log_alpha := introspection.log_alphas(learner).get(policy)) is not None:
        log_alpha.data += math.log(share)
        learner.module[policy].unwrapped().policy_head.scale_std(math.sqrt(share))
