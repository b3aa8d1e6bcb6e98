"""What a simulator declares in its hello: the spaces of its roles, and of its global state."""

import base64
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from gymnasium import spaces

from bridge_client.errors import InvalidData
from bridge_client.wire import messages
from bridge_client.wire.limits import Limits
from bridge_client.wire.spaces import SpaceDecoder, difference, encode_space, sort_keys

SOLE_ROLE = "default"


class Role(NamedTuple):
    observation_space: spaces.Space
    action_space: spaces.Space


@dataclass(frozen=True)
class Declaration:
    roles: dict[str, Role]
    multi_agent: bool = False
    state_space: spaces.Space | None = None

    @classmethod
    def single(cls, observation_space: spaces.Space, action_space: spaces.Space) -> "Declaration":
        return cls({SOLE_ROLE: Role(observation_space, action_space)})

    @classmethod
    def from_hello(cls, hello: messages.Hello, limits: Limits) -> "Declaration":
        names = [role.name if hello.multi_agent else SOLE_ROLE for role in hello.roles]
        if not names or len(set(names)) != len(names) or not all(names):
            raise InvalidData(
                "roles: expected one role, or with multi_agent several with distinct names; "
                f"got {[role.name for role in hello.roles[:8]]}."
            )
        if len(names) > limits.space_leaves:
            raise InvalidData(
                f"roles: got {len(names):,}, and the limit is {limits.space_leaves:,}. Give agents "
                "that are alike one role, or raise the server's --max-space-leaves."
            )
        if hello.HasField("state_space") and not hello.multi_agent:
            raise InvalidData("state_space: it needs multi_agent.")
        decoder = SpaceDecoder(limits)
        roles = {}
        for name, role in zip(names, hello.roles, strict=True):
            observations, actions = _space_names(name, hello.multi_agent)
            roles[name] = Role(
                decoder.decode(role.observation_space, observations),
                decoder.decode(role.action_space, actions),
            )
        state_space = None
        if hello.HasField("state_space"):
            state_space = decoder.decode(hello.state_space, "state_space")
        return cls(roles, hello.multi_agent, state_space)

    @classmethod
    def from_base64(cls, text: str) -> "Declaration":
        """Reads a Hello that a server wrote, having held its spaces to that run's limits."""
        limits = Limits(message_bytes=2**31, space_depth=32, space_leaves=2**20)
        return cls.from_hello(messages.Hello.FromString(base64.b64decode(text)), limits)

    def to_hello(self) -> messages.Hello:
        hello = messages.Hello(multi_agent=self.multi_agent)
        for name, role in self.roles.items():
            observations, actions = self.space_names(name)
            hello.roles.add(
                name=name,
                observation_space=encode_space(role.observation_space, observations),
                action_space=encode_space(role.action_space, actions),
            )
        if self.state_space is not None:
            hello.state_space.CopyFrom(encode_space(self.state_space, "state_space"))
        return hello

    def canonical(self) -> "Declaration":
        """The same declaration with roles and Dict keys sorted, whatever the client's order."""
        roles = {name: Role(*map(sort_keys, self.roles[name])) for name in sorted(self.roles)}
        state_space = None if self.state_space is None else sort_keys(self.state_space)
        return Declaration(roles, self.multi_agent, state_space)

    def space_names(self, role: str) -> tuple[str, str]:
        """What errors call a role's observation space and action space."""
        return _space_names(role, self.multi_agent)

    def difference(self, other: "Declaration") -> str:
        """Names the first way in which `other` differs from this one, or returns nothing."""
        if (self.multi_agent, self.roles.keys()) != (other.multi_agent, other.roles.keys()):
            return f"expected {_agents(self)}, got {_agents(other)}"
        for name, role in self.roles.items():
            for compared in zip(self.space_names(name), role, other.roles[name], strict=True):
                if found := difference(*compared):
                    return found
        return difference("state_space", self.state_space, other.state_space)


def declare(
    observation_space: spaces.Space | None = None,
    action_space: spaces.Space | None = None,
    roles: Mapping[str, tuple[spaces.Space, spaces.Space]] | None = None,
    state_space: spaces.Space | None = None,
) -> Declaration:
    """Checks the spaces as a user gives them to `connect`."""
    if roles is None:
        if observation_space is None or action_space is None:
            raise InvalidData("connect() needs observation_space and action_space, or roles.")
        if state_space is not None:
            raise InvalidData("state_space is for several agents. Give connect() their roles.")
        return Declaration.single(observation_space, action_space)
    if observation_space is not None or action_space is not None:
        raise InvalidData("connect() takes observation_space and action_space, or roles; not both.")
    if not isinstance(roles, Mapping) or not roles or not all(map(_is_role, roles.items())):
        raise InvalidData(
            "roles: expected {name: (observation_space, action_space)}, "
            f"got {reprlib.repr(roles)}."
        )
    return Declaration({name: Role(*pair) for name, pair in roles.items()}, True, state_space)


def _is_role(item: tuple[Any, Any]) -> bool:
    name, pair = item
    return isinstance(name, str) and isinstance(pair, tuple | list) and len(pair) == 2


def _agents(declaration: Declaration) -> str:
    return f"the roles {sorted(declaration.roles)}" if declaration.multi_agent else "one agent"


def _space_names(role: str, multi_agent: bool) -> tuple[str, str]:
    prefix = f'roles["{role}"].' if multi_agent else ""
    return f"{prefix}observation_space", f"{prefix}action_space"
