"""One gRPC call on which the two sides take turns."""

import queue
import threading
from typing import Any, NamedTuple

import grpc

from bridge_client.transport.channel import Endpoint
from bridge_client.wire import PACKAGE

_METHOD = f"/{PACKAGE}.Bridge/Connect"


class CallStatus(NamedTuple):
    code: grpc.StatusCode
    details: str


_CANCELLED = CallStatus(grpc.StatusCode.CANCELLED, "")


class PublicStream:
    """gRPC's own way, which passes each message through two threads of its own."""

    def __init__(self, channel: grpc.Channel, endpoint: Endpoint) -> None:
        self._channel = channel
        self._outgoing: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        connect = channel.stream_stream(_METHOD)
        self._call = connect(iter(self._outgoing.get, None), metadata=endpoint.metadata)

    def ask(self, message: bytes) -> bytes | CallStatus:
        self._outgoing.put(message)
        try:
            return next(self._call)
        except StopIteration:
            return CallStatus(grpc.StatusCode.OK, "")
        except grpc.RpcError:
            return CallStatus(self._call.code(), self._call.details())
        except ValueError:  # Another thread closed the channel.
            return _CANCELLED

    def close(self) -> None:
        self._call.cancel()
        self._outgoing.put(None)
        self._channel.close()


class DirectStream:
    """Drives the call from the caller's thread, as gRPC does for its blocking unary calls.

    It is the only user of gRPC's private names.
    """

    def __init__(self, channel: Any, endpoint: Endpoint) -> None:
        from grpc._cython import cygrpc

        self._channel = channel
        self._send, self._receive = cygrpc.SendMessageOperation, cygrpc.ReceiveMessageOperation
        self._status = cygrpc.ReceiveStatusOnClientOperation(0)
        # A name that has changed must fail here, while the public way is still open.
        self._send(b"", 0)
        _ = self._receive(0).message, self._status.code, self._status.details
        _ = cygrpc.SegregatedCall.operate, cygrpc.SegregatedCall.next_event
        greeting = (
            cygrpc.SendInitialMetadataOperation(endpoint.metadata, 0),
            cygrpc.ReceiveInitialMetadataOperation(0),
        )
        self._call = channel._channel.segregated_call(
            cygrpc.PropagationConstants.GRPC_PROPAGATE_DEFAULTS,
            _METHOD.encode(),
            None,  # host
            None,  # deadline
            endpoint.metadata,
            None,  # call credentials
            [(greeting, "greeting"), ((self._status,), "status")],
        )
        # With the last of these gRPC frees the call, and a further wait would read freed memory.
        self._due = {"greeting", "status"}
        self._in_use = threading.Lock()
        self._closed = False

    def ask(self, message: bytes) -> bytes | CallStatus:
        try:
            with self._in_use:
                if self._closed:
                    return _CANCELLED
                receive = self._receive(0)
                if self._call.operate((self._send(message, 0), receive), "turn"):
                    self._due.add("turn")
                    self._wait_for("turn")
                    if (answer := receive.message()) is not None:
                        return answer
                self._wait_for("status")
        finally:
            if self._closed:
                self._free()
        codes = (code for code in grpc.StatusCode if code.value[0] == self._status.code())
        return CallStatus(next(codes, grpc.StatusCode.UNKNOWN), self._status.details() or "")

    def close(self) -> None:
        self._closed = True
        self._call.cancel(grpc.StatusCode.CANCELLED.value[0], "closed")
        self._free()

    def _wait_for(self, tag: str) -> None:
        try:
            while tag in self._due:
                self._due.discard(self._call.next_event().tag)
        except BaseException:  # On Ctrl-C gRPC frees the call.
            self._due.clear()
            raise

    def _free(self) -> None:
        # Whoever is inside `ask`, be it the code that a signal interrupted, does it on leaving.
        if self._in_use.acquire(blocking=False):
            try:
                for tag in list(self._due):
                    self._wait_for(tag)
            finally:
                self._in_use.release()
                self._channel.close()


Stream = DirectStream | PublicStream


def open_stream(endpoint: Endpoint) -> Stream:
    """Only `close` may be called while another thread is inside `ask`."""
    channel = endpoint.open_channel()
    try:
        return DirectStream(channel, endpoint)
    except (AttributeError, ImportError, TypeError):
        return PublicStream(channel, endpoint)
