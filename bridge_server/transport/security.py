"""Who may reach a server's ports: the token, TLS, and the rule for addresses beyond loopback."""

import hmac
import ipaddress
import socket
import ssl
from collections.abc import Iterable
from typing import Any

import grpc

from bridge_client.errors import InvalidData
from bridge_client.transport.channel import FilePath, authorization, read_pem, split_address
from bridge_server.errors import ConfigError, ListenError

# Where this machine reaches a port that listens on every interface.
WILDCARDS = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}
GIVE_A_TOKEN = "Give a token (--token-file or BRIDGE_TOKEN), or --insecure to let anybody in."


class Security:
    """The security flags, checked. The gRPC port has `credentials`, and the HTTP ports `tls`."""

    def __init__(
        self,
        token: str | None,
        tls_cert: FilePath | None,
        tls_key: FilePath | None,
        tls_ca: FilePath | None,
        insecure: bool,
    ) -> None:
        if (tls_cert is None) != (tls_key is None) or (tls_ca and not tls_cert):
            raise ConfigError("TLS needs both --tls-cert and --tls-key.")
        self.token, self.insecure, self.guarded = token, insecure, bool(token or tls_ca)
        self.tls_cert, self.tls_key, self.tls_ca = tls_cert, tls_key, tls_ca
        try:
            self._authorization = authorization(token).encode() if token else None
            chain, key = read_pem(tls_cert, "--tls-cert"), read_pem(tls_key, "--tls-key")
            roots = read_pem(tls_ca, "--tls-ca")
        except InvalidData as error:
            raise ConfigError(str(error)) from None
        self.tls: ssl.SSLContext | None = None
        self.credentials: grpc.ServerCredentials | None = None
        if tls_cert is not None:
            # First, because gRPC would report a wrong pair only as a port that cannot be opened.
            self.tls = _tls_context(tls_cert, tls_key, tls_ca)
            self.credentials = grpc.ssl_server_credentials([(key, chain)], roots, roots is not None)

    def admits(self, metadata: Iterable[tuple[str, str | bytes]] | None) -> bool:
        if self._authorization is None:
            return True
        given = dict(metadata or ()).get("authorization", "")
        return hmac.compare_digest(str(given).encode(errors="replace"), self._authorization)


def _tls_context(cert: FilePath, key: FilePath | None, ca: FilePath | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(cert, key, password="")
    except ssl.SSLError:
        raise ConfigError(
            f"--tls-key: expected the unencrypted private key of {cert}, and {key} is not."
        ) from None
    if ca:
        context.verify_mode = ssl.CERT_REQUIRED
        try:
            context.load_verify_locations(ca)
        except ssl.SSLError:
            raise ConfigError(f"--tls-ca: expected certificates, and {ca} has none.") from None
    return context


def resolve_address(
    flag: str, address: str, may_be_public: bool, cure: str = GIVE_A_TOKEN
) -> tuple[str, int, list[Any]]:
    """Returns the host, the port, and what `getaddrinfo` finds for them."""
    try:
        host, port = split_address(address, flag)
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except InvalidData as error:
        raise ConfigError(str(error)) from None
    except (OSError, UnicodeError) as error:
        raise ConfigError(f'{flag}: the host "{host}" is unknown: {error}.') from None
    if not may_be_public and not is_loopback(host):
        raise ConfigError(f"{flag} {host}:{port} can be reached from other machines. {cure}")
    return host, port, found


def is_loopback(host: str) -> bool:
    found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    return all(ipaddress.ip_address(entry[4][0]).is_loopback for entry in found)


def cannot_listen(flag: str, address: str, error: OSError) -> ListenError:
    return ListenError(
        f"Cannot listen on {address}: {error.strerror}. "
        f"Choose another address with {flag}; port 0 picks a free one."
    )
