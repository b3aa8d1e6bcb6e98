"""An open port with its hub, and the simulators that were launched for it."""

import atexit
import errno
import os
import socket
from collections.abc import Callable, Sequence
from typing import Any

from bridge_client.transport.channel import FilePath
from bridge_client.wire import DEFAULT_ADDRESS
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.limits import Limits
from bridge_server.errors import ConfigError
from bridge_server.hub.hub import Hub
from bridge_server.transport.gateway import Gateway
from bridge_server.transport.launcher import Launcher
from bridge_server.transport.runner_plan import RunnerPlan
from bridge_server.transport.security import WILDCARDS, Security, cannot_listen, resolve_address


class Listener:
    """Opens the port at once. Clients wait in their hello until a consumer attaches to `hub`.

    With `runners` it launches nothing: each runner does, from `plan`. `spaces` are those that the
    run is to have, if they are known before any client says so.
    """

    def __init__(
        self,
        listen: str = DEFAULT_ADDRESS,
        *,
        sim: str | Sequence[str] | None = None,
        num_sims: int = 1,
        token: str | None = None,
        tls_cert: FilePath | None = None,
        tls_key: FilePath | None = None,
        tls_ca: FilePath | None = None,
        insecure: bool = False,
        limits: Limits = Limits(),  # noqa: B008
        spaces: Declaration | None = None,
        runners: int = 0,
        ray_address: str | None = None,
        runner_port: int | None = None,
        first_sim_index: int = 0,
    ) -> None:
        if type(num_sims) is not int or num_sims < 1:
            raise ConfigError(f"--num-sims: expected a whole number from 1, got {num_sims!r}.")
        token = token or os.environ.get("BRIDGE_TOKEN")
        self.security = Security(token, tls_cert, tls_key, tls_ca, insecure)
        host, port, found = resolve_address("--listen", listen, self.security.guarded or insecure)
        options = {"sim": sim, "num_sims": num_sims, "token": token, "limits": limits}
        tls = {"tls_cert": tls_cert, "tls_key": tls_key, "tls_ca": tls_ca, "insecure": insecure}
        self.plan = RunnerPlan(runners, ray_address, runner_port, host, {**options, **tls})
        self.plan.check_clear_of(port)
        _check_port(f"{host}:{port}", found)
        self.hub = Hub(limits)
        self._gateway = Gateway(self.hub, f"{host}:{port}", self.security)
        self._launcher: Launcher | None = None
        self._close_runners: Callable[[bool], None] = lambda finished: None
        self.control = self._gateway.control
        self.control.spaces = lambda: self.hub.declaration or spaces
        self.address = f"{host}:{self._gateway.port}"
        atexit.register(self.close, False)
        if sim is None or runners:
            return
        environment = {"BRIDGE_ADDRESS": f"{WILDCARDS.get(host, host)}:{self._gateway.port}"}
        if token:
            environment["BRIDGE_TOKEN"] = token
        if tls_cert and "BRIDGE_TLS_CA" not in os.environ:
            environment["BRIDGE_TLS_CA"] = os.path.abspath(tls_cert)
        try:
            self._launcher = Launcher(
                sim,
                copies=num_sims,
                environment=environment,
                on_failure=self.hub.fail,
                progress=lambda: self.hub.steps_received,
                on_crash=self._note_crash,
                first_index=first_sim_index,
            )
        except BaseException:
            self.close(finished=False)
            raise

    def close_with(self, close_runners: Callable[[bool], None]) -> None:
        """Has runners close with the port. Those of an earlier trainer close now."""
        self._close_runners(False)
        self._close_runners = close_runners

    def close(self, finished: bool) -> None:
        """Closes the port. Clients leave if the run is `finished`, and otherwise reconnect."""
        atexit.unregister(self.close)
        self.hub.interrupt()
        try:
            self._close_runners(finished)  # It raises if their recording could not be written.
        finally:
            launcher, self._launcher = self._launcher, None
            if launcher is not None:
                launcher.stop_restarting()
            self._gateway.close(finished)
            if launcher is not None:
                launcher.close(grace_s=3.0 if finished else 0.0)

    def _note_crash(self, index: int, reason: str) -> None:
        name = f"simulator {index}"  # As in the log.
        self.hub.departures.add(name, name, "crashed", reason)


def _check_port(address: str, found: list[Any]) -> None:
    """Tries the port first, because gRPC does not say why it could not bind."""
    failures = []
    for family, kind, _, _, where in found:
        try:
            with socket.socket(family, kind) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind(where)
        except OSError as error:
            failures.append(error)
    # "localhost" may also name an IPv6 address that this machine lacks.
    fatal = [error for error in failures if error.errno in (errno.EADDRINUSE, errno.EACCES)]
    if fatal or len(failures) == len(found):
        raise cannot_listen("--listen", address, (fatal or failures)[0])
