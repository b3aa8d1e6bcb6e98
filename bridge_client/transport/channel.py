"""Opens gRPC channels to a server, with its token and TLS."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import grpc

from bridge_client.errors import InvalidData
from bridge_client.wire import DEFAULT_ADDRESS

FilePath = str | os.PathLike[str]

_OPTIONS = [
    # The server's limit governs, and the client checks it before it sends.
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    # A proxy that is meant for the web would swallow the stream, even on loopback.
    ("grpc.enable_http_proxy", 0),
    # Shared subchannels would make a fresh channel sit out an earlier one's back-off.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 30_000),
    ("grpc.http2.ping_timeout_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
]


def split_address(address: str, name: str) -> tuple[str, int]:
    """Returns the host and port of HOST:PORT. A bare port means loopback."""
    match = re.fullmatch(r"(?:(\[[^\]]+\]|[^\s:/]*):)?([0-9]{1,5})", str(address).strip())
    if not match or int(match[2]) > 65535:
        raise InvalidData(f'{name}: expected HOST:PORT, as in {DEFAULT_ADDRESS}; got "{address}".')
    return match[1] or "127.0.0.1", int(match[2])


def read_pem(path: FilePath | None, name: str) -> bytes | None:
    if path is None:
        return None
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise InvalidData(f"{name}: cannot read {path}: {error.strerror}.") from None
    if b"-----BEGIN" not in content:
        raise InvalidData(f"{name}: expected a PEM file, and {path} is none.")
    return content


def authorization(token: str) -> str:
    """The value of the metadata that carries a token."""
    if not isinstance(token, str) or not re.fullmatch(r"[ -~]+", token.strip()):
        raise InvalidData("token: expected one line of printable ASCII characters.")
    return f"Bearer {token.strip()}"


@dataclass(frozen=True)
class Endpoint:
    """Where a server is, and what it takes to be let in."""

    address: str
    metadata: tuple[tuple[str, str], ...] = field(repr=False)
    credentials: grpc.ChannelCredentials | None

    @classmethod
    def resolve(
        cls,
        address: str | None = None,
        token: str | None = None,
        tls_ca: FilePath | None = None,
        tls_cert: FilePath | None = None,
        tls_key: FilePath | None = None,
    ) -> "Endpoint":
        """Fills in what is not given from the environment."""
        host, port = split_address(
            address or os.environ.get("BRIDGE_ADDRESS") or DEFAULT_ADDRESS, "address"
        )
        token = token or os.environ.get("BRIDGE_TOKEN")
        tls_ca = tls_ca or os.environ.get("BRIDGE_TLS_CA") or None
        if (tls_cert is None) != (tls_key is None):
            raise InvalidData("tls_cert and tls_key: give both or neither.")
        credentials = None
        if tls_ca or tls_cert:
            credentials = grpc.ssl_channel_credentials(
                read_pem(tls_ca, "tls_ca"),
                read_pem(tls_key, "tls_key"),
                read_pem(tls_cert, "tls_cert"),
            )
        metadata = (("authorization", authorization(token)),) if token else ()
        return cls(f"{host}:{port}", metadata, credentials)

    def redirected(self, address: str) -> "Endpoint":
        """The same access at another address. One with no host is on this one's."""
        host, port = split_address(address, "the server's redirect")
        if not address.strip().rpartition(":")[0]:
            host = self.address.rpartition(":")[0]
        return replace(self, address=f"{host}:{port}")

    def open_channel(self) -> grpc.Channel:
        if self.credentials is None:
            return grpc.insecure_channel(self.address, _OPTIONS)
        return grpc.secure_channel(self.address, self.credentials, _OPTIONS)
