"""Which of a checkpoint's policies a new run's policy starts from, under whatever name."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from bridge_server.checkpoints import Checkpoint, declaration_from_json, read_checkpoint
from bridge_server.config.settings import group
from bridge_server.errors import CheckpointError, SettingError, suggest
from bridge_server.policy.policy_map import PolicyMap
from bridge_server.rllib.state.saved_policy import ACTING_PARTS
from bridge_server.rllib.state.snapshot import STATISTICS


class Source(NamedTuple):
    """A checkpoint, with the setting that names it, and one of its policies if that does too."""

    setting: str
    saved: Checkpoint
    policy: str | None

    @classmethod
    def read(cls, setting: str, text: str) -> "Source":
        """`text` is PATH or PATH:POLICY."""
        path, _, policy = text.rpartition(":")
        if os.path.lexists(text) or not os.path.lexists(path):
            path, policy = text, ""
        try:
            return cls(setting, read_checkpoint(path, (*ACTING_PARTS, STATISTICS)), policy or None)
        except CheckpointError as error:
            raise SettingError(setting, str(error)) from None

    def policy_for(self, policy: str, new: PolicyMap) -> str:
        """Its namesake, or else the one that played its agents."""
        content = self.saved.content
        held = sorted({name.partition("/")[0] for name in self.saved.tensors["weights"]})
        old = None
        if "policy_mapping" not in content.get("own_code", {}):
            spaces = declaration_from_json(content["spaces"])
            old = PolicyMap(spaces, group(content["settings"], "policy_of"))
        if self.policy is None:
            fitting = _predecessors(policy, new, old, content.get("agents", {}), held)
        elif self.policy not in held:
            hint = suggest(self.policy, held)
            raise SettingError(self.setting, f'"{self.policy}" is none of its {held}.{hint}')
        elif old is not None and old.roles[self.policy] != new.roles[policy]:
            raise SettingError(self.setting, f'"{self.policy}" has other spaces than "{policy}".')
        else:
            return self.policy
        if len(fitting) != 1 and old is None and self.setting == "start_from":
            return policy  # It may be scripted, and need no weights.
        if len(fitting) != 1:
            raise SettingError(
                self.setting,
                f'the policy "{policy}" could start from any of the checkpoint\'s {fitting}. '
                f"Choose one, with start_from.{policy}=PATH:NAME.",
            )
        return fitting[0]


def copy_policy(saved: Checkpoint, former: str, policy: str, into: Checkpoint) -> None:
    """Adds all that `saved` holds of one policy, under a new name."""
    start = f"{former}/"
    for part, tensors in saved.tensors.items():
        into.tensors.setdefault(part, {}).update(
            (f"{policy}/{name.removeprefix(start)}", value)
            for name, value in tensors.items()
            if name.startswith(start)
        )
    if (states := saved.content.get("connectors", {}).get(former)) is not None:
        into.content.setdefault("connectors", {})[policy] = _renamed(states, start, f"{policy}/")


def _predecessors(
    policy: str, new: PolicyMap, old: PolicyMap | None, agents: Mapping[str, str], held: list[str]
) -> list[str]:
    if old is None or new.choose is not None:  # A user's function cannot be asked about the past.
        alike = [name for name in held if old is None or old.roles[name] == new.roles[policy]]
        return [policy] if policy in alike else alike
    pairs = [
        (old.policy_for(role, agent, remember=False), new.policy_for(role, agent, remember=False))
        for agent, role in agents.items()
    ]
    alike = [name for name, role in old.roles.items() if role == new.roles[policy]]
    # A role's own policy is never trained if policy_of has taken all its agents.
    trained = [name for name in alike if any(name == former for former, _ in pairs)]
    if policy in trained:
        return [policy]
    if played := sorted({former for former, present in pairs if present == policy}):
        return played
    return [policy] if policy in alike else trained or alike


def _renamed(state: Any, former: str, start: str) -> Any:
    """A connector's state names its tensors, and each name starts with the policy."""
    if isinstance(state, list):
        return [_renamed(item, former, start) for item in state]
    if not isinstance(state, dict):
        return state
    if "tensor" in state:
        return {"tensor": start + state["tensor"].removeprefix(former)}
    return {key: _renamed(item, former, start) for key, item in state.items()}
