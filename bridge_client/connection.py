"""One client's stream to the server: a Step goes out, its Reply comes back, a cut link heals."""

import logging
import math
import queue
import re
import threading
import time
import uuid

import grpc

from bridge_client.channel import Endpoint
from bridge_client.errors import BridgeError, InvalidData, ServerStopped, ServerUnavailable
from bridge_client.wire import PACKAGE, VERSION, messages

logger = logging.getLogger("bridge_client")

_RETRY_S = 0.1
_QUIET_WAIT_S = 1.0
_REMINDER_S = 30.0
# However short the timeout, a server that takes the call gets this long to answer the hello.
_GREETING_S = 2.0
# gRPC tells a bad certificate from an absent server only in words.
_UNTRUSTED = re.compile("CERTIFICATE_VERIFY_FAILED|not in peer certificate|Hostname Verification")
_REFUSALS: dict[grpc.StatusCode, type[BridgeError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidData,
    grpc.StatusCode.FAILED_PRECONDITION: InvalidData,
    grpc.StatusCode.RESOURCE_EXHAUSTED: InvalidData,
    grpc.StatusCode.UNAUTHENTICATED: BridgeError,
    grpc.StatusCode.UNIMPLEMENTED: BridgeError,
}


class SessionLost(Exception):
    """The link is up again, to a server that does not know this client's episodes."""


class _LinkFailed(Exception):
    pass


class _Stream:
    def __init__(self, endpoint: Endpoint) -> None:
        self._address = endpoint.address
        self._channel = endpoint.open_channel()
        self._outgoing: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        connect = self._channel.stream_stream(
            f"/{PACKAGE}.Bridge/Connect", response_deserializer=messages.ServerMessage.FromString
        )
        self._call = connect(iter(self._outgoing.get, None), metadata=endpoint.metadata)

    def ask(self, message: bytes) -> messages.ServerMessage:
        self._outgoing.put(message)
        try:
            return next(self._call)
        except StopIteration:
            raise ServerStopped(f"The server at {self._address} has finished its run.") from None
        except grpc.RpcError:
            code, details = self._call.code(), self._call.details()
        except ValueError:  # Another thread closed the channel.
            code, details = grpc.StatusCode.CANCELLED, ""
        if code in _REFUSALS:
            raise _REFUSALS[code](f"The server at {self._address} refused this client: {details}")
        raise _LinkFailed("no answer" if code == grpc.StatusCode.CANCELLED else details)

    def close(self) -> None:
        self._call.cancel()
        self._outgoing.put(None)
        self._channel.close()


class Connection:
    """Only `close` may be called while another thread is inside a call."""

    def __init__(self, endpoint: Endpoint, hello: messages.Hello, timeout_s: float | None) -> None:
        self.address = endpoint.address
        self.sent_at: float | None = None
        self.welcome = messages.Welcome()
        self._endpoint = endpoint
        self._hello = hello
        self._hello.version.CopyFrom(VERSION)
        self._hello.client_id = uuid.uuid4().hex
        self._timeout_s = math.inf if timeout_s is None else timeout_s
        self._sequence = 0
        self._leaving = False
        self._closed = threading.Event()
        self._stream: _Stream | None = None

    def dial(self) -> None:
        """Waits for a server, and for its Welcome."""
        started = time.monotonic()
        remind_at = started + _QUIET_WAIT_S
        while not self._closed.is_set():
            try:
                self.welcome = self._greet(started + self._timeout_s - time.monotonic())
                return
            except _LinkFailed as failure:
                reason = self._explain(str(failure))
            if self._leaving or time.monotonic() - started >= self._timeout_s:
                raise ServerUnavailable(
                    f"No server answered at {self.address} within {self._timeout_s:g} s{reason}. "
                    "Start bridge-server, or check the address."
                )
            if time.monotonic() >= remind_at:
                logger.warning("Waiting for a server at %s%s ...", self.address, reason)
                remind_at = time.monotonic() + _REMINDER_S
            self._closed.wait(_RETRY_S)
        raise BridgeError("The client is closed.")

    def exchange(self, step: messages.Step) -> messages.Reply:
        """Returns the Step's Reply. However often the Step is sent, it counts once."""
        if self._stream is None:
            self._redial()
        self._sequence = step.sequence = self._sequence + 1
        message = messages.ClientMessage(step=step).SerializeToString()
        self.check_size(len(message))
        try:
            reply = self._deliver(message)
        except SessionLost:
            raise
        except BaseException:
            self.disown()
            raise
        if reply.refusal:
            raise InvalidData(reply.refusal)
        return reply

    def check_size(self, size: int) -> None:
        if size > self.welcome.max_message_bytes:
            raise InvalidData(
                f"This step takes {size:,} bytes, and the limit for one message is "
                f"{self.welcome.max_message_bytes:,}. Send fewer episodes at once, or raise the "
                "server's --max-message-bytes."
            )

    def disown(self) -> None:
        """Gives up what the server holds, when we cannot know which Steps it has applied."""
        self._hang_up()
        self._hello.client_id = uuid.uuid4().hex

    def prepare_to_leave(self) -> bool:
        """Stops waiting for absent servers. Returns whether one is there to be told."""
        self._leaving = True
        return self._stream is not None and self.sent_at is None

    def close(self) -> None:
        self._closed.set()
        self._hang_up()

    def _deliver(self, message: bytes) -> messages.Reply:
        pause = 0.0
        while (stream := self._stream) is not None:
            self.sent_at = time.monotonic()
            try:
                return stream.ask(message).reply
            except _LinkFailed as failure:
                if not (self._leaving or self._closed.is_set()):
                    logger.warning("Lost the server at %s (%s).", self.address, failure)
            finally:
                self.sent_at = None
            # Otherwise a Step that itself breaks the link would be sent in a tight loop.
            self._closed.wait(pause)
            pause = min(2 * pause + _RETRY_S, _QUIET_WAIT_S)
            self._redial()
        raise BridgeError("The client is closed.")

    def _hang_up(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            stream.close()

    def _redial(self) -> None:
        self._hang_up()
        self.dial()
        if not self.welcome.resumed:
            raise SessionLost

    def _greet(self, seconds: float) -> messages.Welcome:
        stream = self._stream = _Stream(self._endpoint)
        deadline = threading.Timer(min(max(seconds, _GREETING_S), _REMINDER_S), stream.close)
        deadline.daemon = True
        try:
            deadline.start()
            if self._closed.is_set():  # `close` came too early to see this stream.
                stream.close()
            welcome = stream.ask(messages.ClientMessage(hello=self._hello).SerializeToString())
        except BaseException:
            self._hang_up()
            raise
        finally:
            deadline.cancel()
        return welcome.welcome

    def _explain(self, details: str) -> str:
        """Says why a dial failed, unless the port is just closed. Raises if waiting cannot help."""
        if "refused" in details:
            return ""
        if _UNTRUSTED.search(details):
            raise BridgeError(
                f"The certificate of the server at {self.address} is not trusted. tls_ca "
                f"(--tls-ca) must vouch for it, and it must name that host. ({details})"
            )
        if not re.search("closed|reset|handshake|broken pipe", details, re.IGNORECASE):
            return f" ({details})"
        if self._endpoint.credentials is None:
            return f" ({details}; a server with TLS needs tls_ca)"
        return f" ({details}; the server may have no TLS, or want a client certificate)"
