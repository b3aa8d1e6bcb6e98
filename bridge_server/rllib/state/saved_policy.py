"""A checkpoint's policy, for use with no server."""

import copy
from typing import Any

import torch

from bridge_client.inference.policy import BasePolicy
from bridge_client.transport.channel import FilePath
from bridge_client.wire import messages
from bridge_client.wire.layout import Columns
from bridge_client.wire.masks import Masks
from bridge_server import process
from bridge_server.checkpoints import Checkpoint, read_checkpoint
from bridge_server.config import settings as schema
from bridge_server.rllib.state.snapshot import policy_set_of
from bridge_server.sampling.actor import Rows

ACTING_PARTS = ("weights", "normalizers", "connectors")


@process.quiet()
def load_policy(checkpoint: FilePath, *, config: Any = None) -> "SavedPolicy":
    """Loads a checkpoint's policy. `config` supplies a user's own classes, as in training."""
    return SavedPolicy(read_checkpoint(checkpoint, ACTING_PARTS), config)


def options_of(saved: Checkpoint) -> dict[str, Any]:
    """What the run gave its simulators at the time, at the stage that a curriculum had reached."""
    return schema.group(saved.content["settings"], "options")


class SavedPolicy(BasePolicy):
    """Keeps one episode's state: an LSTM's memory, and stacked frames."""

    def __init__(self, saved: Checkpoint, config: Any = None) -> None:
        policy_set = policy_set_of(saved, config)
        self._policies, self._map = policy_set.policies, policy_set.policy_map
        self._actors = policy_set.actors
        self._env_steps: int = saved.content["counters"]["env_steps"]
        super().__init__(self._map.declaration, self._map.agents, options_of(saved))
        self.team_of = schema.group(saved.content["settings"], "team_of")
        self._lanes: set[tuple[str, Any]] = set()

    def _forget(self) -> None:
        while self._lanes:
            policy, agent = self._lanes.pop()
            self._policies[policy].forget(agent)

    def _duplicate(self) -> "SavedPolicy":
        return copy.deepcopy(self)

    def _policy_for(self, role: str, agent: Any) -> str:
        return self._map.policy_for(role, agent, remember=False)

    def _choose(
        self, policy: str, agent: Any, columns: Columns, masks: Masks | None, random: Any
    ) -> Columns:
        self._actors[policy].samples_at = None if random is None else self._env_steps
        if random is None:
            return self._act(policy, agent, columns, masks)
        # Modules draw from torch's global generator, which belongs to the user's program.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(random.integers(2**63)))
            return self._act(policy, agent, columns, masks)

    def _act(self, policy: str, agent: Any, columns: Columns, masks: Masks | None) -> Columns:
        own = self._policies[policy]
        self._lanes.add((policy, agent))
        flags = own.actions.logit_mask(masks, 1) if own.actions.takes_masks else None
        columns = own.observations([agent], columns, learn=False)
        rows = Rows(policy, [agent], False, [messages.ACT], [0.0], columns, flags, [{}])
        own.actor.observe(rows)
        return own.actions.to_simulator(own.actor.act(rows, 0))
