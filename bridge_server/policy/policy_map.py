"""Which policy acts for which agent."""

import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from gymnasium import Space

from bridge_client.errors import listed
from bridge_client.inference.graph import guess_role
from bridge_client.wire.declaration import Declaration, Role
from bridge_client.wire.spaces import difference
from bridge_server.errors import ConfigError, SettingError, suggest
from bridge_server.plain_text import one_line

SOLE_POLICY = "default_policy"
# RLlib keeps policies and batch columns in one mapping, so these cannot name a policy.
_TAKEN = {"obs", "new_obs", "actions", "rewards", "terminateds", "truncateds", "infos", "weights"}
_MOST_REMEMBERED = 4096
_WILDCARD = re.compile(r"[*?]|\[.+?\]")
_NAMES_SHOWN = 6


def policy_name(text: str) -> str:
    """The nearest name that RLlib can use for a module."""
    name = re.sub(r"[^\w-]", "_", text)
    return f"{name}_policy" if name in _TAKEN or name.startswith("__") else name


class PolicyMap:
    """By default each role has a policy of its name.

    `chosen` maps "role", "agent" or "role/agent" to another policy. Each may be a pattern, and
    the most exact key decides. `choose`, the mapping function of a user's own config, overrules
    both; `declared` then holds its policies, with their spaces where it gives them.
    """

    def __init__(
        self,
        declaration: Declaration,
        chosen: Mapping[str, str],
        choose: Callable[[Any], str] | None = None,
        declared: Mapping[str, Role | None] | None = None,
    ) -> None:
        self.declaration = declaration
        self.roles: dict[str, Role] = {}
        # The simulator's state, if the policies' critics take it.
        self.critic_state_space: Space | None = None
        # The agents that have been seen, so that a saved policy knows them without their roles.
        self.agents: dict[str, str] = {}
        self.choose = choose
        self._chosen = sorted(set(map(policy_name, chosen.values())))
        self.by_role = {role: policy_name(role) for role in declaration.roles}
        self.by_agent: dict[tuple[str, str], str] = {}
        # For each role: patterns for its agents with their policies, the least exact first.
        self.by_pattern: dict[str, dict[str, str]] = {}
        if not declaration.multi_agent:
            if chosen or choose:
                raise ConfigError("The config maps agents to policies, and the simulator has one.")
            self.by_role = dict.fromkeys(declaration.roles, SOLE_POLICY)
        if choose is not None:
            self.roles = {name: own or self._guess(name) for name, own in (declared or {}).items()}
            return
        for key in sorted(chosen, key=exactness):
            self._assign(key, policy_name(chosen[key]))
        by_agent = [(role, policy) for (role, _), policy in self.by_agent.items()]
        for role, policy in [*self.by_role.items(), *by_agent]:
            self.roles.setdefault(policy, declaration.roles[role])
            self._check_fits(role, policy)

    def policy_for(self, role: str, agent: object, *, remember: bool = True) -> str:
        if remember and agent is not None and len(self.agents) < _MOST_REMEMBERED:
            self.agents[str(agent)] = role
        if self.choose is None:
            return self._assigned(role, str(agent))
        policy = self.choose(agent)
        if policy not in self.roles:
            raise ConfigError(
                f"policy_mapping_fn gave {policy!r} for agent {agent!r}, and the policies are "
                f"{list(self.roles)}.{suggest(policy, self.roles)}"
            )
        self._check_fits(role, policy)
        return policy

    def role_of(self, agent: object) -> str | None:
        """The role of an agent that is known only by its id, if that can be told."""
        return guess_role(agent, self.declaration.roles, self.agents)

    def describe(self) -> list[str]:
        """Sentences that say which of the agents so far share a policy."""
        if self.choose is not None or not self.agents:
            return []
        members: dict[str, list[str]] = {}
        for agent, role in self.agents.items():
            members.setdefault(self._assigned(role, agent), []).append(one_line(agent, 40))
        each = [f"{name} ({listed(own, _NAMES_SHOWN)})" for name, own in members.items()]
        sentences = [f"The policies and their agents: {listed(each, _NAMES_SHOWN)}."]
        if idle := [name for name in self._chosen if name not in members]:
            sentences.append(f"No agent so far matches what policy_of gives {', '.join(idle)}.")
        return sentences

    def _assigned(self, role: str, agent: str) -> str:
        if policy := self.by_agent.get((role, agent)):
            return policy
        for pattern, policy in reversed(self.by_pattern.get(role, {}).items()):
            if fnmatchcase(agent, pattern):
                return policy
        return self.by_role[role]

    def _assign(self, key: str, policy: str) -> None:
        roles = self.declaration.roles
        role, slash, agent = key.partition("/")
        matched = [own for own in roles if own == role or fnmatchcase(own, role)]
        if key in roles:
            self.by_role[key] = policy
        elif slash and matched:
            self._assign_agent(matched, agent, policy)
        # With one role, a pattern is for agents, though it may match the role by chance.
        elif matched and (len(roles) > 1 or key == "*"):
            self.by_role |= dict.fromkeys(matched, policy)
        elif not slash and _WILDCARD.search(key) and (owners := self._roles_of_pattern(key)):
            self._assign_agent(owners, key, policy)
        # With one role, anything could be an agent; a name that is nearly the role's is a slip.
        elif not slash and (found := self.role_of(key)) and not _is_slip(key, found):
            self.by_agent[found, key] = policy
        else:
            raise SettingError(
                f"policy_of.{key}",
                f'expected one of the roles {list(roles)}, or "role/agent".{suggest(role, roles)}',
            )

    def _assign_agent(self, roles: list[str], agent: str, policy: str) -> None:
        for role in roles:
            if _WILDCARD.search(agent):
                self.by_pattern.setdefault(role, {})[agent] = policy
            self.by_agent[role, agent] = policy  # An id may hold brackets.

    def _roles_of_pattern(self, pattern: str) -> list[str]:
        """The roles whose agents it may mean: the one that it begins with, or all if alike."""
        roles = self.declaration.roles
        if role := self.role_of(_WILDCARD.split(pattern)[0].rstrip("_-")):
            return [role]
        first = next(iter(roles.values()))
        return list(roles) if all(own == first for own in roles.values()) else []

    def _guess(self, policy: str) -> Role:
        roles = self.declaration.roles
        first = next(iter(roles.values()))
        if all(role == first for role in roles.values()):
            return first
        if role := self.role_of(policy.removesuffix("_policy")):
            return roles[role]
        raise ConfigError(
            f'The policy "{policy}" could belong to any of the roles {list(roles)}. Name it after '
            f"its role, or give its PolicySpec the spaces.{suggest(policy, roles)}"
        )

    def _check_fits(self, role: str, policy: str) -> None:
        names = self.declaration.space_names(role)
        for compared in zip(names, self.roles[policy], self.declaration.roles[role], strict=True):
            if found := difference(*compared):
                raise ConfigError(f'The policy "{policy}" cannot serve different spaces. {found}.')


def exactness(key: str) -> tuple[bool, int, str]:
    """The key comes last, so that the order in which the settings were given never matters."""
    return not _WILDCARD.search(key), len(_WILDCARD.sub("", key.rpartition("/")[2])), key


def _is_slip(key: str, role: str) -> bool:
    return bool(suggest(key, [role])) and not re.search(r"\d|[_-].$", key) and role not in key
