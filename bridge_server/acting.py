"""What stands between the hub's rows and a model: one policy's conversions, and its actor."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from bridge_client.wire.layout import Columns
from bridge_server.actions import ActionMap
from bridge_server.observations import ObservationMap


@dataclass
class Rows:
    """The next observation of some lanes of one policy, as its model takes it."""

    policy: str
    lanes: list[Any]
    # True for training episodes, which explore.
    train: bool
    kinds: list[int]
    rewards: list[float]
    observations: Columns
    # One flag for each logit; None if the action space takes no masks.
    mask: np.ndarray | None
    infos: list[dict[str, Any]]
    # The actor's own notes, from `observe` to `act`.
    prepared: Any = None

    def restricts(self) -> bool:
        """Whether any choice is illegal."""
        return self.mask is not None and not self.mask.all()

    def select(self, indices: list[int]) -> "Rows":
        return Rows(
            self.policy,
            [self.lanes[index] for index in indices],
            self.train,
            [self.kinds[index] for index in indices],
            [self.rewards[index] for index in indices],
            [column[indices] for column in self.observations],
            None if self.mask is None else self.mask[indices],
            [self.infos[index] for index in indices],
        )


class Actor(Protocol):
    """Runs one policy's model, and keeps each lane's steps until they are cut off as a chunk."""

    def observe(self, rows: Rows) -> None:
        """Takes rows that all ask for an action, or that all end their lanes."""

    def act(self, rows: Rows, env_steps: int) -> Columns:
        """Returns the model's actions for rows that it has observed."""

    def cut(self, lane: Hashable, truncate: bool) -> Any:
        """Returns a lane's complete steps since the last cut, of which there is at least one."""

    def memory(self, lane: Hashable) -> dict[str, np.ndarray]:
        """The recurrent state from which a lane's next action starts."""

    def forget(self, lane: Hashable) -> None: ...


@dataclass
class Policy:
    observations: ObservationMap
    actions: ActionMap
    actor: Actor

    def forget(self, lane: Hashable) -> None:
        self.observations.forget(lane)
        self.actor.forget(lane)
