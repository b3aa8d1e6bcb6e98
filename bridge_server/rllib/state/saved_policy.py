"""A checkpoint's policy, for use with no server."""

import copy
from typing import Any

from bridge_client.inference.policy import BasePolicy
from bridge_client.transport.channel import FilePath
from bridge_client.wire import messages
from bridge_client.wire.layout import Columns
from bridge_client.wire.masks import Masks
from bridge_server import process
from bridge_server.checkpoints import read_checkpoint
from bridge_server.rllib.acting.policy_set import PolicySet
from bridge_server.rllib.state.snapshot import policy_set_of
from bridge_server.sampling.actor import Rows

ACTING_PARTS = ("weights", "normalizers", "connectors")


@process.quiet()
def load_policy(checkpoint: FilePath, *, config: Any = None) -> "GreedyPolicy":
    """Loads a checkpoint's policy. `config` supplies a user's own classes, as in training."""
    return GreedyPolicy(policy_set_of(read_checkpoint(checkpoint, ACTING_PARTS), config))


class GreedyPolicy(BasePolicy):
    """Keeps one episode's state: an LSTM's memory, and stacked frames."""

    def __init__(self, policy_set: PolicySet) -> None:
        self._policies, self._map = policy_set.policies, policy_set.policy_map
        super().__init__(self._map.declaration, self._map.agents)
        self._lanes: set[tuple[str, Any]] = set()

    def reset(self) -> None:
        """Forgets the episode."""
        while self._lanes:
            policy, agent = self._lanes.pop()
            self._policies[policy].forget(agent)

    def copy(self) -> "GreedyPolicy":
        """Returns an independent policy, at the same point of the episode."""
        return copy.deepcopy(self)

    def _policy_for(self, role: str, agent: Any) -> str:
        return self._map.policy_for(role, agent, remember=False)

    def _choose(self, policy: str, agent: Any, columns: Columns, masks: Masks | None) -> Columns:
        own = self._policies[policy]
        self._lanes.add((policy, agent))
        flags = own.actions.logit_mask(masks, 1) if own.actions.takes_masks else None
        columns = own.observations([agent], columns, learn=False)
        rows = Rows(policy, [agent], False, [messages.ACT], [0.0], columns, flags, [{}])
        own.actor.observe(rows)
        return own.actions.to_simulator(own.actor.act(rows, 0))
