"""Serves gRPC on threads of its own, and carries each client's messages to the hub."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from typing import Any
from urllib.parse import unquote

import grpc

from bridge_client.wire import PACKAGE
from bridge_client.wire.limits import INT32_MAX
from bridge_server import process
from bridge_server.errors import ListenError
from bridge_server.hub.client import plain_text
from bridge_server.hub.hub import Hub
from bridge_server.transport.calls import Call, Respond, Status, take_call, writing_together
from bridge_server.transport.client_stream import FINISHED, RECONNECT, ClientStream
from bridge_server.transport.control import ControlService
from bridge_server.transport.health import open_services
from bridge_server.transport.security import Security

logger = logging.getLogger(__name__)

# How long the episodes of a client whose link is cut wait for it.
RESUME_S = 60.0
_HELLO_S = 60.0
_SWEEP_S = 0.05
_LAST_CALL_S = 0.5
_GRACE_S = 2.0
_WRONG_TOKEN = "The token is missing or wrong. Set BRIDGE_TOKEN to the server's token."


class Gateway:
    def __init__(self, hub: Hub, address: str, security: Security) -> None:
        self.control = ControlService()
        self._hub, hub.sending = hub, writing_together
        self._security = security
        self._pump_due = False
        self._last_refusal = ""
        # It guards the next two, and nobody waits for the hub while holding it.
        self._mutex = threading.Lock()
        self._final_status: Status | None = None
        self._streams: set[ClientStream] = set()
        with process.starting_grpc():
            self._server = grpc.server(_HandlerThreads(), options=_options(hub))
        self._add_services()
        try:
            if security.credentials is None:
                self.port: int = self._server.add_insecure_port(address)
            else:
                self.port = self._server.add_secure_port(address, security.credentials)
        except RuntimeError as error:
            raise ListenError(f"Cannot listen on {address}: {error}") from None
        self._server.start()
        threading.Thread(target=self._keep_sweeping, name="gateway", daemon=True).start()

    def close(self, finished: bool) -> None:
        """Ends every stream. Clients leave if the run is `finished`, and otherwise reconnect."""
        with self._mutex:
            if self._final_status is not None:
                return
            self._final_status = FINISHED if finished else RECONNECT
            streams, anybody = list(self._streams), bool(self._hub.clients)
        for stream in streams:
            stream.end(self._final_status)
        if finished and anybody:
            # A client that writes to a closed socket loses the status, and would wait for a
            # new server. So the sockets stay for a moment, and whoever dials is told again.
            time.sleep(_LAST_CALL_S)
        try:
            self._server.stop(_GRACE_S).wait(5 * _GRACE_S)
        except RuntimeError:  # A grace takes a thread, and none can start while Python exits.
            self._server.stop(None)

    def _add_services(self) -> None:
        def unary(handler: Callable[[bytes, Any], bytes]) -> grpc.RpcMethodHandler:
            # The same on the wire as a unary call, whose request would be read before the guard.
            return grpc.stream_unary_rpc_method_handler(
                self._guard(lambda requests, context: handler(next(requests, b""), context))
            )

        connect = self._guard(self._connect, is_simulator=True)
        connect.experimental_non_blocking = True
        services = {
            f"{PACKAGE}.Bridge": {"Connect": grpc.stream_stream_rpc_method_handler(connect)},
            f"{PACKAGE}.Control": {
                "GetStatus": unary(self.control.get_status),
                "ChangeSettings": unary(self.control.change_settings),
            },
        }
        for name, methods in (services | open_services(list(services))).items():
            handler = grpc.method_handlers_generic_handler(name, methods)
            self._server.add_generic_rpc_handlers([handler])

    def _guard(self, handler: Callable[..., Any], is_simulator: bool = False) -> Any:
        def guarded(requests: Iterator[bytes], context: grpc.ServicerContext, *more: Any) -> Any:
            if not self._security.admits(context.invocation_metadata()):
                if is_simulator:  # Its Hello is never read, so it goes by its host.
                    host = unquote(context.peer()).partition(":")[2].rpartition(":")[0]
                    self._note_refusal(f"a client at {host}", _WRONG_TOKEN)
                context.abort(grpc.StatusCode.UNAUTHENTICATED, _WRONG_TOKEN)
            return handler(requests, context, *more)

        return guarded

    def _connect(
        self, requests: Iterator[bytes], context: grpc.ServicerContext, respond: Respond
    ) -> None:
        call = take_call(requests, context, respond)
        stream = ClientStream(self._hub, call, self._pump_soon, self._note_refusal)
        with self._mutex:
            if self._final_status is not None:
                return call.end(self._final_status)
            if not context.add_callback(lambda: self._hang_up(stream)):
                return  # Its client is gone already.
            self._streams.add(stream)
        call.listen(stream.hear)

    def _note_refusal(self, name: str, reason: str) -> None:
        self._hub.departures.add(f"refused {plain_text(name)}", name, "refused", reason)
        if reason != self._last_refusal:
            self._last_refusal = reason
            logger.warning("Refused a client. %s", plain_text(reason, 500))

    def _hang_up(self, stream: ClientStream) -> None:
        with self._mutex:
            self._streams.discard(stream)
        stream.hang_up()

    def _pump_soon(self, call: Call) -> None:
        if len(self._hub.clients) == 1:
            self._hub.pump()  # There is nobody to share a forward pass with.
        elif not self._pump_due:
            self._pump_due = True
            call.soon(self._pump)

    def _pump(self) -> None:
        self._pump_due = False
        self._hub.pump()

    def _keep_sweeping(self) -> None:
        while self._final_status is None:
            time.sleep(_SWEEP_S)
            try:
                self._sweep_hellos()
                if self._hub.absent:
                    self._hub.dismiss_absent(RESUME_S)
            except Exception:
                logger.exception("A client that is gone could not be dismissed.")

    def _sweep_hellos(self) -> None:
        with self._mutex:
            waiting = [each for each in self._streams if each.client is None]
        for stream in waiting:
            if stream.hello is not None:
                stream.call.run(stream.greet)
            elif not stream.spoke and time.monotonic() > stream.began_at + _HELLO_S:
                stream.call.end(RECONNECT)


class _HandlerThreads(Executor):
    """Starts a thread for each handler. Most return at once, and leave their call to gRPC's loop.

    The standard pool would refuse work once the main thread has ended, and keep Python from
    exiting while a handler waits.
    """

    def submit(self, handler: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        done: Future[Any] = Future()
        thread = threading.Thread(
            target=lambda: done.set_result(handler(*args, **kwargs)), name="handler", daemon=True
        )
        # With no thread to be had, as while Python exits, the call goes unanswered.
        # An error here would end gRPC's loop.
        with contextlib.suppress(RuntimeError):
            thread.start()
        return done


def _options(hub: Hub) -> list[tuple[str, int]]:
    return [
        ("grpc.so_reuseport", 0),  # gRPC shares a used port unless told not to.
        ("grpc.max_receive_message_length", min(hub.limits.message_bytes, INT32_MAX)),
        # No compression: a message would be inflated before its size is checked.
        ("grpc.compression_enabled_algorithms_bitset", 1),
        ("grpc.max_connection_idle_ms", 120_000),
        ("grpc.keepalive_time_ms", 10_000),
        ("grpc.keepalive_timeout_ms", 30_000),
        ("grpc.http2.ping_timeout_ms", 30_000),
        ("grpc.http2.max_pings_without_data", 0),
        # Clients ping too, all through a long update.
        ("grpc.http2.max_ping_strikes", 0),
    ]
