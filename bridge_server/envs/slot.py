"""One environment's place at the hub: the episode that it asked for, and what has come of it."""

import numbers
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from bridge_client.errors import InvalidData
from bridge_client.wire import messages
from bridge_client.wire.values import encode_json
from bridge_server.hub.arrival import Block
from bridge_server.hub.client import ConnectedClient, Episode, Lane


class Copy(NamedTuple):
    """One of the environments that a client plays side by side."""

    client: ConnectedClient
    number: int


class Reset(NamedTuple):
    seed: int | None = None
    options: Mapping[str, Any] | None = None

    @classmethod
    def checked(cls, seed: Any, options: Any) -> "Reset":
        if seed is not None and not (isinstance(seed, numbers.Integral) and 0 <= int(seed) < 2**64):
            raise InvalidData(f"seed: expected a whole number from 0 to 2**64 - 1, got {seed!r}.")
        encode_json(options, "options")
        return cls(None if seed is None else int(seed), options)


class Row(NamedTuple):
    block: Block
    place: int

    @property
    def lane(self) -> Lane:
        return self.block.lanes[self.place]

    @property
    def asks(self) -> bool:
        return self.block.kinds[self.place] == messages.ACT

    @property
    def terminated(self) -> bool:
        return self.block.kinds[self.place] == messages.TERMINATED

    @property
    def reward(self) -> float:
        return self.block.rewards[self.place]

    @property
    def leaves(self) -> list[np.ndarray]:
        """Read-only views of the observation."""
        return [column[self.place] for column in self.block.observations]


class Slot:
    """Everything here changes under the hub's lock."""

    def __init__(self) -> None:
        self.copy: Copy | None = None
        # Set from the call for an episode until its first rows have been taken.
        self.reset: Reset | None = None
        # The client's number for the episode, from the grant until its end.
        self.number: int | None = None
        self.episode: Episode | None = None
        self.rows: list[Row] = []
        self.state: list[np.ndarray] | None = None
        self.ended = False
        self.thread = threading.get_ident()

    @property
    def ready(self) -> bool:
        return self.ended or any(row.asks for row in self.rows)

    @property
    def needs_grant(self) -> bool:
        return self.reset is not None and self.number is None

    def clear(self) -> None:
        self.reset = self.number = self.episode = self.state = None
        self.rows, self.ended = [], False

    def take(self) -> list[Row]:
        rows, self.rows, self.reset = self.rows, [], None
        return rows
