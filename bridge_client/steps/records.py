"""What a client remembers of its episodes and their lanes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bridge_client.wire.layout import Columns

Agent = str | int


@dataclass(eq=False)
class Record:
    """The state of one episode."""

    number: int
    train: bool
    seat: int
    seed: int | None
    options: dict[str, Any]
    granted: bool
    # The epoch in which the server heard of it; 0 for none. See `Load.compose`.
    known_in: int = 0
    continued: bool = False
    acted: bool = False
    aborted: bool = False
    closed: bool = False
    total_reward: float = 0.0
    # A one-agent episode keeps its lane under None.
    lanes: dict[Any, "Lane"] = field(default_factory=dict)


@dataclass(eq=False)
class Lane:
    """One agent's life in an episode."""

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
