"""What a client remembers of its episodes and their lanes."""

from dataclasses import dataclass, field
from typing import Any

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
    announced: bool = False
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
    announced: bool = False
    waiting: bool = False
    action: Any = None
    # The columns that hold the observation of its latest action, and its row in them.
    latest: tuple[Columns, int] | None = field(default=None, repr=False)
