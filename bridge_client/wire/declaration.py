"""What a simulator declares in its hello: its roles' spaces and signals, and its period."""

import base64
import math
import numbers
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from gymnasium import spaces

from bridge_client.errors import InvalidData, suggest
from bridge_client.wire import messages
from bridge_client.wire.layout import Layout
from bridge_client.wire.limits import Limits
from bridge_client.wire.signals import (
    Signals,
    decode_signals,
    encode_signals,
    parse_signals,
    signal_difference,
)
from bridge_client.wire.spaces import SpaceDecoder, difference, encode_space, sort_keys

SOLE_ROLE = "default"
# A Role's two spaces, in its order.
SIDES = ("observation", "action")
# A period may have been a float32, or a sum of solver steps.
_PERIOD_TOLERANCE = 1e-6
_NAME_THE_ROLES = (
    ". If the agents are the same, give them the expected roles: bridge-client gym and "
    "pettingzoo take --role NAME=PATTERN for each"
)


class Role(NamedTuple):
    observation_space: spaces.Space
    action_space: spaces.Space


@dataclass(frozen=True)
class Declaration:
    roles: dict[str, Role]
    multi_agent: bool = False
    state_space: spaces.Space | None = None
    # By role and side, for the spaces that have any.
    signals: dict[tuple[str, str], Signals] = field(default_factory=dict)
    period_s: float | None = None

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
        decoder = SpaceDecoder(limits)
        roles, signals = {}, {}
        for name, role in zip(names, hello.roles, strict=True):
            sent = role.observation_space, role.action_space
            labels = _space_names(name, hello.multi_agent)
            roles[name] = Role(*map(decoder.decode, sent, labels))
            for side, space, message, where in zip(SIDES, roles[name], sent, labels, strict=True):
                if found := decode_signals(space, message, f"the signals of {where}"):
                    signals[name, side] = found
        state_space = None
        if hello.HasField("state_space"):
            state_space = decoder.decode(hello.state_space, "state_space")
        period_s = _checked_period(hello.period_s or None)
        return cls(roles, hello.multi_agent, state_space, signals, period_s)

    @classmethod
    def from_base64(cls, text: str) -> "Declaration":
        """Reads a Hello that a server wrote, having held its spaces to that run's limits."""
        limits = Limits(message_bytes=2**31, space_depth=32, space_leaves=2**20)
        return cls.from_hello(messages.Hello.FromString(base64.b64decode(text)), limits)

    def to_hello(self) -> messages.Hello:
        hello = messages.Hello(multi_agent=self.multi_agent, period_s=self.period_s or 0)
        for name, role in self.roles.items():
            observations, actions = self.space_names(name)
            sent = hello.roles.add(
                name=name,
                observation_space=encode_space(role.observation_space, observations),
                action_space=encode_space(role.action_space, actions),
            )
            for side, message in zip(
                SIDES, (sent.observation_space, sent.action_space), strict=True
            ):
                encode_signals(self.signals.get((name, side), {}), message)
        if self.state_space is not None:
            hello.state_space.CopyFrom(encode_space(self.state_space, "state_space"))
        return hello

    def canonical(self) -> "Declaration":
        """The same declaration with roles and Dict keys sorted, whatever the client's order."""
        roles = {name: Role(*map(sort_keys, self.roles[name])) for name in sorted(self.roles)}
        state_space = None if self.state_space is None else sort_keys(self.state_space)
        return replace(self, roles=roles, state_space=state_space)

    def with_signals(
        self, observation_signals: Any = None, action_signals: Any = None, period_s: Any = None
    ) -> "Declaration":
        """Checks and adds these, as a user gives them to `connect`."""
        signals = {}
        for index, given in enumerate((observation_signals, action_signals)):
            side = SIDES[index]
            for role, where, own in self._by_role(given, f"{side}_signals"):
                if found := parse_signals(self.roles[role][index], own, where):
                    signals[role, side] = found
        return replace(self, signals=signals, period_s=_checked_period(period_s))

    def completed_by(self, other: "Declaration") -> "Declaration":
        """Takes from a declaration that does not differ the signals and period that this lacks."""
        signals = {
            key: other.signals.get(key, {}) | self.signals.get(key, {})
            for key in self.signals | other.signals
        }
        return replace(self, signals=signals, period_s=self.period_s or other.period_s)

    def layouts(self, role: str) -> tuple[Layout, Layout]:
        """Of a role's observations and actions. Their leaves know their signals."""
        observations, actions = (
            Layout(space, side, self.signals.get((role, side)))
            for side, space in zip(SIDES, self.roles[role], strict=True)
        )
        return observations, actions

    def space_names(self, role: str) -> tuple[str, str]:
        """What errors call a role's observation space and action space."""
        return _space_names(role, self.multi_agent)

    def difference(self, other: "Declaration") -> str:
        """Says how `other` differs from this one, or returns nothing.

        Signals come first: where they have changed, that is why the spaces have.
        """
        return self.signal_difference(other) or self._space_difference(other)

    def signal_difference(self, other: "Declaration") -> str:
        """The same for signals and the period, which count only where both sides have them."""
        found = []
        for (role, side), ours in self.signals.items():
            name = f'roles["{role}"].{side}' if self.multi_agent else side
            found.append(signal_difference(name, ours, other.signals.get((role, side), {})))
        one, another = self.period_s, other.period_s
        if one and another and not math.isclose(one, another, rel_tol=_PERIOD_TOLERANCE):
            found.append(f"period: expected {_period(one)}, got {_period(another)}")
        return ". ".join(filter(None, found))

    def require_playable(self, simulator: "Declaration") -> None:
        """Refuses a simulator that a policy with this declaration was not trained for."""
        if found := self.signal_difference(simulator):
            raise InvalidData(f"The policy was trained on other signals. {found}.")
        # Acting needs no global state.
        if found := self.difference(replace(simulator, state_space=self.state_space)):
            raise InvalidData(f"The policy was trained on other spaces. {found}.")

    def _by_role(self, given: Any, name: str) -> list[tuple[str, str, Any]]:
        if given is None:
            return []
        if not self.multi_agent:
            return [(SOLE_ROLE, name, given)]
        if not isinstance(given, Mapping):
            raise InvalidData(
                f"{name}: with several agents, expected {{role: signals}}, "
                f"got {reprlib.repr(given)}."
            )
        for role in given:
            if role not in self.roles:
                raise InvalidData(f'{name}: there is no role "{role}".{suggest(role, self.roles)}')
        return [(role, f'{name}["{role}"]', own) for role, own in given.items()]

    def _space_difference(self, other: "Declaration") -> str:
        if (self.multi_agent, self.roles.keys()) != (other.multi_agent, other.roles.keys()):
            cure = _NAME_THE_ROLES if self.multi_agent and other.multi_agent else ""
            return f"expected {_agents(self)}, got {_agents(other)}{cure}"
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
    observation_signals: Any = None,
    action_signals: Any = None,
    period_s: float | None = None,
) -> Declaration:
    """Checks a declaration as a user gives it to `connect`."""
    declaration = _declare_spaces(observation_space, action_space, roles, state_space)
    return declaration.with_signals(observation_signals, action_signals, period_s)


