"""Serves gRPC on a thread of its own, and carries each stream's messages to the hub."""

import asyncio
import concurrent.futures
import contextlib
import logging
import threading
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
import uvloop
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from bridge_client.errors import BridgeError, InvalidData
from bridge_client.wire import PACKAGE, messages
from bridge_client.wire.limits import INT32_MAX
from bridge_server.control import ControlService, fit_header
from bridge_server.errors import ListenError
from bridge_server.hub import Full, Hub, Unready, Unsuited
from bridge_server.peer import Answer, Peer, plain_text
from bridge_server.security import Security

logger = logging.getLogger(__name__)

_Status = tuple[grpc.StatusCode, str]
_Handler = Callable[[Any, grpc.aio.ServicerContext], Awaitable[Any]]

# How long the episodes of a client whose link is cut wait for it.
RESUME_S = 60.0
_HELLO_S = 60.0
_LAST_CALL_S = 0.5
_OK: _Status = (grpc.StatusCode.OK, "")
_RECONNECT: _Status = (grpc.StatusCode.UNAVAILABLE, "the server is stopping or starting over")
_REDIRECTED: _Status = (grpc.StatusCode.UNAVAILABLE, "the Welcome named another address")
_CODES = {
    InvalidData: grpc.StatusCode.INVALID_ARGUMENT,
    Unsuited: grpc.StatusCode.FAILED_PRECONDITION,
    Full: grpc.StatusCode.RESOURCE_EXHAUSTED,
}


