"""Remote inference with no deadline: the caller's thread sends each Step, and waits."""

import contextlib
import logging
import threading
import time

from bridge_client.errors import BridgeError, InvalidData, ServerStopped, ServerUnavailable
from bridge_client.sessions.base import Session
from bridge_client.steps.builder import ENVELOPE_BYTES, Announced, StepBuilder, plain_step
from bridge_client.steps.records import Record
from bridge_client.steps.rows import PendingRows
from bridge_client.transport.connection import Connection, SessionLost, require_given_rows
from bridge_client.transport.waiting import SLOW_REPLY_S
from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration

logger = logging.getLogger("bridge_client")

# An episode's end waits this long for the next Step, and then goes alone.
_LINGER_S = 0.05
_GOODBYE_S = 5.0


class BlockingSession(Session):
    def __init__(self, connection: Connection, declaration: Declaration, seed: int | None) -> None:
        super().__init__(declaration, seed)
        self._connection = connection
        self._epoch = 1
        self._to_offer: list[Record] = []
        self._unsent: list[PendingRows] = []
        self._unsent_since = 0.0
        self._failure: BridgeError | None = None
        try:
            connection.dial()
        except ServerStopped as stopped:
            # Raised by the first call, it can end the client's `with` block quietly.
            self._failure = stopped
        self._options, self.driven = connection.welcome.options, connection.welcome.driven
        self._thread = threading.Thread(target=self._run_background, name="bridge", daemon=True)
        self._thread.start()

    @property
    def welcome(self) -> messages.Welcome:
        return self._connection.welcome

    def open(self, train: bool, copy: int | None = None) -> Record:
        self._check_usable()
        if self.driven and not (train or self.welcome.evaluates):
            raise InvalidData(
                "train=False (--no-train): this server is an env adapter, whose trainer decides "
                "what to learn from. Evaluate on the trainer's side, or use bridge-server."
            )
        record = super().open(train, copy)
        if not record.granted:
            self._to_offer.append(record)
        return record

    def ask(self, pending: PendingRows, *, partial: bool = False) -> None:
        """Makes one round trip. Actions go to their lanes, and grants to their records."""
        if self._failure is not None or self._closed.is_set():
            self._check_usable()
        try:
            while True:
                try:
                    reply = self._send(pending, partial)
                    break
                except SessionLost:
                    self._forget()
                    if self.driven:
                        return
            if pending.rows and pending.rows[0].actions is not None:
                self._hand_out(pending)
            else:
                self.counts.count(pending)
                for packed in pending.rows:
                    for index, lane in enumerate(packed.lanes):
                        lane.waiting, lane.latest = True, (packed.columns, index)
            self._apply_reply(reply)
        except ServerStopped as stopped:
            self._failure = stopped
            raise
        except BridgeError:
            raise
        except BaseException:
            # Ctrl-C may strike between a Reply and our note of it.
            self._connection.disown()
            raise

    def log(self, pending: PendingRows) -> None:
        self._check_usable()
        require_given_rows(self.welcome, "log_action()")
        self.ask(pending)

    def tell(self, pending: PendingRows) -> None:
        """The server hears of it with the next Step."""
        if pending.rows and pending.size() > self.welcome.max_message_bytes // 2:
            self.check_open()
            # What can never be sent would block every later Step.
            step, _ = StepBuilder([pending]).compose(self._epoch)
            self._connection.check_size(step.ByteSize(), ENVELOPE_BYTES)
        super().tell(pending)
        self._send_soon(pending)

    def report(self, error: BaseException) -> None:
        self._connection.report(error)
        # A driven server holds an empty Step back while anything waits for its answer.
        if not (self._unsent or self.driven):
            self._send_soon(PendingRows())

    def close(self, *, hurry: bool = False) -> None:
        if self._closed.is_set():
            return
        super().close()
        # Whoever holds the lock is waiting for the server, and hanging up ends that wait.
        if self.lock.acquire(timeout=1.0):
            try:
                if self._failure is None and self._connection.prepare_to_leave():
                    self._say_goodbye()
            finally:
                self.lock.release()
        self._connection.close()
        self._thread.join(_GOODBYE_S)

    def _send_soon(self, pending: PendingRows) -> None:
        if not self._unsent:
            self._unsent_since = time.monotonic()
        self._unsent.append(pending)

    def _say_goodbye(self) -> None:
        deadline = threading.Timer(_GOODBYE_S, self._connection.close)
        # No thread can start while Python exits.
        with contextlib.suppress(RuntimeError):
            deadline.start()
        self._to_offer.clear()
        try:
            with contextlib.suppress(BridgeError, SessionLost, RuntimeError):
                self._send(PendingRows(), last=True)
        finally:
            deadline.cancel()

    def _check_usable(self) -> None:
        if self._failure is not None:
            raise self._failure.with_traceback(None)
        self.check_open()

    def _send(
        self, pending: PendingRows, partial: bool = False, last: bool = False
    ) -> messages.Reply:
        alone = not (self._unsent or self._to_offer or last)
        if alone and (step := plain_step(pending, self._epoch)) is not None:
            step.partial = partial
            return self._connection.exchange(step)
        step, announced = StepBuilder([*self._unsent, pending]).compose(self._epoch)
        if self._unsent and step.ByteSize() > self.welcome.max_message_bytes - ENVELOPE_BYTES:
            while self._unsent:
                step, announced = StepBuilder(self._unsent[:1]).compose(self._epoch)
                self._apply_reply(self._exchange(step, announced))
                del self._unsent[0]
            step, announced = StepBuilder([pending]).compose(self._epoch)
        step.partial, step.last = partial, last
        for record in self._to_offer:
            if not record.closed:  # It may have been withdrawn.
                step.offers.add(episode=record.number, seat=record.copy)
        reply = self._exchange(step, announced)
        self._unsent.clear()
        self._to_offer.clear()
        return reply

    def _exchange(self, step: messages.Step, announced: Announced) -> messages.Reply:
        reply = self._connection.exchange(step)
        for each in announced:
            each.known_in = self._epoch
        return reply

    def _apply_reply(self, reply: messages.Reply) -> None:
        for actions in reply.actions[:]:
            numbers = actions.lanes[:]
            values = self.packer.actions[actions.role].read(actions.columns[:], len(numbers))
            for number, value in zip(numbers, values, strict=True):
                lane = self._lanes[number]
                lane.action, lane.waiting, lane.record.acted = value, False, True
        if self.driven:
            self._apply_grants_and_aborts(reply)
        self._options = reply.options or self._options

    def _apply_grants_and_aborts(self, reply: messages.Reply) -> None:
        for grant in reply.grants:
            record = self._records[grant.episode]
            record.granted = True
            record.options = self._episode_options(grant.options)
            if grant.HasField("seed"):
                record.seed = grant.seed.value
        for number in reply.aborted:
            self._abort(self._records[number])

    def _forget(self) -> None:
        """Starts over with a server that knows nothing of this client."""
        self._epoch += 1
        self._options, self.driven = self.welcome.options, self.welcome.driven
        self._unsent.clear()
        self._to_offer.clear()
        for record in list(self._records.values()):
            if self.driven and not record.granted:
                self._to_offer.append(record)
            elif self.driven or any(lane.waiting for lane in record.lanes.values()):
                self._abort(record)
            else:
                record.granted = True

    def _abort(self, record: Record) -> None:
        record.aborted = True
        self._close_record(record)

    def _run_background(self) -> None:
        reported = None
        while not self._closed.wait(_LINGER_S):
            now, sent_at = time.monotonic(), self._connection.sent_at
            if sent_at not in (None, reported) and now - (sent_at or now) > SLOW_REPLY_S:
                reported = sent_at
                logger.warning("Still waiting for the server at %s ...", self._connection.address)
            lingering = self._unsent and now - self._unsent_since > _LINGER_S
            if lingering and self._failure is None and self.lock.acquire(blocking=False):
                try:
                    if self._unsent and not self._closed.is_set():
                        self.ask(PendingRows())
                except ServerUnavailable:
                    pass  # The next call tries again, and reports it.
                except BridgeError as error:
                    self._failure = error
                finally:
                    self.lock.release()
