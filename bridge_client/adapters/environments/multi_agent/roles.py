"""Gives each agent its role: those of one kind, with equal spaces, share one."""

import fnmatch
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bridge_client.errors import InvalidData, listed
from bridge_client.wire.declaration import Role
from bridge_client.wire.spaces import difference

# What tells one agent from its like: the 0 of "car_0", the 1_2 of "light_1_2", or a square, "B3".
_INDEX = re.compile(r"(?:(?:^|[-_ ])[A-Za-z]|[-_ ])?\d+(?:[-_ ]\d+)*$")
_NAMES_SHOWN = 6


class AgentRoles:
    """`chosen` has a role's name and a pattern for its agents. The first that matches decides."""

    def __init__(self, agents: Mapping[Any, Role], chosen: Sequence[tuple[str, str]] = ()) -> None:
        self.roles: dict[str, Role] = {}
        self._chosen = chosen
        self._role_of: dict[Any, str] = {}
        self._names: dict[str, list[str]] = {}  # The roles of each kind.
        for name, pattern in chosen:
            if not any(fnmatch.fnmatchcase(str(agent), pattern) for agent in agents):
                known = listed(list(map(str, agents)), _NAMES_SHOWN)
                raise InvalidData(f'--role {name}: "{pattern}" matches none of {known}.')
        by_kind: dict[str, list[list[Any]]] = {}
        for agent, own in agents.items():
            groups = by_kind.setdefault(self._kind(agent), [])
            if (group := next((g for g in groups if _agree(agents[g[0]], own)), None)) is None:
                groups.append(group := [])
            group.append(agent)
        for kind, groups in sorted(by_kind.items()):
            for group in groups:
                name = self._name(kind, group, agents, alone=len(groups) == 1)
                self.roles[name] = agents[group[0]]
                self._role_of |= dict.fromkeys(group, name)
                self._names.setdefault(kind, []).append(name)

    def role(self, agent: Any, spaces: Role) -> str:
        """An agent that was not listed joins those of its kind."""
        if agent in self._role_of:
            return self._role_of[agent]
        for name in self._names.get(self._kind(agent), ()):
            if _agree(self.roles[name], spaces):
                return name
        raise InvalidData(
            f"agent {agent!r} has none of the roles {sorted(self.roles)}. "
            "List it in the environment's possible_agents."
        )

    def is_listed(self, agent: Any) -> bool:
        return agent in self._role_of

    def describe(self) -> str:
        members: dict[str, list[str]] = {name: [] for name in self.roles}
        for agent, name in self._role_of.items():
            members[name].append(str(agent))
        each = [f"{name} ({listed(own, _NAMES_SHOWN)})" for name, own in members.items()]
        return f"The agents of each role share a policy by default: {listed(each, _NAMES_SHOWN)}."

    def _kind(self, agent: Any) -> str:
        """Empty if its name is only an index."""
        text = str(agent)
        for name, pattern in self._chosen:
            if fnmatch.fnmatchcase(text, pattern):
                return name
        return "" if isinstance(agent, tuple) else _INDEX.sub("", text)

    def _name(self, kind: str, group: list[Any], agents: Iterable[Any], *, alone: bool) -> str:
        """What sets the group apart, if that is all but a number: p1 and p2 have the role p."""
        stem = _stem(group[0])
        namesakes = {agent for agent in agents if stem in (_stem(agent), str(agent))}
        if stem and namesakes == set(group) and kind not in dict(self._chosen):
            kind, alone = stem, True
        kind = kind or "agent"
        name = kind if alone and kind not in self.roles else str(group[0])
        if name != kind and len(group) > 1:
            name = f"like_{name}"
        while name in self.roles:
            name += "_"
        return name


def _stem(agent: Any) -> str:
    return re.sub(r"[-_ ]?\d+$", "", str(agent))


def _agree(one: Role, other: Role) -> bool:
    try:
        return not any(difference("", *pair) for pair in zip(one, other, strict=True))
    except InvalidData:
        return False  # The hello refuses the space, and says whose it is.