class Gateway:
    def __init__(self, hub: Hub, address: str, security: Security) -> None:
        self.control = ControlService()
        self._hub = hub
        self._security = security
        self._pump_due = False
        self._last_refusal = ""
        self._writing: set[grpc.aio.ServicerContext] = set()
        self._loop = uvloop.new_event_loop()  # A message costs a third less than on asyncio's own.
        self._farewell: asyncio.Future[_Status] = self._loop.create_future()
        opened: concurrent.futures.Future[int] = concurrent.futures.Future()
        self._thread = threading.Thread(
            target=self._run, args=(address, opened), name="gateway", daemon=True
        )
        self._thread.start()
        self.port = opened.result()

    def close(self, finished: bool) -> None:
        """Ends every stream. Clients leave if the run is `finished`, and otherwise reconnect."""
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(
                _resolve, self._farewell, _OK if finished else _RECONNECT
            )
        self._thread.join(10)

    def _run(self, address: str, opened: concurrent.futures.Future[int]) -> None:
        asyncio.set_event_loop(self._loop)
        try:
            self._loop.run_until_complete(self._serve(address, opened))
        except Exception as error:
            if opened.done():
                raise
            opened.set_exception(ListenError(f"Cannot listen on {address}: {error}"))
        finally:
            self._loop.close()

    async def _serve(self, address: str, opened: concurrent.futures.Future[int]) -> None:
        server = grpc.aio.server(
            options=[
                ("grpc.so_reuseport", 0),  # gRPC shares a used port unless told not to.
                ("grpc.max_receive_message_length", min(self._hub.limits.message_bytes, INT32_MAX)),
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
        )
        await self._add_services(server)
        if self._security.credentials is None:
            port = server.add_insecure_port(address)
        else:
            port = server.add_secure_port(address, self._security.credentials)
        await server.start()
        opened.set_result(port)
        if await self._farewell == _OK and self._hub.peers:
            # A client that writes to a closed socket loses the status, and would wait for a
            # new server. So the sockets stay for a moment, and whoever dials is told again.
            await asyncio.sleep(_LAST_CALL_S)
        await server.stop(grace=2)
        if leftovers := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in leftovers:
                task.cancel()
            await asyncio.wait(leftovers, timeout=1)

    async def _add_services(self, server: grpc.aio.Server) -> None:
        def unary(handler: _Handler) -> grpc.RpcMethodHandler:
            async def read_and_handle(_: object, context: grpc.aio.ServicerContext) -> Any:
                request = await context.read()
                return await handler(b"" if request is grpc.aio.EOF else request, context)

            # The same on the wire as a unary call, whose request would be read before the guard.
            return grpc.stream_unary_rpc_method_handler(self._guard(read_and_handle))

        services = {
            f"{PACKAGE}.Bridge": {
                "Connect": grpc.stream_stream_rpc_method_handler(self._guard(self._connect))
            },
            f"{PACKAGE}.Control": {
                "GetStatus": unary(self.control.get_status),
                "ChangeSettings": unary(self.control.change_settings),
            },
        }
        checker = health.aio.HealthServicer()
        for name, methods in services.items():
            server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, methods)])
            await checker.set(name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(checker, server)
        names = [*services, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(names, server)

    def _guard(self, handler: _Handler) -> _Handler:
        async def guarded(request: Any, context: grpc.aio.ServicerContext) -> Any:
            if not self._security.admits(context.invocation_metadata()):
                await context.abort(
                    grpc.StatusCode.UNAUTHENTICATED,
                    "The token is missing or wrong. Set BRIDGE_TOKEN to the server's token.",
                )
            return await handler(request, context)

        return guarded

    async def _connect(self, _: object, context: grpc.aio.ServicerContext) -> None:
        conversation = asyncio.ensure_future(self._converse(context))
        try:
            await asyncio.wait([conversation, self._farewell], return_when=asyncio.FIRST_COMPLETED)
            # A stream that ends in the middle of a write loses its status.
            while context in self._writing and not conversation.done():
                await asyncio.sleep(0.005)
        finally:
            conversation.cancel()
        code, details = (self._farewell if self._farewell.done() else conversation).result()
        context.set_code(code)
        context.set_details(fit_header(details))

    async def _converse(self, context: grpc.aio.ServicerContext) -> _Status:
        stream = object()
        peer = None
        try:
            hello = await asyncio.wait_for(_read(context, "hello"), _HELLO_S)
            if hello is None:
                return _RECONNECT
            while not self._hub.attached:
                await asyncio.sleep(0.02)
            peer, welcome = self._hub.greet(hello, stream)
            await self._write(context, messages.ServerMessage(welcome=welcome))
            if peer is None:
                return _REDIRECTED
            while (step := await _read(context, "step")) is not None:
                if (reply := await self._exchange(peer, stream, step)) is None:
                    return _RECONNECT
                if isinstance(reply, BridgeError):
                    raise reply
                await self._write(context, messages.ServerMessage(reply=reply))
                if step.last and not reply.refusal:
                    return _OK
        except (InvalidData, Unsuited, Full) as error:
            if str(error) != self._last_refusal:
                self._last_refusal = str(error)
                logger.warning("Refused a client. %s", plain_text(str(error), 500))
            return next(_CODES[kind] for kind in _CODES if isinstance(error, kind)), str(error)
        except Unready as error:
            return grpc.StatusCode.UNAVAILABLE, str(error)
        except (asyncio.TimeoutError, grpc.aio.BaseError, grpc.RpcError):
            pass  # The client never spoke, or its link is gone.
        finally:
            if peer is not None:
                self._hang_up(peer, stream)
        return _RECONNECT

    async def _write(
        self, context: grpc.aio.ServicerContext, message: messages.ServerMessage
    ) -> None:
        self._writing.add(context)
        try:
            await context.write(message.SerializeToString())
        finally:
            self._writing.discard(context)

    def _exchange(self, peer: Peer, stream: object, step: messages.Step) -> Awaitable[Answer]:
        replied: asyncio.Future[Answer] = self._loop.create_future()

        def deliver(reply: Answer) -> None:
            if threading.get_ident() == self._thread.ident:
                _resolve(replied, reply)
            else:
                with contextlib.suppress(RuntimeError):  # The loop has closed.
                    self._loop.call_soon_threadsafe(_resolve, replied, reply)

        self._hub.receive(peer, stream, step, deliver)
        if len(self._hub.peers) == 1:
            self._hub.pump()  # There is nobody to share a forward pass with.
        else:
            self._pump_soon()
        return replied

    def _hang_up(self, peer: Peer, stream: object) -> None:
        if self._hub.suspend(peer, stream):
            self._loop.call_later(RESUME_S, self._expire, peer.id, peer.heard_at)
        self._pump_soon()

    def _expire(self, client_id: str, heard_at: float) -> None:
        with self._hub.lock:
            peer = self._hub.peers.get(client_id)
            if peer is None or peer.stream is not None:
                return
            if peer.heard_at == heard_at:
                self._hub.dismiss(peer)
                self._pump_soon()
            else:
                self._loop.call_later(RESUME_S, self._expire, client_id, peer.heard_at)

    def _pump_soon(self) -> None:
        # Steps that came in the same turn of the loop then share one forward pass.
        if not self._pump_due:
            self._pump_due = True
            self._loop.call_soon(self._pump)

    def _pump(self) -> None:
        self._pump_due = False
        self._hub.pump()


async def _read(context: grpc.aio.ServicerContext, kind: str) -> Any:
    """Returns the next message, which must be of this kind, or None at the stream's end."""
    data = await context.read()
    if data is grpc.aio.EOF:
        return None
    try:
        message = messages.ClientMessage.FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:  # The second, if protobuf is pure Python.
        raise InvalidData(f"Expected a ClientMessage: {error}.") from None
    if (found := message.WhichOneof("kind")) != kind:
        raise InvalidData(f"Expected a {kind}, got {f'a {found}' if found else 'nothing'}.")
    return getattr(message, kind)


def _resolve(future: asyncio.Future[Any], value: object) -> None:
    if not future.done():
        future.set_result(value)