def _declare_spaces(
    observation_space: spaces.Space | None,
    action_space: spaces.Space | None,
    roles: Mapping[str, tuple[spaces.Space, spaces.Space]] | None,
    state_space: spaces.Space | None,
) -> Declaration:
    if roles is None:
        if observation_space is None or action_space is None:
            raise InvalidData("connect() needs observation_space and action_space, or roles.")
        return Declaration({SOLE_ROLE: Role(observation_space, action_space)}, False, state_space)
    if observation_space is not None or action_space is not None:
        raise InvalidData("connect() takes observation_space and action_space, or roles; not both.")
    if not isinstance(roles, Mapping) or not roles or not all(map(_is_role, roles.items())):
        raise InvalidData(
            "roles: expected {name: (observation_space, action_space)}, "
            f"got {reprlib.repr(roles)}."
        )
    return Declaration({name: Role(*pair) for name, pair in roles.items()}, True, state_space)


def _checked_period(seconds: Any) -> float | None:
    if seconds is None:
        return None
    if not (isinstance(seconds, numbers.Real) and 0 < float(seconds) < math.inf):
        raise InvalidData(f"period_s: expected seconds above 0, got {reprlib.repr(seconds)}.")
    return float(seconds)


def _period(seconds: float) -> str:
    return f"{seconds:.7g} s ({1 / seconds:.7g} Hz)"


def _is_role(item: tuple[Any, Any]) -> bool:
    name, pair = item
    return isinstance(name, str) and isinstance(pair, tuple | list) and len(pair) == 2


def _agents(declaration: Declaration) -> str:
    return f"the roles {sorted(declaration.roles)}" if declaration.multi_agent else "one agent"


def _space_names(role: str, multi_agent: bool) -> tuple[str, str]:
    prefix = f'roles["{role}"].' if multi_agent else ""
    return f"{prefix}observation_space", f"{prefix}action_space"
