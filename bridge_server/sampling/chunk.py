"""Consecutive steps of one lane, as columns: the form in which steps reach the learner."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(slots=True, eq=False)
class Chunk:
    """A column is an array with a row for each step, or a nest of them."""

    policy: str
    # Chunks that continue each other share it.
    id: str
    # How many steps with that id came before.
    start: int
    # A row more than the other columns have, and so do the infos.
    observations: Any
    actions: Any
    rewards: np.ndarray
    # What else the model gave, and the masks, by RLlib's names.
    outputs: dict[str, Any] = field(default_factory=dict)
    infos: list[dict[str, Any]] = field(default_factory=list)
    terminated: bool = False
    truncated: bool = False
    # Whether the present weights did not choose all of it.
    off_policy: bool = False
    agent: Any = None
    # The steps just before it, on which RLlib's connectors may look back.
    lookback: "Chunk | None" = None
    # RLlib's episode, if code of the user's own has had one and may have added to it.
    episode: Any = None

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def done(self) -> bool:
        return self.terminated or self.truncated
