"""How many runners a server has, and where each of them listens."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from bridge_server.errors import ConfigError
from bridge_server.transport.security import WILDCARDS, is_loopback


@dataclass(frozen=True)
class RunnerPlan:
    """With a `count` of 0, the server's own process serves every simulator."""

    count: int = 0
    ray_address: str | None = None
    first_port: int | None = None
    # The host of the public address.
    host: str = "127.0.0.1"
    # For each runner's Listener. They hold the token, so they are never shown.
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if type(self.count) is not int or self.count < 0:
            raise ConfigError(f"--runners: expected a whole number from 0, got {self.count!r}.")
        address = self.ray_address
        if address is not None and (not isinstance(address, str) or "://" in address):
            raise ConfigError(
                f"--ray-address: expected HOST:PORT of the cluster's head, or auto; got "
                f"{address!r}. Start the server on a node of the cluster."
            )
        if self.first_port is None:
            return
        if not self.count:
            raise ConfigError("--runner-port sets the ports of --runners, which is not given.")
        if type(self.first_port) is not int or not 0 < self.first_port <= 65536 - self.count:
            raise ConfigError(
                f"--runner-port: expected the first of {self.count} ports from 1 to 65535, "
                f"got {self.first_port!r}."
            )

    def check_clear_of(self, public_port: int) -> None:
        if self.first_port is not None and 0 <= public_port - self.first_port < self.count:
            raise ConfigError(
                f"--runner-port {self.first_port} gives runner {public_port - self.first_port} "
                f"the port {public_port}, which is that of --listen."
            )

    def listen_address(self, index: int, node_host: str | None) -> str:
        """`node_host` is the address of the runner's node; None for the server's own."""
        everywhere = self.host in WILDCARDS or is_loopback(self.host)
        host = self.host if node_host is None or everywhere else node_host
        return f"{host}:{0 if self.first_port is None else self.first_port + index}"

    def redirect_address(self, port: int, node_host: str | None) -> str | None:
        """Where a client of the public address finds a runner; None if it cannot."""
        if node_host is None:
            return f":{port}"  # The host that it dialled, which its TLS already trusts.
        return None if is_loopback(self.host) else f"{node_host}:{port}"
