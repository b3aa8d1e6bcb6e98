"""The class to derive from where the SDF's task language is not enough."""

from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium import spaces

from bridge_client.adapters.gazebo.simulation.world import World
from bridge_client.adapters.gazebo.tasks.rules import Rules, at


class Task:
    """Each method does what the world's <bridge:task> says. Override the ones that differ.

    Name the class in the world: <python>module:Class</python>. Each copy of the world gets an
    instance. With <agent> elements, observations, actions and rewards are dicts by agent.
    """

    #: Without it, the space follows from the first observation.
    observation_space: spaces.Space[Any] | None = None
    #: Without it, the space follows from the <act> elements.
    action_space: spaces.Space[Any] | None = None
    #: Names for what its own `observe` returns, and for its own `action_space`, as `connect` takes.
    observation_signals: Any = None
    action_signals: Any = None
    #: The sensors that this class reads, besides those that the SDF names.
    sensors: Sequence[str] = ()
    #: The joints that `act` commands only now and then, and that a plugin must leave to it.
    joints: Sequence[str] = ()

    def __getstate__(self) -> dict[str, Any]:
        # In a new process, it is bound to that process's rules.
        return {name: value for name, value in vars(self).items() if name != "_rules"}

    def bind_rules(self, rules: Rules) -> None:
        """The adapter calls this first, so that a subclass needs no `super().__init__`."""
        self._rules = rules

    def reset(self, world: World) -> None:
        """Chooses the episode's start, with `world.random`, `place` and `place_joint`."""
        for term in self._rules.resets:
            at(term.node, term, world)

    def observe(self, world: World) -> Any:
        return self._rules.observe(world)

    def act(self, world: World, action: Any) -> None:
        for name, agent in self._rules.agents.items():
            agent.act(world, action[name] if self._rules.has_agents else action)

    def success(self, world: World) -> bool:
        """True ends the episode."""
        return self._rules.succeeded

    def failure(self, world: World) -> bool:
        """True ends the episode, and outranks a success in the same step."""
        return bool(self._rules.failures_met)

    def reward(self, world: World) -> Any:
        """What the step just taken has earned."""
        if world.failed:
            met, horizon = self._rules.failures_met, self._rules.horizon
            return self._rules.each_agent(lambda a: a.earned + a.failure_reward(met, horizon))
        bonus = sum(term.reward for term in self._rules.successes) if world.succeeded else 0.0
        return self._rules.each_agent(lambda agent: agent.earned + bonus)

    def stats(self, world: World) -> Mapping[str, float]:
        """Numbers about the episode that just ended, reported beside `success` and `failure`."""
        return {}
