"""The loop that plays every adapter's episodes."""

import abc
from collections.abc import Iterable, Sequence

from gymnasium import spaces

from bridge_client.adapters.play import Play
from bridge_client.batch import Batch
from bridge_client.client import Client
from bridge_client.errors import InvalidData
from bridge_client.steps.records import Record
from bridge_client.steps.rows import PendingRows
from bridge_client.wire.spaces import difference


class Copies(abc.ABC):
    """A simulator's copies, numbered from 0. A record's `copy` says which of them plays it.

    Each pass calls `reset`, `observe` and `act`, in that order. Any of them may end episodes.
    """

    count: int
    #: True if they share one clock, so that none can step while another waits for its action.
    lockstep = False

    def require_seeds(self) -> None:  # noqa: B027
        """Lowers `count`, if only fewer copies can give every episode its own seed."""

    @abc.abstractmethod
    def reset(self, batch: Batch, records: Sequence[Record]) -> None:
        """Begins these episodes. A copy's previous one may have been aborted."""

    @abc.abstractmethod
    def observe(self, batch: Batch) -> PendingRows:
        """Returns the rows of the copies that have acted or been reset, and now need actions."""

    @abc.abstractmethod
    def act(self, batch: Batch, records: Iterable[Record]) -> None:
        """Applies the actions that these episodes' lanes have got."""


def drive(client: Client, copies: Copies, play: Play) -> None:
    """Plays until `play.episodes` have ended, or for ever."""
    if play.check or client.driven:
        copies.require_seeds()
    with client.batch(copies.count, play.episodes, play.train, copies.lockstep) as batch:
        while True:
            while batch.idle and (starting := batch.start()):
                copies.reset(batch, starting)
            if not batch.records:
                return
            copies.act(batch, batch.ask(copies.observe(batch)))


def check_unchanged(name: str, declared: spaces.Space, current: spaces.Space) -> None:
    """Refuses an environment whose space is no longer the one that the policy was built for."""
    if current is not declared and (found := difference(name, declared, current)):
        raise InvalidData(
            f"The environment changed its spaces. {found}. Declare one space that covers "
            "every episode."
        )
