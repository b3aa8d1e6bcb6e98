"""One client's stream to the server: a Step goes out, its Reply comes back, a cut link heals."""

import logging
import math
import threading
import time
import uuid

import grpc
from google.protobuf.message import DecodeError

from bridge_client.errors import BridgeError, InvalidData, ServerStopped
from bridge_client.transport.channel import Endpoint
from bridge_client.transport.stream import CallStatus, Stream, open_stream
from bridge_client.transport.waiting import RETRY_S, Wait
from bridge_client.wire import VERSION, is_supported, messages

logger = logging.getLogger("bridge_client")

_LONGEST_PAUSE_S = 1.0
_LONGEST_GREETING_S = 30.0
# However short the timeout, a server that takes the call gets this long to answer the hello.
_GREETING_S = 2.0
_MOST_REDIRECTS = 4
_LONGEST_ERROR = 500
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


def require_given_rows(welcome: messages.Welcome, feature: str) -> None:
    """Refuses a server that cannot be told of actions which it did not choose."""
    if welcome.driven:
        raise InvalidData(
            f"{feature}: this server chooses every action, as an env adapter or `evaluate` does. "
            "Train with bridge-server."
        )


class Connection:
    """Only `close` may be called while another thread is inside a call."""

    def __init__(self, endpoint: Endpoint, hello: messages.Hello, timeout_s: float | None) -> None:
        self.address = endpoint.address
        self.sent_at: float | None = None
        self.welcome = messages.Welcome()
        self._most_bytes = 0  # From the Welcome, whose fields are slow to read.
        self._endpoint = endpoint
        self._hello = hello
        self._hello.version.CopyFrom(VERSION)
        self._hello.client_id = uuid.uuid4().hex
        self.timeout_s = math.inf if timeout_s is None else timeout_s
        self._sequence = 0
        self._error = ""
        self._leaving = False
        self._closed = threading.Event()
        self._stream: Stream | None = None

    def dial(self) -> None:
        """Waits for a server, and for its Welcome."""
        wait = Wait(self._endpoint, self.timeout_s, self._closed)
        while not self._closed.is_set():
            try:
                self.welcome = self._follow_redirects(wait.until)
                self._most_bytes = self.welcome.max_message_bytes
                return
            except _LinkFailed as failure:
                details = str(failure)
            wait.pause(details, give_up=self._leaving)
        raise BridgeError("The client is closed.")

    def exchange(self, step: messages.Step) -> messages.Reply:
        """Returns the Step's Reply. However often the Step is sent, it counts once."""
        if self._stream is None:
            self._redial()
        self._sequence = step.sequence = self._sequence + 1
        message = messages.ClientMessage(step=step).SerializeToString()
        self.check_size(len(message))
        if self._error:
            step.error, self._error = self._error, ""
            if (whole := messages.ClientMessage(step=step)).ByteSize() <= self._most_bytes:
                message = whole.SerializeToString()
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

    def report(self, error: BaseException) -> None:
        """The next Step tells the server, which shows it to whoever watches the run."""
        text = str(error) if isinstance(error, BridgeError) else f"{type(error).__name__}: {error}"
        for _, authorization in self._endpoint.metadata:
            text = text.replace(authorization.removeprefix("Bearer "), "[token]")
        text = " ".join(text.split()).removesuffix(":")[:_LONGEST_ERROR]
        self._error = text.encode(errors="replace").decode()

    def check_size(self, size: int, envelope: int = 0) -> int:
        """Returns `size`, if that fits one message together with `envelope` more bytes."""
        if size + envelope > self._most_bytes:
            raise InvalidData(
                f"This step takes {size + envelope:,} bytes, and the limit for one message is "
                f"{self._most_bytes:,}. Send fewer episodes at once, or raise the "
                "server's --max-message-bytes."
            )
        return size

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
                return self._ask(stream, message).reply
            except _LinkFailed as failure:
                if not (self._leaving or self._closed.is_set()):
                    logger.warning("Lost the server at %s (%s).", self.address, failure)
            finally:
                self.sent_at = None
            # Otherwise a Step that itself breaks the link would be sent in a tight loop.
            self._closed.wait(pause)
            pause = min(2 * pause + RETRY_S, _LONGEST_PAUSE_S)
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

    def _ask(self, stream: Stream, message: bytes) -> messages.ServerMessage:
        answer = stream.ask(message)
        if not isinstance(answer, CallStatus):
            try:
                return messages.ServerMessage.FromString(answer)
            except (DecodeError, UnicodeDecodeError):  # The second, if protobuf is pure Python.
                raise _LinkFailed("its answer is not a ServerMessage") from None
        code, details = answer
        if code == grpc.StatusCode.OK:
            raise ServerStopped(f"The server at {self.address} has finished its run.")
        if code in _REFUSALS:
            raise _REFUSALS[code](f"The server at {self.address} refused this client: {details}")
        raise _LinkFailed("no answer" if code == grpc.StatusCode.CANCELLED else details)

    def _follow_redirects(self, until: float) -> messages.Welcome:
        endpoint = self._endpoint
        for _ in range(_MOST_REDIRECTS + 1):
            try:
                welcome = self._greet(endpoint, until - time.monotonic())
            except _LinkFailed as failure:
                if endpoint is self._endpoint:
                    raise
                reason = "nothing listens there" if "refused" in str(failure) else failure
                raise _LinkFailed(f"it redirects to {endpoint.address}: {reason}") from None
            if not welcome.redirect:
                return welcome
            endpoint = endpoint.redirected(welcome.redirect)
        raise BridgeError(
            f"The server at {self.address} redirected this client more than {_MOST_REDIRECTS} "
            f"times, last to {endpoint.address}."
        )

    def _greet(self, endpoint: Endpoint, seconds: float) -> messages.Welcome:
        stream = self._stream = open_stream(endpoint)
        seconds = min(max(seconds, _GREETING_S), _LONGEST_GREETING_S)
        deadline = threading.Timer(seconds, stream.close)
        deadline.daemon = True
        try:
            deadline.start()
            if self._closed.is_set():  # `close` came too early to see this stream.
                stream.close()
            hello = messages.ClientMessage(hello=self._hello).SerializeToString()
            welcome = self._ask(stream, hello).welcome
            if not is_supported(version := welcome.version):
                raise InvalidData(
                    f"The server at {self.address} speaks protocol {version.major}.{version.minor}"
                    f", and this client {VERSION.major}.{VERSION.minor}. "
                    "Install the same release on both sides."
                )
            if welcome.redirect:
                self._hang_up()
            elif self._hello.local_inference:
                require_given_rows(welcome, 'inference_mode="local" (--inference-mode local)')
            elif self._hello.action_deadline_s:
                require_given_rows(welcome, "action_deadline_s (--action-deadline)")
        except BaseException:
            self._hang_up()
            raise
        finally:
            deadline.cancel()
        return welcome
