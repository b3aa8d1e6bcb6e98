"""What a failure pays.

An episode that ends is spared the costs of its remaining steps, so a policy would learn to fail.
A failure therefore pays for those steps.
"""

import functools
import logging
from collections.abc import Sequence
from typing import Protocol

from bridge_client.tasks.nodes import Node
from bridge_client.wire.values import FLOAT32_MAX

logger = logging.getLogger("bridge_client")

# A learner values a truncated episode as if it went on: for 1 / (1 - gamma) steps, at gamma 0.99.
_BEYOND_HORIZON = 100
# The steps to come may cost more than those that we know of.
_MARGIN = 2


class Failure(Protocol):
    reward: float

    @property
    def node(self) -> Node: ...


def failure_reward(
    met: Sequence[Failure], *, mean_reward: float, usual_cost: float, steps_left: int
) -> float:
    """The rewards of the failures that are `met`, or less if going on would be worse than that.

    `mean_reward` is that of the episode's steps. It misses the costs that come late, and those
    that only avoiding the failure brings. `usual_cost` is the task's estimate of these, for a step.
    """
    own = sum(failure.reward for failure in met)
    cost = max(-mean_reward, usual_cost, 0.0)
    # The step's own reward is added to this, and the sum must fit float32.
    charge = min(_MARGIN * cost * (steps_left + _BEYOND_HORIZON), FLOAT32_MAX / 2)
    if own <= -charge:
        return float(own)
    for failure in met:
        if "reward" in failure.node.attrib:
            _warn_once(
                f"{failure.node.where}: with the reward {failure.reward:g}, failing could pay "
                "better than going on. So this failure pays for the steps that it cuts off instead."
            )
    return 0.0 - charge


@functools.cache
def _warn_once(message: str) -> None:
    logger.warning("%s", message)
