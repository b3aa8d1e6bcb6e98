"""Plays one episode after another on each of several copies, with one message for them all."""

import math
from collections.abc import Iterable, Sequence

from bridge_client.episode import Episode
from bridge_client.errors import InvalidData
from bridge_client.sessions.base import Session
from bridge_client.steps.records import Record
from bridge_client.steps.rows import PendingRows, Row
from bridge_client.wire import messages

# The last row of an episode with one agent, and the episode's statistics.
Ending = tuple[Row, dict[str, float] | None]


class Batch:
    """Made by `Client.batch`. Inside its `with` block it has the client to itself."""

    def __init__(
        self, session: Session, count: int, episodes: int | None, train: bool, lockstep: bool
    ) -> None:
        self.packer = session.packer
        #: Each copy's latest episode. A copy drops out when no episode is left for it.
        self.records: dict[int, Record] = {}
        #: The copies with no episode under way. The session adds each whose episode closes.
        self.idle = session.idle_copies = set(range(count))
        self._session, self._train, self._partial = session, train, not lockstep
        self._episodes_left = math.inf if episodes is None else episodes

    def __enter__(self) -> "Batch":
        # No answer may arrive between looking at the copies and waiting for the server.
        self._session.lock.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self._session.lock.release()

    @property
    def driven(self) -> bool:
        """Whether the server is an env adapter, which resets and steps each copy by itself."""
        return self._session.driven and not self._session.welcome.evaluates

    def episode(self, record: Record) -> Episode:
        """For the calls that need no answer: `join`, `leave` and `end`."""
        return Episode(self._session, record)

    def start(self) -> list[Record]:
        """Opens an episode for each idle copy, and returns those that the server lets begin."""
        starting = []
        for copy in sorted(self.idle):
            record = self.records.get(copy)
            if record is None or record.closed:
                # An episode that the trainer has aborted is played again, and counts once.
                if not (record and record.aborted):
                    self._episodes_left -= 1
                    if self._episodes_left < 0:
                        self.records.pop(copy, None)
                        self.idle.remove(copy)
                        continue
                record = self.records[copy] = self._session.open(self._train, copy)
            if record.granted:
                self.idle.discard(copy)
                starting.append(record)
            else:
                self.idle.add(copy)
        return starting

    def ask(self, pending: PendingRows) -> Iterable[Record]:
        """Sends the rows, and returns the episodes under way whose lanes all have their actions.

        An env adapter steps its copies one by one. Unless they are in lockstep, this returns at
        its first answer, and a later call returns the other episodes.
        """
        session = self._session
        # With nothing to ask, an episode that has just ended is first followed by the next.
        if pending.rows or not any(record.closed for record in self.records.values()):
            session.ask(pending, partial=self._partial)
        if not (self.idle or session.driven):
            return self.records.values()
        answered = []
        for record in self.records.values():
            for lane in record.lanes.values():
                if lane.waiting:
                    break
            else:
                if record.copy not in self.idle:
                    answered.append(record)
        return answered

    def end(self, endings: Sequence[Ending]) -> None:
        """Ends episodes with one agent each. Those before a wrong one still count."""
        rows, ends = [], {}
        for row, stats in endings:
            rows.append(row)
            ends[row.lane.record] = messages.End(episode=row.lane.record.number, stats=stats)
        try:
            self._session.tell(self.packer.pack_endings(rows, ends))
        except InvalidData:
            if len(endings) == 1:
                raise
            for ending in endings:  # They are too large together, or one is to blame.
                self.end([ending])
