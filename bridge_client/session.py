"""What a client has told the server, and what it has yet to tell it."""

import contextlib
import itertools
import logging
import threading
import time
from collections.abc import Sequence

from bridge_client.connection import Connection, SessionLost
from bridge_client.errors import BridgeError, InvalidData, ServerStopped, ServerUnavailable
from bridge_client.parcel import Parcel, compose
from bridge_client.records import Agent, Lane, Record
from bridge_client.rows import RowPacker
from bridge_client.tally import Tally
from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.values import decode_json

logger = logging.getLogger("bridge_client")

# An episode's end waits this long for a ride on the next step, and then goes alone.
_LINGER_S = 0.05
_SLOW_REPLY_S = 60.0
_GOODBYE_S = 5.0
# Room for what a Step holds besides its parcels.
_ENVELOPE_BYTES = 64


class Session:
    """Callers hold `lock`, except for `close`."""

    def __init__(self, connection: Connection, declaration: Declaration, seed: int | None) -> None:
        self.lock = threading.RLock()
        self.declaration = declaration
        self.packer = RowPacker(declaration)
        self.tally = Tally(declaration.multi_agent)
        self._connection = connection
        self._seed = seed
        self._episode_numbers = itertools.count()
        self._lane_numbers = itertools.count()
        self._records: dict[int, Record] = {}
        self._lanes: dict[int, Lane] = {}
        self._free_seats: set[int] = set()
        self._to_offer: list[Record] = []
        self._unsent: list[Parcel] = []
        self._unsent_since = 0.0
        self._failure: BridgeError | None = None
        try:
            connection.dial()
        except ServerStopped as stopped:
            # Raised by the first call, it can end the client's `with` block quietly.
            self._failure = stopped
        self._options = connection.welcome.options
        self._closed = threading.Event()
        self._housekeeper = threading.Thread(target=self._keep_house, name="bridge", daemon=True)
        self._housekeeper.start()

    def open(self, train: bool, seat: int | None = None) -> Record:
        """Begins an episode. Under a driven server it must be granted before it is played."""
        self._check_usable()
        welcome = self._connection.welcome
        if welcome.driven and not train:
            raise InvalidData(
                "train=False (--no-train): this server is an env adapter, whose trainer decides "
                "what to learn from. Evaluate on the trainer's side, or use bridge-server."
            )
        if len(self._records) >= welcome.max_open_episodes:
            raise InvalidData(
                f"This would be open episode {len(self._records) + 1:,}, and the limit is "
                f"{welcome.max_open_episodes:,}. End some, or raise the server's "
                "--max-open-episodes."
            )
        if seat is None:
            seat = min(self._free_seats, default=len(self._records))
        self._free_seats.discard(seat)
        number = next(self._episode_numbers)
        seed = self._seed
        if seed is None and welcome.HasField("seed"):
            seed = welcome.seed.value
        record = self._records[number] = Record(
            number,
            train,
            seat,
            seed=None if seed is None else seed + number,
            options=decode_json(self._options, "options"),
            granted=not welcome.driven,
        )
        if not record.granted:
            self._to_offer.append(record)
        if not self.declaration.multi_agent:
            self.join(record, None, 0)
        return record

    def withdraw(self, record: Record) -> None:
        """Forgets an episode whose wait for a grant has failed."""
        self._to_offer = [other for other in self._to_offer if other is not record]
        if not record.closed:
            self._close_record(record)

    def join(self, record: Record, agent: Agent | None, role: int) -> None:
        lane = Lane(next(self._lane_numbers), record, role, agent)
        record.lanes[agent] = self._lanes[lane.number] = lane

    def ask(self, parcel: Parcel, *, partial: bool = False) -> None:
        """Makes one round trip. Actions land in their lanes, and grants in their records."""
        self._check_usable()
        try:
            self._ask(parcel, partial)
        except ServerStopped as stopped:
            self._failure = stopped
            raise
        except BridgeError:
            raise
        except BaseException:
            # Ctrl-C may strike between a Reply and our note of it.
            self._connection.disown()
            raise

    def tell(self, parcel: Parcel) -> None:
        """Closes the parcel's lanes and episodes. The news travels with the next Step."""
        if parcel.rows:
            self.check_open()
            # What can never be sent would block every later Step.
            self._connection.check_size(compose([parcel])[0].ByteSize() + _ENVELOPE_BYTES)
        self.tally.count(parcel)
        for packed in parcel.rows:
            for lane in packed.lanes:
                del lane.record.lanes[lane.agent], self._lanes[lane.number]
        for record in parcel.ends:
            self._close_record(record)
        if not self._unsent:
            self._unsent_since = time.monotonic()
        self._unsent.append(parcel)

    def check_open(self) -> None:
        if self._closed.is_set():
            raise BridgeError("The client is closed.")

    def close(self) -> None:
        """Sends what is left, if a server is there to take it, and hangs up."""
        if self._closed.is_set():
            return
        self._closed.set()
        # Whoever holds the lock is waiting for the server, and hanging up ends that wait.
        if self.lock.acquire(timeout=1.0):
            try:
                if self._failure is None and self._connection.prepare_to_leave():
                    self._say_goodbye()
            finally:
                self.lock.release()
        self._connection.close()
        self._housekeeper.join(_GOODBYE_S)

    def _ask(self, parcel: Parcel, partial: bool) -> None:
        while True:
            try:
                reply = self._send(parcel, partial=partial)
                break
            except SessionLost:
                self._forget()
                if self._connection.welcome.driven:
                    return
        self.tally.count(parcel)
        for packed in parcel.rows:
            for index, lane in enumerate(packed.lanes):
                lane.waiting, lane.latest = True, (packed.columns, index)
        self._settle(reply)

    def _say_goodbye(self) -> None:
        deadline = threading.Timer(_GOODBYE_S, self._connection.close)
        # No thread can start while Python exits.
        with contextlib.suppress(RuntimeError):
            deadline.start()
        self._to_offer.clear()
        try:
            with contextlib.suppress(BridgeError, SessionLost, RuntimeError):
                self._send(Parcel(), last=True)
        finally:
            deadline.cancel()

    def _check_usable(self) -> None:
        if self._failure is not None:
            raise self._failure.with_traceback(None)
        self.check_open()

    def _send(self, parcel: Parcel, *, partial: bool = False, last: bool = False) -> messages.Reply:
        step, news = compose([*self._unsent, parcel])
        room = self._connection.welcome.max_message_bytes - _ENVELOPE_BYTES
        if self._unsent and step.ByteSize() > room:
            while self._unsent:
                self._settle(self._exchange(*compose(self._unsent[:1])))
                del self._unsent[0]
            step, news = compose([parcel])
        step.partial, step.last = partial, last
        for record in self._to_offer:
            step.offers.add(episode=record.number, seat=record.seat)
        reply = self._exchange(step, news)
        self._unsent.clear()
        self._to_offer.clear()
        return reply

    def _exchange(self, step: messages.Step, news: Sequence[Lane | Record]) -> messages.Reply:
        reply = self._connection.exchange(step)
        for announced in news:
            announced.announced = True
        return reply

    def _settle(self, reply: messages.Reply) -> None:
        for actions in reply.actions:
            layout = self.packer.actions[actions.role]
            values = layout.values(layout.unpack(actions.columns, len(actions.lanes)))
            for number, value in zip(actions.lanes, values, strict=True):
                lane = self._lanes[number]
                lane.action, lane.waiting, lane.record.acted = value, False, True
        for grant in reply.grants:
            record = self._records[grant.episode]
            record.granted = True
            record.options = decode_json(grant.options, "options")
            if grant.HasField("seed"):
                record.seed = grant.seed.value
        for number in reply.aborted:
            self._abort(self._records[number])
        self._options = reply.options or self._options

    def _forget(self) -> None:
        """Starts over with a server that knows nothing of this client."""
        welcome = self._connection.welcome
        self._options = welcome.options
        self._unsent.clear()
        self._to_offer.clear()
        for record in list(self._records.values()):
            record.continued |= record.announced
            record.announced = False
            for lane in record.lanes.values():
                lane.announced = False
            if welcome.driven and not record.granted:
                self._to_offer.append(record)
            elif welcome.driven or any(lane.waiting for lane in record.lanes.values()):
                self._abort(record)
            else:
                record.granted = True

    def _abort(self, record: Record) -> None:
        record.aborted = True
        self._close_record(record)

    def _close_record(self, record: Record) -> None:
        record.closed = True
        for lane in record.lanes.values():
            del self._lanes[lane.number]
        record.lanes.clear()
        del self._records[record.number]
        self._free_seats.add(record.seat)

    def _keep_house(self) -> None:
        reported = None
        while not self._closed.wait(_LINGER_S):
            now, sent_at = time.monotonic(), self._connection.sent_at
            if sent_at not in (None, reported) and now - (sent_at or now) > _SLOW_REPLY_S:
                reported = sent_at
                logger.warning("Still waiting for the server at %s ...", self._connection.address)
            lingering = self._unsent and now - self._unsent_since > _LINGER_S
            if lingering and self._failure is None and self.lock.acquire(blocking=False):
                try:
                    if self._unsent and not self._closed.is_set():
                        self._ask(Parcel(), partial=False)
                except ServerUnavailable:
                    pass  # The next call tries again, and reports it.
                except BridgeError as error:
                    self._failure = error
                finally:
                    self.lock.release()
