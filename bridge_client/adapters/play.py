"""The options that all adapters share."""

from dataclasses import dataclass, field
from typing import Any

from bridge_client.client import DEFAULT_TIMEOUT_S, Client, connect


@dataclass(frozen=True)
class Play:
    address: str | None = None
    episodes: int | None = None
    seed: int | None = None
    train: bool = True
    timeout_s: float | None = DEFAULT_TIMEOUT_S
    tls_ca: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    # Kept so that Ctrl-C still gets a summary.
    clients: list[Client] = field(default_factory=list, init=False, compare=False)

    def connect(self, **declaration: Any) -> Client:
        client = connect(
            self.address,
            seed=self.seed,
            timeout_s=self.timeout_s,
            tls_ca=self.tls_ca,
            tls_cert=self.tls_cert,
            tls_key=self.tls_key,
            **declaration,
        )
        self.clients.append(client)
        return client
