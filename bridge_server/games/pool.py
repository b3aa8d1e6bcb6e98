"""The past selves that a learner plays against."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from bridge_server.checkpoints import Checkpoint

_PART = "pool"


class PastSelf(NamedTuple):
    # Never used again, even if a restore takes the steps back.
    number: int
    env_steps: int
    elo: float
    # What its policies act with.
    saved: Checkpoint


class Pool:
    """Its members reach back over the whole run, and lie closer together the younger they are."""

    def __init__(self, size: int) -> None:
        self.members: list[PastSelf] = []
        self._size = size
        self._numbers = itertools.count()

    def add(self, env_steps: int, elo: float, saved: Checkpoint) -> None:
        members = [*self.members, PastSelf(next(self._numbers), env_steps, elo, saved)]
        while len(members) > self._size:
            del members[_most_redundant([member.env_steps for member in members])]
        self.members = members

    def save(self, checkpoint: Checkpoint) -> None:
        checkpoint.content[_PART] = [
            {"env_steps": member.env_steps, "elo": member.elo, **member.saved.content}
            for member in self.members
        ]
        checkpoint.tensors[_PART] = {
            f"{place}/{part}/{name}": value
            for place, member in enumerate(self.members)
            for part, tensors in member.saved.tensors.items()
            for name, value in tensors.items()
        }

    def load(self, checkpoint: Checkpoint) -> None:
        self.members = []
        for content in map(dict, checkpoint.content.get(_PART, ())):
            about = content.pop("env_steps"), content.pop("elo")
            self.members.append(PastSelf(next(self._numbers), *about, Checkpoint(content, {})))
        for path, value in checkpoint.tensors.get(_PART, {}).items():
            place, part, name = path.split("/", 2)
            self.members[int(place)].saved.tensors.setdefault(part, {})[name] = value


def _most_redundant(steps: Sequence[int]) -> int:
    """The member that leaves the least gap for its age. The first goes only if no other can."""

    def gap(place: int) -> float:
        return (steps[place + 1] - steps[place - 1]) / (steps[-1] - steps[place] + 1) ** 0.5

    return min(range(1, len(steps) - 1), key=gap, default=0)
