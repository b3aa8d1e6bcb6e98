"""What is said on one client's call: a Hello and its Welcome, then Steps and their Replies."""

import threading
import time
from collections.abc import Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from bridge_client.errors import BridgeError, InvalidData
from bridge_client.wire import messages
from bridge_server.hub.admission import Full, Unready, Unsuited
from bridge_server.hub.client import Answer, ConnectedClient
from bridge_server.hub.hub import Hub
from bridge_server.transport.calls import Call, Status

FINISHED = Status(grpc.StatusCode.OK, "")
RECONNECT = Status(grpc.StatusCode.UNAVAILABLE, "the server is stopping or starting over")
_REDIRECTED = Status(grpc.StatusCode.UNAVAILABLE, "the Welcome named another address")
_CODES = {
    InvalidData: grpc.StatusCode.INVALID_ARGUMENT,
    Unsuited: grpc.StatusCode.FAILED_PRECONDITION,
    Full: grpc.StatusCode.RESOURCE_EXHAUSTED,
}


class ClientStream:
    """To the hub it is the client's stream.

    It calls `on_step` when a Step waits there, and `on_refusal` with a name and a reason.
    """

    def __init__(
        self,
        hub: Hub,
        call: Call,
        on_step: Callable[[Call], None],
        on_refusal: Callable[[str, str], None],
    ) -> None:
        self.call = call
        self.began_at = time.monotonic()
        self.spoke = False
        # A Hello that waits until the hub has a consumer.
        self.hello: messages.Hello | None = None
        self.client: ConnectedClient | None = None
        self._hub, self._on_step, self._on_refusal = hub, on_step, on_refusal
        self._name = "a client"
        self._last = self._ended_by_server = False
        # Otherwise a call that ends during its greeting would leave its client in the hub.
        self._greeting = threading.RLock()

    def hear(self, data: bytes | None) -> None:
        if data is None:
            return self.call.end(RECONNECT)
        try:
            message = _parse(data, "hello" if self.client is None else "step")
        except InvalidData as error:
            return self._refuse(error)
        if self.client is None:
            self.spoke, self.hello, self._name = True, message, message.name or self._name
            self.greet()
        else:
            self._last = message.last
            if self._hub.receive(self.client, self, message, self._deliver):
                self._on_step(self.call)

    def greet(self) -> None:
        """Answers the Hello, if there is one and the hub has a consumer."""
        with self._greeting:
            if self.hello is None or not self._hub.attached or self.call.ended:
                return
            hello, self.hello = self.hello, None
            try:
                self.client, welcome = self._hub.greet(hello, self)
            except (InvalidData, Unsuited, Full) as error:
                return self._refuse(error)
            except Unready as error:
                return self.end(Status(grpc.StatusCode.UNAVAILABLE, str(error)))
            self._hub.departures.note_return(hello.client_id)
        answer = messages.ServerMessage(welcome=welcome).SerializeToString()
        if self.client is None:
            self.call.say_last(answer, _REDIRECTED)
        else:
            self.call.say(answer)

    def end(self, status: Status) -> None:
        """The server's own decision, which is no fault of the client."""
        self._ended_by_server = True
        self.call.end(status)

    def hang_up(self) -> None:
        self.call.forget()
        with self._greeting:
            if self.client is not None:
                if not self._ended_by_server:
                    self._note_departure(self.client)
                self._hub.suspend(self.client, self)
                self._hub.pump()

    def _note_departure(self, client: ConnectedClient) -> None:
        departures, error = self._hub.departures, client.last_error
        if client.stream is self and not self._last:
            reason = "It gave no goodbye, so it died or its link broke."
            reason += f" Its last error: {error}" if error else ""
            departures.add(client.id, client.name, "lost", reason)
        elif self._last and error:
            departures.add(client.id, client.name, "failed", f"It left after an error: {error}")

    def _deliver(self, reply: Answer) -> None:
        if reply is None:
            self.end(RECONNECT)
        elif isinstance(reply, BridgeError):
            self._refuse(reply)
        elif self._last and not reply.refusal:
            self.call.say_last(messages.ServerMessage(reply=reply).SerializeToString(), FINISHED)
        else:
            self.call.say(messages.ServerMessage(reply=reply).SerializeToString())

    def _refuse(self, error: BridgeError) -> None:
        self._on_refusal(self._name, str(error))
        code = next(_CODES[kind] for kind in _CODES if isinstance(error, kind))
        self.end(Status(code, str(error)))


def _parse(data: bytes, kind: str) -> Any:
    try:
        message = messages.ClientMessage.FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:  # The second, if protobuf is pure Python.
        raise InvalidData(f"Expected a ClientMessage: {error}.") from None
    if (found := message.WhichOneof("kind")) != kind:
        raise InvalidData(f"Expected a {kind}, got {f'a {found}' if found else 'nothing'}.")
    return getattr(message, kind)
