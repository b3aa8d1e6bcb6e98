"""The training steps that arrive during an evaluation, of which one batch is kept."""

import heapq
import random
from collections.abc import Iterator

from bridge_server.sampling.chunk import Chunk


class Reservoir:
    """A random sample of chunks.

    An evaluation leaves every copy at the start of an episode. If the first chunks were kept,
    training might never see the end of a long one.
    """

    def __init__(self, room: float, cuts_lanes: bool, seed: int) -> None:
        # With this, the room is in the simulators' steps. Otherwise it is in the agents'.
        self.cuts_lanes = cuts_lanes
        self.env_steps = 0
        self.agent_steps = 0
        self._room = room
        self._random = random.Random(seed)
        self._heap: list[tuple[float, Chunk]] = []
        self._held = self._removed = 0

    @property
    def chunks(self) -> list[Chunk]:
        return [chunk for _, chunk in self._heap]

    @property
    def kept_env_steps(self) -> int:
        return max(self.env_steps - round(self._removed / self._agents()), 0)

    def add(self, chunk: Chunk) -> None:
        heapq.heappush(self._heap, (self._random.random(), chunk))
        self._held += len(chunk)

    def thin(self, batches: int) -> Iterator[tuple[str, int]]:
        """Removes chunks until it holds that much, and yields each one's policy and steps."""
        most = batches * self._room * (self._agents() if self.cuts_lanes else 1)
        while self._heap and self._held > most:
            _, chunk = heapq.heappop(self._heap)
            self._held -= len(chunk)
            self._removed += len(chunk)
            yield chunk.policy, len(chunk)

    def _agents(self) -> float:
        return max(self.agent_steps, 1) / max(self.env_steps, 1)
