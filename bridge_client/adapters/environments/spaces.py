"""From an environment's own spaces to those that can be declared, and likewise for their values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from bridge_client.adapters.driver import check_unchanged
from bridge_client.adapters.environments.notices import notify
from bridge_client.adapters.environments.wrappers import has_class
from bridge_client.errors import InvalidData
from bridge_client.wire.declaration import Role
from bridge_client.wire.spaces import Path, label

_LEAVES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class SpaceMap:
    """Gym's classes become Gymnasium's, and keys become text.

    `leave_out` drops the parts that nothing can learn from. `space` is then None if no
    other part is left. A space that cannot be mended is kept, for the hello to refuse.
    """

    def __init__(self, own: Any, name: str, *, leave_out: bool = False, path: Path = ()) -> None:
        self.space: Any = own
        #: The name and the kind of each part that is left out.
        self.left_out: list[str] = []
        #: Whether values need no converting.
        self.plain = True
        # By the environment's key, or by the index in a Tuple.
        self._parts: dict[Any, SpaceMap] = {}
        self._is_dict = isinstance(own, dict) or has_class(own, "Dict")
        if self._is_dict or has_class(own, "Tuple"):
            self._map_parts(getattr(own, "spaces", own), name, leave_out, path)
            return
        self.space = _leaf(own)
        if leave_out and not (isinstance(self.space, _LEAVES) and all(self.space.shape or ())):
            self.space, self.left_out = None, [f"{label(name, path)} ({type(own).__name__})"]

    def declared(self, value: Any) -> Any:
        """A value of the environment's, as one of `space`. What is wrong with it stays so."""
        if self.plain:
            return value
        if self._is_dict and isinstance(value, Mapping):
            return {
                str(key): self._parts[key].declared(part) if key in self._parts else part
                for key, part in value.items()
                if key not in self._parts or self._parts[key].space is not None
            }
        if self._is_dict or not isinstance(value, tuple | list) or len(value) != len(self._parts):
            return value
        pairs = zip(self._parts.values(), value, strict=True)
        return tuple(own.declared(part) for own, part in pairs if own.space is not None)

    def own(self, value: Any) -> Any:
        """A value of `space`, as the environment takes it. Nothing may have been left out."""
        if self.plain:
            return value
        if self._is_dict:
            return {key: part.own(value[str(key)]) for key, part in self._parts.items()}
        return tuple(part.own(value[index]) for index, part in self._parts.items())

    def _map_parts(self, children: Any, name: str, leave_out: bool, path: Path) -> None:
        for key, child in children.items() if self._is_dict else enumerate(children):
            part = self._parts[key] = SpaceMap(child, name, leave_out=leave_out, path=(*path, key))
            self.left_out += part.left_out
            renamed = self._is_dict and not isinstance(key, str)
            self.plain &= part.plain and part.space is not None and not renamed
        kept = {str(key): part.space for key, part in self._parts.items() if part.space is not None}
        if len(set(map(str, self._parts))) < len(self._parts):
            raise InvalidData(
                f"{label(name, path)}: two of the keys {list(self._parts)} read alike. Rename one."
            )
        if leave_out and not kept:
            self.space = None
        else:
            self.space = (
                spaces.Dict(list(kept.items())) if self._is_dict else spaces.Tuple(kept.values())
            )


class RoleMap:
    """The spaces of one environment, or of one agent."""

    def __init__(self, observation_space: Any, action_space: Any) -> None:
        self._known = observation_space, action_space
        self.observations = SpaceMap(observation_space, "observation", leave_out=True)
        if self.observations.space is None:
            self.observations = SpaceMap(observation_space, "observation")
        self.actions = SpaceMap(action_space, "action")
        self.role = Role(self.observations.space, self.actions.space)
        self.plain = self.observations.plain and self.actions.plain
        if parts := self.observations.left_out:
            notify(f"No network can read {' or '.join(parts)}, so that is left out.")

    def check(self, observation_space: Any, action_space: Any, whose: str = "") -> None:
        """Refuses other spaces. Comparing takes longer than a step, so it trusts those it knows."""
        if observation_space is not self._known[0] or action_space is not self._known[1]:
            now = RoleMap(observation_space, action_space).role
            for field, declared, current in zip(Role._fields, self.role, now, strict=True):
                check_unchanged(field + whose, declared, current)
            self._known = observation_space, action_space


def is_space(thing: Any) -> bool:
    return isinstance(thing, dict) or has_class(thing, "Space")


def _leaf(own: Any) -> Any:
    if isinstance(own, spaces.Space):
        return own
    if has_class(own, "Box"):
        return spaces.Box(own.low, own.high, own.shape, np.dtype(own.dtype).type)
    if has_class(own, "Discrete"):
        return spaces.Discrete(own.n, start=getattr(own, "start", 0))
    if has_class(own, "MultiDiscrete"):
        return spaces.MultiDiscrete(own.nvec)
    if has_class(own, "MultiBinary"):
        return spaces.MultiBinary(own.n)
    return own
