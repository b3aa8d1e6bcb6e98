"""Both ends of the Control service: the status of a running server, and changes to it."""

import base64
import concurrent.futures
import json
from collections.abc import Callable, Mapping
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from bridge_client.errors import BridgeError, InvalidData, ServerUnavailable
from bridge_client.transport.channel import Endpoint, FilePath
from bridge_client.wire import PACKAGE, messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.values import decode_json, encode_json
from bridge_server.errors import ConfigError

_STATUS_TIMEOUT_S = 30.0
# A change waits for the update that is under way.
_CHANGE_TIMEOUT_S = 600.0


class ControlService:
    """Whoever consumes the hub sets `status`, and `change` if it has settings."""

    def __init__(self) -> None:
        self.status: Callable[[], dict[str, Any]] = lambda: {"state": "starting"}
        self.change: Callable[[dict[str, Any]], concurrent.futures.Future[Any]] | None = None
        self.spaces: Callable[[], Declaration | None] = lambda: None

    def get_status(self, _: bytes, context: grpc.ServicerContext) -> bytes:
        status = self.status()
        if (declared := self.spaces()) is not None:
            hello = declared.to_hello().SerializeToString()
            status = status | {"spaces": base64.b64encode(hello).decode()}
        return messages.Status(json=encode_json(status, "status")).SerializeToString()

    def change_settings(self, request: bytes, context: grpc.ServicerContext) -> bytes:
        if (change := self.change) is None:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, "This server is not training (yet).")
        assert change is not None
        try:
            text = messages.ChangeSettingsRequest.FromString(request).json
            pending = change(decode_json(text, "settings"))
            context.add_callback(pending.cancel)  # A change that waits in line goes with its call.
            changed = pending.result()
        except concurrent.futures.CancelledError:
            context.abort(grpc.StatusCode.UNAVAILABLE, "the server is stopping")
        except (BridgeError, DecodeError, UnicodeDecodeError) as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, fit_header(str(error)))
        return messages.Changes(json=json.dumps(changed)).SerializeToString()


def fit_header(details: str) -> str:
    """A status's details travel in a header of limited size, where one byte may take three."""
    return details.encode(errors="replace")[:1500].decode(errors="ignore")


def fetch_status(address: str | None = None, **access: FilePath | None) -> dict[str, Any]:
    """Returns a server's status. `access` is `token`, `tls_ca`, `tls_cert` and `tls_key`."""
    reply = _call("GetStatus", b"", _STATUS_TIMEOUT_S, address, access)
    return decode_json(messages.Status.FromString(reply).json, "status")


def change_settings(
    address: str | None, settings: Mapping[str, Any], **access: FilePath | None
) -> dict[str, Any]:
    """Changes a server's settings, all or none, and returns those whose value changed."""
    request = messages.ChangeSettingsRequest(json=encode_json(settings, "settings"))
    reply = _call("ChangeSettings", request.SerializeToString(), _CHANGE_TIMEOUT_S, address, access)
    return decode_json(messages.Changes.FromString(reply).json, "changes")


def _call(
    method: str, request: bytes, timeout_s: float, address: str | None, access: Mapping[str, Any]
) -> bytes:
    try:
        endpoint = Endpoint.resolve(address, **access)
    except InvalidData as error:
        raise ConfigError(str(error)) from None
    with endpoint.open_channel() as channel:
        call = channel.unary_unary(f"/{PACKAGE}.Control/{method}")
        try:
            return call(request, timeout=timeout_s, metadata=endpoint.metadata)
        except grpc.RpcError as error:
            code, details = error.code(), error.details()
    if code == grpc.StatusCode.INVALID_ARGUMENT:
        raise ConfigError(details)
    if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
        raise ServerUnavailable(f"No server answered at {endpoint.address}. ({details})")
    raise BridgeError(f"The server at {endpoint.address} refused: {details}")
