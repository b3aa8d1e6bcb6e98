"""A thread that sends a client's steps to the server, while the simulator goes on."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bridge_client.errors import BridgeError, InvalidData, ServerStopped, ServerUnavailable
from bridge_client.inference.graph import Graph
from bridge_client.steps.builder import ENVELOPE_BYTES, StepBuilder
from bridge_client.steps.rows import PendingRows
from bridge_client.transport.connection import Connection, SessionLost
from bridge_client.transport.waiting import SLOW_REPLY_S
from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.limits import MOST_LATER_ROWS

logger = logging.getLogger("bridge_client")

# No step waits in the backlog much longer than this.
_LINGER_S = 0.05
# After a silence this long, the local policy may be far behind.
_STALE_S = 1.0
# The backlog is full at this size, if not before. With a deadline it may grow to twice as much.
_FULL_BYTES = 16 * 2**20
# What a builder takes in memory for each call, beyond its values.
_CALL_BYTES = 1024


class LocalPolicy(NamedTuple):
    """The server's policy, as this client has it."""

    graph: Graph
    version: int
    epoch: int


@dataclass
class _Upload:
    builders: list[StepBuilder]
    reply: messages.Reply | None = None


class Uploader:
    """One Step is under way at a time, and what comes meanwhile forms the backlog.

    It is *in session* from a server's first Reply until that server has lost this client. At
    other times rows are dropped, and their episodes go on as continued ones. `until` is a time of
    `time.monotonic`, or None to wait for as long as it takes.
    """

    def __init__(
        self, connection: Connection, declaration: Declaration, *, local: bool, real_time: bool
    ) -> None:
        self.policy: LocalPolicy | None = None
        self.options = ""
        self.evaluate = False
        self._connection = connection
        self._declaration = declaration
        self._local, self._real_time = local, real_time
        self._mutex = threading.RLock()
        self._changed = threading.Condition(self._mutex)
        self._epoch = 0
        self._in_session = self._full = self._stale = self._closing = False
        self._upload: _Upload | None = None
        self._backlog: list[StepBuilder] = []
        # The backlog's size, and the bytes and rows that its last builder can still take.
        self._rows = self._bytes = self._room = self._row_room = 0
        self._upload_rows = 256
        self._idle_since = 0.0
        # ServerUnavailable is raised once, and anything else at every later call.
        self._failure: BaseException | None = None
        self._thread = threading.Thread(target=self._run, name="bridge", daemon=True)
        try:
            connection.dial()
        except ServerStopped as stopped:
            # Raised by the first call, it can end the client's `with` block quietly.
            self._failure = stopped
        else:
            self.options = connection.welcome.options
            self._thread.start()

    def check(self) -> None:
        if (failure := self._failure) is not None:
            if isinstance(failure, ServerUnavailable):
                self._failure = None
            raise failure.with_traceback(None)
        if self._closing:
            raise BridgeError("The client is closed.")

    def wait_for_session(self, until: float | None) -> None:
        """A failure ends the wait too, and is left for the next call."""
        with self._mutex:
            self._wait(lambda: self._in_session or self._failure is not None, until)

    def wait_for_room(self) -> None:
        """Holds back a simulator that can wait, so that its policy is never far behind."""
        if self._stale:
            self.refresh(None)
        # After a failure it is not in session.
        if not self._in_session or self._full or self._closing:
            with self._mutex:
                self.check()
                self._wait(lambda: self._in_session and not self._full, None)

    def refresh(self, until: float | None) -> None:
        """Sends the backlog, and waits for the Reply."""
        with self._mutex:
            if self._wait(self._is_idle, until):
                upload = self._dispatch()
                self._wait(lambda: self._upload is not upload, until)

    def post(self, pending: PendingRows, size: int, epoch: int | None = None) -> None:
        """Adds to the backlog. `epoch` is that of the policy which the rows came from."""
        with self._mutex:
            if self._real_time and self._bytes > 2 * _FULL_BYTES:
                logger.warning(
                    "The server at %s is not keeping up, so %d steps are dropped.",
                    self._connection.address,
                    self._rows,
                )
                self._lose_session()
            if not self._in_session or epoch not in (None, self._epoch):
                _drop([StepBuilder([pending])])
                return
            self._builder_with_room(pending, size).add(pending)
            self._bytes += size + _CALL_BYTES
            for packed in pending.rows:
                self._rows += len(packed.lanes)
            self._full = self._rows >= self._upload_rows or self._bytes >= _FULL_BYTES
            if self._full and self._upload is None:
                self._dispatch()

    def ask(
        self,
        pending: PendingRows,
        size: int,
        until: float,
        fall_back: Callable[[PendingRows], None],
    ) -> messages.Reply | None:
        """Returns the Reply to ACT rows. If it is late, `fall_back` makes them FALLBACK rows."""
        with self._mutex:
            while self._wait(self._is_idle, until):
                self._builder_with_room(pending, size).add(pending)
                upload = self._dispatch()
                try:
                    answered = self._wait(lambda: self._upload is not upload, until)  # noqa: B023
                except BaseException:
                    self._lose_session()  # Nobody knows what the simulator does next.
                    raise
                if not answered:
                    fall_back(pending)
                    self._builder_with_room(pending, size).correct(pending)
                    return None
                if upload.reply is not None:
                    return upload.reply
            fall_back(pending)
            self.post(pending, size)
            return None

    def break_off(self, pending: PendingRows) -> None:
        """These rows get no action, so what the simulator sees next follows from none of ours."""
        with self._mutex:
            self._lose_session()
            _drop([StepBuilder([pending])])

    def close(self, patience_s: float) -> None:
        self._connection.prepare_to_leave()
        with self._mutex:
            self._closing = True
            self._changed.notify_all()
            waiting, rows = self._in_session, self._rows
        if self._thread.is_alive():
            try:
                self._thread.join(patience_s if waiting else 0)
                if rows and self._thread.is_alive():
                    logger.warning("The server is busy, so the last %d steps are not sent.", rows)
            finally:
                self._connection.close()
            self._thread.join(1.0)
        self._connection.close()

    def _is_idle(self) -> bool:
        return self._in_session and self._upload is None

    def _wait(self, condition: Callable[[], bool], until: float | None) -> bool:
        while not condition():
            self.check()
            if until is None:
                if not self._changed.wait(SLOW_REPLY_S) and self._connection.sent_at is not None:
                    address = self._connection.address
                    logger.warning("Still waiting for the server at %s ...", address)
            elif (left := until - time.monotonic()) > 0:
                self._changed.wait(min(left, SLOW_REPLY_S))
            else:
                return False
        return True

    def _builder_with_room(self, pending: PendingRows, size: int) -> StepBuilder:
        rows = sum(len(packed.lanes) for packed in pending.rows)
        if pending.states:
            rows = max(rows, sum(len(records) for records, _ in pending.states))
        if size > self._room or rows > self._row_room or not self._backlog:
            self._row_room = MOST_LATER_ROWS
            self._backlog.append(StepBuilder(ticks=True))
            self._room = self._connection.welcome.max_message_bytes - ENVELOPE_BYTES
        self._room -= size
        self._row_room -= rows
        return self._backlog[-1]

    def _dispatch(self) -> _Upload:
        self._upload = _Upload(self._backlog or [StepBuilder()])
        self._empty_backlog()
        return self._upload

    def _lose_session(self) -> None:
        _drop([*(self._upload.builders if self._upload else ()), *self._backlog])
        self._in_session, self._upload = False, None
        self._empty_backlog()

    def _empty_backlog(self) -> None:
        self._backlog, self._rows, self._bytes = [], 0, 0
        self._full = self._stale = False
        self._changed.notify_all()

    # The rest runs on the uploader's thread.

    def _run(self) -> None:
        while not self._closing:
            failure = None
            try:
                self._run_epoch()
            except SessionLost:
                pass
            except Exception as error:
                failure = error
            if self._closing and isinstance(failure, InvalidData):  # No call is left to raise it.
                logger.warning("The server refused the last steps: %s", failure)
            with self._mutex:
                self._failure = None if self._closing else failure or self._failure
                self._lose_session()
            if isinstance(failure, ServerUnavailable):
                time.sleep(_LINGER_S)
            elif failure is not None:
                self._connection.close()
                return

    def _run_epoch(self) -> None:
        self._epoch += 1
        self.options = self._connection.welcome.options
        self._send(StepBuilder(), last=False)
        if self._local and not self._policy_version():
            raise InvalidData(
                f"The server at {self._connection.address} gave no policy. "
                'Use inference_mode="remote".'
            )
        with self._mutex:
            self._in_session, self._failure, self._idle_since = True, None, time.monotonic()
            self._changed.notify_all()
        last = False
        while not last:
            upload, last = self._next_upload()
            for builder in upload.builders:
                reply = self._send(builder, last=last and builder is upload.builders[-1])
            with self._mutex:
                upload.reply, self._upload, self._idle_since = reply, None, time.monotonic()
                self._changed.notify_all()
        self._connection.disown()

    def _next_upload(self) -> tuple[_Upload, bool]:
        """Also returns whether it is the epoch's last."""
        with self._mutex:
            while self._upload is None:
                if self._closing or not self._in_session:
                    return self._dispatch(), True
                idle_s = time.monotonic() - self._idle_since
                if self._full or (self._backlog and idle_s > _LINGER_S):
                    return self._dispatch(), False
                self._stale = self._local and idle_s > _STALE_S
                self._changed.wait(_LINGER_S)
            return self._upload, False

    def _send(self, builder: StepBuilder, *, last: bool) -> messages.Reply:
        step, announced = builder.compose(self._epoch)
        step.last, step.policy_version = last, self._policy_version()
        reply = self._connection.exchange(step)
        for each in announced:
            each.known_in = self._epoch
        self.options, self.evaluate = reply.options or self.options, reply.evaluate
        if reply.HasField("policy") and not last:
            graph = Graph(reply.policy.onnx, self._declaration)
            self.policy = LocalPolicy(graph, reply.policy.version, self._epoch)
            self._upload_rows = max(1, reply.policy.upload_rows)
        return reply

    def _policy_version(self) -> int:
        return self.policy.version if self.policy and self.policy.epoch == self._epoch else 0


def _drop(builders: Sequence[StepBuilder]) -> None:
    for builder in builders:
        for record in builder.records():
            record.continued = True
