"""What a client remembers of its episodes and their lanes."""

import numbers
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bridge_client.errors import EpisodeAborted, InvalidData, suggest
from bridge_client.wire.layout import Columns

Agent = str | int


@dataclass(eq=False)
class Record:
    """The state of one episode."""

    number: int
    multi_agent: bool
    train: bool
    copy: int
    seed: int | None
    options: dict[str, Any]
    granted: bool
    # The epoch in which the server heard of it; 0 for none. See `StepBuilder.compose`.
    known_in: int = 0
    continued: bool = False
    acted: bool = False
    aborted: bool = False
    closed: bool = False
    total_reward: float = 0.0
    # A one-agent episode keeps its lane under None.
    lanes: dict[Any, "Lane"] = field(default_factory=dict)

    def check_open(self) -> None:
        if self.aborted:
            raise EpisodeAborted("The trainer has reset this episode. Start another.")
        if self.closed:
            raise InvalidData("This episode has ended. Start another with client.start_episode().")

    def lane(self, agent: Any) -> "Lane":
        lanes = self.lanes
        if agent not in lanes:
            raise InvalidData(
                f"agent {agent!r} is not in this episode, which has {reprlib.repr(list(lanes))}. "
                f"Call episode.join(agent, role) first.{suggest(agent, lanes)}"
            )
        return lanes[agent]

    def by_agent(self, value: Any, name: str) -> Mapping[Any, Any]:
        """Checks that the argument `name` is a mapping by agents of this episode."""
        if value is None or (name == "reward" and isinstance(value, numbers.Real) and not value):
            return {}
        if not isinstance(value, Mapping):
            example = next(iter(self.lanes), "agent")
            raise InvalidData(
                f"{name}: with several agents, expected a mapping such as "
                f"{{{example!r}: {name}}}, got {reprlib.repr(value)}."
            )
        for agent in value:
            self.lane(agent)
        return value


@dataclass(eq=False)
class Lane:
    """One agent's stay in an episode."""

    number: int
    record: Record = field(repr=False)
    role: int
    agent: Agent | None
    known_in: int = 0
    waiting: bool = False
    action: Any = None
    # The columns that hold the observation of its latest action, and its row in them.
    latest: tuple[Columns, int] | None = field(default=None, repr=False)
    # With a deadline: the action that it last applied, a value for each leaf.
    applied: list[np.ndarray] | None = field(default=None, repr=False)
    # With a policy in this process: its recurrent state.
    state: np.ndarray | None = field(default=None, repr=False)
    # What it has earned between its turns, where that must travel with its next row.
    carried_reward: float = 0.0

    def name_bytes(self) -> int:
        """The most that its agent's name adds to a Step."""
        return 4 * len(self.agent) if isinstance(self.agent, str) else 0
