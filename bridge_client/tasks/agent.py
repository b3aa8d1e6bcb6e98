"""One agent's part of a task, and what the agents declare to the server."""

from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium import spaces

from bridge_client.tasks.signals import shared
from bridge_client.tasks.spec import Spec
from bridge_client.tasks.terms.actions import Actions
from bridge_client.tasks.terms.observations import VECTOR, Observations, is_for_critic
from bridge_client.tasks.terms.quantities import Quantities
from bridge_client.tasks.terms.rewards import Rewards
from bridge_client.wire.spaces import difference


class Agent:
    """A task with no agents has one, whose name is ""."""

    def __init__(self, name: str, quantities: Quantities, *, deploy: bool) -> None:
        spec = quantities.episodes.spec
        self.actions = Actions(spec.entries("act", name), quantities)
        seen = [n for n in spec.entries("observe", name) if not (deploy and is_for_critic(n))]
        self.observations = Observations(seen, quantities, self.actions.quantity)
        paid = [] if deploy else spec.entries("reward", name)
        self.rewards = Rewards(paid, quantities, self.actions)
        self.observation_space = self.observations.space()
        self.action_space = self.actions.space()


def declaration(spec: Spec, agents: Mapping[str, Agent]) -> dict[str, Any]:
    """Their spaces and signals, as `connect` takes them."""
    if not spec.roles:
        agent = agents[""]
        return {
            "observation_space": agent.observation_space,
            "action_space": agent.action_space,
            "observation_signals": _observed([agent]),
            "action_signals": _commanded([agent]),
        }
    roles: dict[str, list[Agent]] = {}
    for name, role in spec.roles.items():
        roles.setdefault(role, []).append(agent := agents[name])
        first = roles[role][0]
        found = difference("observation", first.observation_space, agent.observation_space)
        if found := found or difference("action", first.action_space, agent.action_space):
            node = spec.named("agent")[name]
            raise node.error(f'agents of the role "{role}" must be alike. {found}.')
    return {
        "roles": {r: (own[0].observation_space, own[0].action_space) for r, own in roles.items()},
        "observation_signals": {role: _observed(own) for role, own in roles.items()},
        "action_signals": {role: _commanded(own) for role, own in roles.items()},
    }


def _observed(alike: Sequence[Agent]) -> Any:
    signals = shared([agent.observations.signals for agent in alike])
    if isinstance(alike[0].observation_space, spaces.Dict):
        return {VECTOR: signals} if signals else None
    return signals


def _commanded(alike: Sequence[Agent]) -> Any:
    kinds = alike[0].actions.signals
    signals = {kind: shared([agent.actions.signals[kind] for agent in alike]) for kind in kinds}
    return signals if len(signals) > 1 else next(iter(signals.values()))
