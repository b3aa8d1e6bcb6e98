"""What a policy saw in training, as far as its normalisation tells."""

from typing import Any

import numpy as np

from bridge_client.inference.graph import tensor_name
from bridge_server.policy.observations import is_image
from bridge_server.rllib.acting.policy_set import PolicySet
from bridge_server.rllib.models.networks import Encoder


def observed(policy_set: PolicySet) -> dict[str, dict[str, list[float]]]:
    """By the graph's input, the mean and the deviation of each number. Images are left out."""
    found = {}
    for name, policy in policy_set.policies.items():
        prefix = f"{name}/" if policy_set.policy_map.declaration.multi_agent else ""
        parts = policy_set.actors[name].module.modules()
        leaves: Any = next((part.leaves for part in parts if isinstance(part, Encoder)), ())
        # After a user's own connectors the model has other leaves, and scales none of them.
        scaled = {index: own for index, own in enumerate(leaves) if own.normalizes}
        for index, leaf in enumerate(policy.observations.source.leaves):
            if is_image(leaf.space):
                continue
            if (normalizer := policy.observations.normalizers.get(index)) is not None:
                mean, deviation = normalizer.mean, np.sqrt(normalizer.variance)
            elif (own := scaled.get(index)) is not None:
                mean, deviation = own.offset.cpu().numpy(), 1 / own.scale.cpu().numpy()
            else:
                continue
            # Of stacked frames, the last is the newest.
            found[tensor_name(prefix, "observation", leaf.path)] = {
                "mean": mean.ravel()[-leaf.size :].tolist(),
                "deviation": deviation.ravel()[-leaf.size :].tolist(),
            }
    return found
