"""PPO's correction for steps that its present weights did not choose.

PPO clips its step around the policy that sampled. For stale steps that is the wrong centre, so the
present policy takes its place, and each advantage is weighted by how much likelier the action is
now than it was (Hilton et al., "Batch size-invariance for policy optimization", 2021).
"""

import math
from collections.abc import Iterable, MutableMapping
from typing import Any

import torch
from ray.rllib.core.columns import Columns

from bridge_server.policy.actions import MASK, NEVER, OFF_POLICY
from bridge_server.rllib.models.distributions import mask_output

MOST_WEIGHT = 2.0
_LEAST_WEIGHT = 1e-6
# Above any log-probability, so that PPO's ratio stays 0. An infinite one times 0 would be NaN.
_OUT_OF_REACH = 1e9


def any_stale(chunks: Iterable[Any]) -> bool:
    return any(chunk.custom_data.get(OFF_POLICY) for chunk in chunks)


@torch.no_grad()
def correct(module: Any, batch: MutableMapping[str, Any]) -> None:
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
    batch[Columns.ACTION_LOGP] = torch.where(idle, _OUT_OF_REACH, present)
    batch[Columns.ACTION_DIST_INPUTS] = logits
