"""One client's stream to the server: a Step goes out, its Reply comes back, a cut link heals."""

import logging
import math
import queue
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
        except ValueError as error:  # Another thread closed the channel.
            raise _LinkFailed(error) from None
        if code in _REFUSALS:
            raise _REFUSALS[code](f"The server at {self._address} refused this client: {details}")
        raise _LinkFailed(details)

    def close(self) -> None:
        self._call.cancel()
        self._outgoing.put(None)
        self._channel.close()


class Connection:
    """Only `close` may be called while another thread is inside a call."""

    def __init__(self, endpoint: Endpoint, hello: messages.Hello, timeout_s: float | None) -> None:
        self.address = endpoint.address
        self.sent_at: float | None = None
        self._endpoint = endpoint
        self._hello = hello
        self._hello.version.CopyFrom(VERSION)
        self._hello.client_id = uuid.uuid4().hex
        self._timeout_s = math.inf if timeout_s is None else timeout_s
        self._sequence = 0
        self._closed = threading.Event()
        self._stream: _Stream | None = None
        self.welcome = self._dial()

    def exchange(self, step: messages.Step, *, reconnect: bool = True) -> messages.Reply:
        """Returns the Step's Reply. However often the Step is sent, it counts once."""
        if self._stream is None:
            self._redial(reconnect)
        self._sequence = step.sequence = self._sequence + 1
        message = messages.ClientMessage(step=step).SerializeToString()
        if len(message) > self.welcome.max_message_bytes:
            raise InvalidData(
                f"This step takes {len(message):,} bytes, and the limit for one message is "
                f"{self.welcome.max_message_bytes:,}. Send fewer episodes at once, or raise the "
                "server's --max-message-bytes."
            )
        while self._stream is not None:
            self.sent_at = time.monotonic()
            try:
                reply = self._stream.ask(message).reply
            except _LinkFailed as failure:
                self.sent_at = None
                if reconnect and not self._closed.is_set():
                    logger.warning("Lost the server at %s (%s).", self.address, failure)
                self._redial(reconnect)
                continue
            except BaseException:
                # The Reply is lost to us, and with it the state that the server is in.
                self._hang_up()
                self._hello.client_id = uuid.uuid4().hex
                raise
            finally:
                self.sent_at = None
            if reply.refusal:
                raise InvalidData(reply.refusal)
            return reply
        raise BridgeError("The client is closed.")

    def close(self) -> None:
        self._closed.set()
        self._hang_up()

    def _hang_up(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            stream.close()

    def _redial(self, allowed: bool) -> None:
        self._hang_up()
        if not allowed:
            raise ServerUnavailable(f"Lost the server at {self.address}.")
        self.welcome = self._dial()
        if not self.welcome.resumed:
            raise SessionLost

    def _dial(self) -> messages.Welcome:
        started = time.monotonic()
        remind_at = started + _QUIET_WAIT_S
        while not self._closed.is_set():
            try:
                return self._greet(started + self._timeout_s - time.monotonic())
            except _LinkFailed as failure:
                if time.monotonic() - started >= self._timeout_s:
                    raise ServerUnavailable(
                        f"No server answered at {self.address} within {self._timeout_s:g} s. "
                        f"Start bridge-server, or check the address. ({failure})"
                    ) from None
            if time.monotonic() >= remind_at:
                logger.warning("Waiting for a server at %s ...", self.address)
                remind_at = time.monotonic() + _REMINDER_S
            self._closed.wait(_RETRY_S)
        raise BridgeError("The client is closed.")

    def _greet(self, seconds: float) -> messages.Welcome:
        stream = self._stream = _Stream(self._endpoint)
        deadline = threading.Timer(min(max(seconds, _RETRY_S), _REMINDER_S), stream.close)
        deadline.daemon = True
        deadline.start()
        try:
            welcome = stream.ask(messages.ClientMessage(hello=self._hello).SerializeToString())
        except BaseException:
            self._hang_up()
            raise
        finally:
            deadline.cancel()
        return welcome.welcome
