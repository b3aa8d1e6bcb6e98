"""Who may reach a server: the token, TLS, and the rule for addresses beyond loopback."""

import hmac
import ssl
from collections.abc import Iterable
from dataclasses import dataclass, field

import grpc

from bridge_client.errors import InvalidData
from bridge_client.transport.channel import FilePath, authorization, read_pem
from bridge_server.errors import ConfigError


@dataclass(frozen=True)
class Security:
    authorization: bytes | None = field(default=None, repr=False)
    credentials: grpc.ServerCredentials | None = None

    @classmethod
    def load(
        cls,
        token: str | None,
        tls_cert: FilePath | None,
        tls_key: FilePath | None,
        tls_ca: FilePath | None,
    ) -> "Security":
        if (tls_cert is None) != (tls_key is None) or (tls_ca and not tls_cert):
            raise ConfigError("TLS needs both --tls-cert and --tls-key.")
        try:
            expected = authorization(token).encode() if token else None
            chain, key = read_pem(tls_cert, "--tls-cert"), read_pem(tls_key, "--tls-key")
            roots = read_pem(tls_ca, "--tls-ca")
        except InvalidData as error:
            raise ConfigError(str(error)) from None
        if tls_cert is None:
            return cls(expected)
        try:
            # gRPC would report a wrong pair only as a port that cannot be opened.
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(tls_cert, tls_key, password="")
        except ssl.SSLError:
            raise ConfigError(
                f"--tls-key: expected the unencrypted private key of {tls_cert}, "
                f"and {tls_key} is not."
            ) from None
        try:
            if tls_ca:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_verify_locations(tls_ca)
        except ssl.SSLError:
            raise ConfigError(f"--tls-ca: expected certificates, and {tls_ca} has none.") from None
        return cls(expected, grpc.ssl_server_credentials([(key, chain)], roots, roots is not None))

    def admits(self, metadata: Iterable[tuple[str, str | bytes]] | None) -> bool:
        if self.authorization is None:
            return True
        given = dict(metadata or ()).get("authorization", "")
        return hmac.compare_digest(str(given).encode(errors="replace"), self.authorization)
