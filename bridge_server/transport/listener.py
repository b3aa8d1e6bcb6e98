"""An open port with its hub, and the simulators that were launched for it."""

import atexit
import errno
import os
import socket
from collections.abc import Callable, Sequence

from bridge_client.errors import InvalidData
from bridge_client.transport.channel import FilePath, split_address
from bridge_client.wire import DEFAULT_ADDRESS
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.limits import Limits
from bridge_server.errors import ConfigError, ListenError
from bridge_server.hub.hub import Hub
from bridge_server.transport.gateway import Gateway
from bridge_server.transport.launcher import Launcher
from bridge_server.transport.runner_plan import WILDCARDS, RunnerPlan, is_loopback
from bridge_server.transport.security import Security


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
        try:
            host, port = split_address(listen, "--listen")
        except InvalidData as error:
            raise ConfigError(str(error)) from None
        if not isinstance(num_sims, int) or num_sims < 1:
            raise ConfigError(f"--num-sims: expected a whole number from 1, got {num_sims!r}.")
        token = token or os.environ.get("BRIDGE_TOKEN")
        security = Security.load(token, tls_cert, tls_key, tls_ca)
        options: dict[str, object] = {
            "sim": sim,
            "num_sims": num_sims,
            "token": token,
            "limits": limits,
        }
        options |= {"tls_cert": tls_cert, "tls_key": tls_key, "tls_ca": tls_ca}
        options |= {"insecure": insecure}
        self.plan = RunnerPlan(runners, ray_address, runner_port, host, options)
        self.plan.check_clear_of(port)
        _check_port(host, port, guarded=bool(token or tls_ca or insecure))
        self.hub = Hub(limits)
        self._gateway = Gateway(self.hub, f"{host}:{port}", security)
        self._launcher: Launcher | None = None
        self._close_runners: Callable[[bool], None] = lambda finished: None
        self.control = self._gateway.control
        self.spaces = spaces
        self.control.spaces = lambda: self.hub.declaration or self.spaces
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
                first_index=first_sim_index,
            )
        except BaseException:
            self.close(finished=False)
            raise

    def interrupt(self) -> None:
        """Ends every wait on the hub with Interrupted. It is safe in a signal handler."""
        self.hub.interrupt()

    def close_with(self, close_runners: Callable[[bool], None]) -> None:
        """Has runners close with the port. Those of an earlier trainer close now."""
        self._close_runners(False)
        self._close_runners = close_runners

    def close(self, finished: bool) -> None:
        """Closes the port. Clients leave if the run is `finished`, and otherwise reconnect."""
        atexit.unregister(self.close)
        self.hub.interrupt()
        self._close_runners(finished)
        launcher, self._launcher = self._launcher, None
        if launcher is not None:
            launcher.stop_restarting()
        self._gateway.close(finished)
        if launcher is not None:
            launcher.close(grace_s=3.0 if finished else 0.0)


def _check_port(host: str, port: int, guarded: bool) -> None:
    """Tries the port first, because gRPC does not say why it could not bind."""
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise ConfigError(f'--listen: the host "{host}" is unknown: {error}.') from None
    if not guarded and not is_loopback(host):
        raise ConfigError(
            f"--listen {host}:{port} can be reached from other machines. Give a token "
            "(--token-file or BRIDGE_TOKEN), or --insecure to let anybody in."
        )
    failures = []
    for family, kind, _, _, address in found:
        try:
            with socket.socket(family, kind) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind(address)
        except OSError as error:
            failures.append(error)
    # "localhost" may also name an IPv6 address that this machine lacks.
    fatal = [error for error in failures if error.errno in (errno.EADDRINUSE, errno.EACCES)]
    if fatal or len(failures) == len(found):
        raise ListenError(
            f"Cannot listen on {host}:{port}: {(fatal or failures)[0].strerror}. "
            "Choose another address with --listen; port 0 picks a free one."
        )
