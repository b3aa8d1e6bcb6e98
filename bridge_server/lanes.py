"""What the hub knows of episodes and their lanes, and hands to whoever acts on them."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from bridge_client.wire.layout import Columns
from bridge_client.wire.masks import Masks

if TYPE_CHECKING:
    from bridge_server.peer import Peer


@dataclass(eq=False)
class Episode:
    peer: "Peer" = field(repr=False)
    number: int
    train: bool
    # False if only a part of it was seen, so that its return says nothing.
    whole: bool
    lanes: dict[int, "Lane"] = field(default_factory=dict, repr=False)
    total_reward: float = 0.0
    steps: int = 0
    stats: dict[str, float] = field(default_factory=dict)
    acted: bool = False


@dataclass(eq=False)
class Lane:
    """One agent's life in an episode."""

    episode: Episode
    number: int
    role: str
    agent: str | int | None
    total_reward: float = 0.0
    # Rewards that came between its turns.
    carried_reward: float = 0.0
    seen: bool = False
    waiting: bool = False


@dataclass
class Block:
    """Checked rows of one role. Columns follow the run's leaves, not the client's order."""

    role: str
    lanes: list[Lane]
    kinds: list[int]  # messages.ACT, TERMINATED or TRUNCATED
    rewards: list[float]  # Summed since each lane's previous row.
    observations: Columns
    masks: Masks | None
    infos: list[dict[str, Any]] | None


@dataclass(frozen=True)
class Offer:
    """A simulator's readiness to start an episode, for an env adapter to grant."""

    peer: "Peer"
    episode: int
    seat: int


@dataclass
class Arrival:
    """What happened at one client, in the order of the fields."""

    peer: "Peer"
    started: list[Episode] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    # One value for each leaf of the state space.
    states: dict[Episode, list[np.ndarray]] = field(default_factory=dict)
    # Episodes whose latest action these rows report on: one step of the simulator each.
    stepped: list[Episode] = field(default_factory=list)
    # Lanes that are gone without a last row.
    dropped: list[Lane] = field(default_factory=list)
    ended: list[Episode] = field(default_factory=list)
    offers: list[Offer] = field(default_factory=list)
    # Episodes whose link is cut. They may go on, or be dropped later.
    suspended: list[Episode] = field(default_factory=list)
