"""The present weights as a file, for clients that act by themselves."""

import functools
from typing import TYPE_CHECKING

from bridge_server.errors import ConfigError
from bridge_server.rllib.acting.policy_set import PolicySet

if TYPE_CHECKING:
    from bridge_server.rllib.export.exporter import Exporter


class LiveExport:
    def __init__(self, policy_set: PolicySet) -> None:
        self._policy_set = policy_set

    def __call__(self, env_steps: int) -> bytes:
        spec = self._policy_set.spec
        if not spec.local_inference:
            raise ConfigError(f"{spec.name} must choose each action on the server.")
        if not self._exporter.knows_all_agents:
            raise ConfigError(
                "Only the server can ask your policy_mapping_fn about a new agent, or match it to "
                "a pattern of policy_of. Use remote inference, or give such agents their own role."
            )
        return self._exporter.serialize(env_steps)

    @functools.cached_property
    def _exporter(self) -> "Exporter":
        from bridge_server.rllib.export.exporter import Exporter  # onnx takes a while to import.

        return Exporter(self._policy_set, training=True)
