"""The server's end of a gRPC call on which the two sides take turns."""

import abc
import contextlib
import logging
import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import grpc

from bridge_server.transport.control import fit_header

logger = logging.getLogger(__name__)

# What gRPC hands to a handler that does not block. It sends a message, or for None the status.
Respond = Callable[[bytes | None], None]
# Gets the client's next message, or None if there will be none.
Hear = Callable[[bytes | None], None]
# Tells gRPC's loop that an event has finished no call.
_GO_ON = None, ()


class Status(NamedTuple):
    code: grpc.StatusCode
    details: str


class _Held(threading.local):
    """The writes that this thread's `writing_together` has yet to start."""

    writes: list[tuple["DirectCall", tuple[Any, ...]]] | None = None


_held = _Held()


class Call(abc.ABC):
    """Any thread may use it. Once it has ended, nothing more is sent or heard."""

    def __init__(self, context: grpc.ServicerContext, respond: Respond) -> None:
        self._context, self._respond = context, respond
        self._lock = threading.RLock()
        self._hear: Hear | None = None
        self.ended = False

    @abc.abstractmethod
    def listen(self, hear: Hear) -> None:
        """Awaits the client's first message. It may keep the handler's thread to the end."""

    @abc.abstractmethod
    def say(self, message: bytes) -> None:
        """Answers the latest message, and awaits the next."""

    @abc.abstractmethod
    def say_last(self, message: bytes, status: Status) -> None: ...

    def soon(self, action: Callable[[], None]) -> None:
        """Acts once the messages that have already come, on any call, have been heard."""
        action()

    def end(self, status: Status) -> None:
        """The status follows whatever is being written."""
        with self._lock:
            if not self.ended:
                self.forget()
                self._context.set_code(status.code)
                self._context.set_details(fit_header(status.details))
                self._respond(None)

    def forget(self) -> None:
        """Notes that gRPC has finished with the call."""
        with self._lock:
            self.ended, self._hear = True, None

    def run(self, action: Callable[..., None], *arguments: object) -> None:
        """A fault in the action ends this call alone."""
        try:
            action(*arguments)
        except Exception as error:
            logger.exception("A client's call failed.")
            self.end(Status(grpc.StatusCode.UNKNOWN, f"the server failed: {error!r}"))


class PublicCall(Call):
    """gRPC's own way, with a thread for each call that is woken twice for each message."""

    def __init__(
        self, requests: Iterator[bytes], context: grpc.ServicerContext, respond: Respond
    ) -> None:
        super().__init__(context, respond)
        self._requests = requests
        self._outgoing: queue.SimpleQueue[tuple[bytes, Status | None] | None] = queue.SimpleQueue()

    def listen(self, hear: Hear) -> None:
        with contextlib.suppress(grpc.RpcError):  # The link is gone.
            while True:
                message = next(self._requests, None)
                if self.ended:
                    return
                self.run(hear, message)
                if (answer := self._outgoing.get()) is None:
                    return
                self._respond(answer[0])
                if answer[1] is not None:
                    self.end(answer[1])

    def say(self, message: bytes) -> None:
        self._outgoing.put((message, None))

    def say_last(self, message: bytes, status: Status) -> None:
        self._outgoing.put((message, status))

    def forget(self) -> None:
        super().forget()
        self._outgoing.put(None)


class DirectCall(Call):
    """Hears on the thread of gRPC's own loop, and writes and reads in one operation.

    That halves what a message costs. It is the server's only user of gRPC's private names.
    """

    def __init__(self, context: Any, respond: Respond) -> None:
        from grpc._cython import cygrpc

        super().__init__(context, respond)
        self._start = context._rpc_event.call.start_server_batch
        self._send, self._receive = cygrpc.SendMessageOperation, cygrpc.ReceiveMessageOperation
        # A name that has changed must fail here, while the public way is still open.
        _ = self._send(b"", 0), self._receive(0).message
        _ = cygrpc.BatchOperationEvent.batch_operations

    def listen(self, hear: Hear) -> None:
        with self._lock, contextlib.suppress(grpc.RpcError):  # The link is gone.
            if not self.ended:
                self._hear = hear
                self._context.send_initial_metadata(())
                self._start((self._receive(0),), self._heard)

    def say(self, message: bytes) -> None:
        operations = self._send(message, 0), self._receive(0)
        if _held.writes is None:
            self.write(operations)
        else:
            _held.writes.append((self, operations))

    def write(self, operations: tuple[Any, ...]) -> None:
        with self._lock:
            if not self.ended:
                self._start(operations, self._heard)

    def say_last(self, message: bytes, status: Status) -> None:
        with self._lock:
            if not self.ended:
                self._start((self._send(message, 0),), lambda _: _GO_ON)
                self.end(status)

    def soon(self, action: Callable[[], None]) -> None:
        def on_event(_: object) -> tuple[None, tuple[()]]:
            self.run(action)
            return _GO_ON

        with self._lock:
            if not self.ended:
                self._start((), on_event)  # With nothing to do, it joins the queue of events.
                return
        action()

    def _heard(self, event: Any) -> tuple[None, tuple[()]]:
        if (hear := self._hear) is not None:
            self.run(hear, event.batch_operations[-1].message())
        return _GO_ON


@contextlib.contextmanager
def writing_together() -> Iterator[None]:
    """What this thread says on direct calls goes out when the block ends.

    Each write wakes threads that take turns on the writer's core, which slows the Python between.
    """
    outer, _held.writes = _held.writes, []
    try:
        yield
    finally:
        writes, _held.writes = iter(_held.writes), outer
        try:
            _write(writes)
        finally:
            _write(writes)  # The rest, after a Ctrl-C: their clients would wait for ever.


def _write(writes: Iterator[tuple[DirectCall, tuple[Any, ...]]]) -> None:
    for call, operations in writes:
        call.write(operations)


def take_call(requests: Iterator[bytes], context: grpc.ServicerContext, respond: Respond) -> Call:
    try:
        return DirectCall(context, respond)
    except (AttributeError, ImportError, TypeError):
        return PublicCall(requests, context, respond)
