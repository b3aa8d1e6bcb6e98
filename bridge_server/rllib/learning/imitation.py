"""A continuous actor also imitates a recording, as in TD3+BC (Fujimoto and Gu, 2021).

Through the critics alone, a recording reaches the actor only after thousands of updates.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from ray.rllib.core.columns import Columns

from bridge_server.rllib.learning.columnar import as_tensors
from bridge_server.rllib.models.modules import imitation_loss

# A policy's return is the mean of this many of its latest episodes.
RETURN_WINDOW = 5
# A new actor takes this many steps of imitation alone, before its first update.
FIRST_STEPS = 2000


def is_behind(played: Sequence[float], recorded: Sequence[float], is_new: bool) -> bool:
    """Takes returns. Imitation would hold back a policy that does as well as the recording."""
    return fmean(played) < fmean(recorded) if played else is_new


def imitate(learner: Any, policy: str, batch: dict[str, Any]) -> None:
    """A step of the actor's optimiser on the imitation loss alone."""
    module, optimizer = learner.module[policy].unwrapped(), learner.get_optimizer(policy, "policy")
    batch = as_tensors(batch, learner.device)
    optimizer.zero_grad()
    imitation_loss(module.policy_head(module.encoder(batch[Columns.OBS])), batch).backward()
    optimizer.step()
