"""What stands between the hub's rows and a model: one policy's conversions, and its actor."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from bridge_client.wire.layout import Columns
from bridge_server.policy.actions import ActionMap
from bridge_server.policy.observations import ObservationMap
from bridge_server.sampling.chunk import Chunk


@dataclass
class Given:
    """Actions that a client chose, as the model would have given them."""

    actions: Columns
    # Under whatever chose them; actions.NEVER where that was no policy.
    log_probabilities: np.ndarray


@dataclass
class Rows:
    """The next observation of some lanes of one policy, as its model takes it."""

    policy: str
    lanes: list[Any]
    # True for training episodes, which explore.
    train: bool
    # ACT, given or not, TERMINATED or TRUNCATED.
    kinds: list[int]
    rewards: list[float]
    observations: Columns
    # One flag for each logit; None if the action space takes no masks.
    mask: np.ndarray | None
    infos: list[dict[str, Any]]
    given: Given | None = None
    # False if no client sent a mask.
    masked: bool = True
    # The actor's own notes for `act`, from `observe` and from `decide`.
    prepared: Any = None
    decided: Any = None

    def restricts(self) -> bool:
        """Whether any choice is illegal."""
        mask = self.mask
        return self.masked and mask is not None and int(np.count_nonzero(mask)) < mask.size


class Actor(Protocol):
    """Runs one policy's model, and keeps each lane's steps until they are cut off as a chunk."""

    # Whether given rows may hold a lane many times, in order.
    takes_runs: bool
    # Whether its choices depend on nothing but the rows, so that it can `decide`.
    decides_early: bool

    def decide(self, rows: Rows) -> Columns:
        """Returns the actions that `act` will, before the rows have been observed."""

    def anticipate(self, rows: Rows) -> None:
        """Does what it can for the `decide` of rows like these, which are likely to come next."""

    def observe(self, rows: Rows) -> None:
        """Takes rows that all ask for an action, or that all end their lanes."""

    def act(self, rows: Rows, env_steps: int) -> Columns:
        """Returns the model's actions for rows that it has observed, or those given."""

    def amend(self, lane: Hashable, actions: Columns) -> None:
        """Replaces a lane's latest action by one that no policy chose: the columns' only row."""

    def cut(self, lane: Hashable, truncate: bool) -> Chunk:
        """Returns a lane's complete steps since the last cut, of which there is at least one."""

    def memory(self, lane: Hashable) -> dict[str, np.ndarray]:
        """The recurrent state from which a lane's next action starts."""

    def forget(self, lane: Hashable) -> None: ...


@dataclass
class Policy:
    observations: ObservationMap
    actions: ActionMap
    actor: Actor
    # In self-play, an opponent from the pool: it explores, and its steps train nothing.
    is_past: bool = False

    def forget(self, lane: Hashable) -> None:
        self.observations.forget(lane)
        self.actor.forget(lane)
