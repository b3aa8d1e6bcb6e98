"""Health and reflection. They need no token, so a call that idles holds no thread."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from bridge_server.transport.calls import Call, Respond, Status, take_call

_OK = Status(grpc.StatusCode.OK, "")
_Health = health_pb2.HealthCheckResponse


def open_services(services: Sequence[str]) -> dict[str, dict[str, grpc.RpcMethodHandler]]:
    """`services` are the server's own. They count as serving for as long as the port is open."""
    mirror = reflection.ReflectionServicer(
        [*services, health.SERVICE_NAME, reflection.SERVICE_NAME]
    )

    def is_known(request: Any) -> bool:
        return request.service in ("", *services)

    def check(call: Call, request: Any) -> None:
        if request is None:
            call.end(Status(grpc.StatusCode.UNIMPLEMENTED, "Check needs a request."))
        elif is_known(request):
            call.say_last(_Health(status=_Health.SERVING).SerializeToString(), _OK)
        else:
            call.end(Status(grpc.StatusCode.NOT_FOUND, ""))

    def watch(call: Call, request: Any) -> None:
        if request is not None:
            status = _Health.SERVING if is_known(request) else _Health.SERVICE_UNKNOWN
            call.say(_Health(status=status).SerializeToString())

    def reflect(call: Call, request: Any) -> None:
        if request is None:
            call.end(_OK)
        else:
            call.say(next(mirror.ServerReflectionInfo([request], None)).SerializeToString())

    return {
        health.SERVICE_NAME: {
            "Check": _handler(check, health_pb2.HealthCheckRequest),
            "Watch": _handler(watch, health_pb2.HealthCheckRequest),
        },
        reflection.SERVICE_NAME: {
            "ServerReflectionInfo": _handler(reflect, reflection_pb2.ServerReflectionRequest)
        },
    }


def _handler(answer: Callable[[Call, Any], None], kind: Any) -> grpc.RpcMethodHandler:
    """`answer` gets each request, and None after the last. On the wire, every call is a stream."""

    def handle(requests: Iterator[bytes], context: grpc.ServicerContext, respond: Respond) -> None:
        def hear(data: bytes | None) -> None:
            try:
                request = None if data is None else kind.FromString(data)
            except (DecodeError, UnicodeDecodeError):
                return call.end(Status(grpc.StatusCode.INTERNAL, f"Expected a {kind.__name__}."))
            answer(call, request)

        call = take_call(requests, context, respond)
        if context.add_callback(call.forget):
            call.listen(hear)

    handle.experimental_non_blocking = True  # type: ignore[attr-defined]
    return grpc.stream_stream_rpc_method_handler(handle)
