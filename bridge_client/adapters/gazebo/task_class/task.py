"""The class to derive from where the task language is not enough."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium import spaces

from bridge_client.adapters.gazebo.task_class.world import World
from bridge_client.errors import InvalidData
from bridge_client.loading import load_callable
from bridge_client.tasks.spec import Spec


class Task:
    """Each method does what the task's entries say. Override the ones that differ.

    Name the class in the task: <python>module:Class</python>. Each copy of the world gets an
    instance. With <agent> elements, observations, actions and rewards are dicts by agent.
    """

    #: Without it, the space follows from the first observation.
    observation_space: spaces.Space[Any] | None = None
    #: Without it, the space follows from the <act> elements.
    action_space: spaces.Space[Any] | None = None
    #: Names for what its own `observe` returns, and for its own `action_space`, as `connect` takes.
    observation_signals: Any = None
    action_signals: Any = None
    #: The sensors that this class reads, besides those that the task names.
    sensors: Sequence[str] = ()
    #: The joints that `act` commands only now and then, and that a plugin must leave to it.
    joints: Sequence[str] = ()

    @classmethod
    def overrides(cls, method: str) -> bool:
        return getattr(cls, method) is not getattr(Task, method)

    def reset(self, world: World) -> None:
        """Chooses the episode's start, with `world.random`, `place` and `place_joint`."""
        world.entries.reset()

    def observe(self, world: World) -> Any:
        return world.entries.observe()

    def act(self, world: World, action: Any) -> None:
        world.entries.act(action)

    def success(self, world: World) -> bool:
        """True ends the episode."""
        return world.entries.succeeded

    def failure(self, world: World) -> bool:
        """True ends the episode, and outranks a success in the same step."""
        return world.entries.failed

    def reward(self, world: World) -> Any:
        """What the step just taken has earned."""
        return world.entries.reward()

    def stats(self, world: World) -> Mapping[str, float]:
        """Numbers about the episode that just ended, reported beside `success` and `failure`."""
        return {}


def named_in(spec: Spec) -> type[Task] | None:
    """The class that a task names. Refuses a task in which an agent cannot see, or cannot act."""
    found: Any = Task
    if (node := spec.setting("python")) is not None:
        sys.path.insert(0, str(spec.folder))
        try:
            found = load_callable(node.word(None))
        except InvalidData as error:
            raise node.error(f"{error} It may also lie beside the task.") from None
        if not (isinstance(found, type) and issubclass(found, Task)):
            raise node.error(
                f"expected a subclass of bridge_client.adapters.gazebo.Task, got {found!r}."
            )
    acts = found.overrides("act") and found.action_space is not None
    for name, agent in (spec.named("agent") or {"": spec.node}).items():
        if not spec.entries("observe", name) and not found.overrides("observe"):
            raise agent.error("needs an <observe>, or a Python Task with observe().")
        if not spec.entries("act", name) and not acts:
            raise agent.error("needs an <act>, or a Python Task with action_space and act().")
    return None if node is None else found
