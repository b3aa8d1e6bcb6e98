"""Plays one scenario: opens its ports, runs the client's command, and gives the verdict."""

import contextlib
import functools
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple

import grpc
from google.protobuf.message import DecodeError

from bridge_client.errors import InvalidData
from bridge_client.wire import PACKAGE, messages
from bridge_server.conformance.base_scenario import Cut, EndStream, Scenario, Skip
from bridge_server.conformance.plays import Fault
from bridge_server.conformance.relay import Relay

# The exit status of a client that does not know the play.
UNSUPPORTED = 77
_SETTINGS = ("BRIDGE_ADDRESS", "BRIDGE_TOKEN", "BRIDGE_TLS_CA")


class Verdict(NamedTuple):
    outcome: Literal["passed", "failed", "skipped"]
    reason: str = ""
    # What the client printed.
    output: str = ""


def run_scenario(scenario: Scenario, command: Sequence[str], patience_s: float) -> Verdict:
    """`patience_s` is how long the client may be silent. Raises OSError if it cannot start."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "output")
        try:
            scenario.prepare(Path(folder))
            status = _Harness(scenario).play(command, log, patience_s)
            if status == UNSUPPORTED and scenario.hello is None:
                raise Skip(f'the client does not know the play "{scenario.play.name}"')
            scenario.check_exit(status, log.read_text(errors="replace"))
        except Skip as skip:
            return Verdict("skipped", str(skip))
        except (Fault, InvalidData) as fault:
            return Verdict("failed", str(fault), log.read_text(errors="replace"))
        return Verdict("passed")


class _Harness:
    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._lock = threading.Lock()
        self._relays: list[Relay] = []
        self._heard_at = time.monotonic()
        self._error: Exception | None = None

    def play(self, command: Sequence[str], log: Path, patience_s: float) -> int:
        """Returns the client's exit status."""
        with contextlib.ExitStack() as stack:
            for port_index in range(self._scenario.port_count):
                self._open_port(port_index, stack)
            client = stack.enter_context(self._client(command, log))
            while (status := client.poll()) is None and self._error is None:
                with self._lock:
                    if time.monotonic() - self._heard_at > patience_s:
                        awaited = self._scenario.awaited
                        raise Fault(f"The server waited {patience_s:g} s in vain for {awaited}.")
                time.sleep(0.01)
        if self._error is not None:
            raise self._error
        assert status is not None
        return status

    def _open_port(self, port_index: int, stack: contextlib.ExitStack) -> None:
        threads = stack.enter_context(ThreadPoolExecutor(8))
        server = grpc.server(threads, options=[("grpc.http2.max_ping_strikes", 0)])
        connect = grpc.stream_stream_rpc_method_handler(
            functools.partial(self._connect, port_index)
        )
        service = grpc.method_handlers_generic_handler(f"{PACKAGE}.Bridge", {"Connect": connect})
        server.add_generic_rpc_handlers([service])
        if self._scenario.credentials is None:
            port = server.add_insecure_port("127.0.0.1:0")
        else:
            port = server.add_secure_port("127.0.0.1:0", self._scenario.credentials)
        server.start()
        stack.callback(lambda: server.stop(0).wait())
        self._relays.append(stack.enter_context(contextlib.closing(Relay(port))))
        self._scenario.ports.append(self._relays[-1].port)

    @contextlib.contextmanager
    def _client(self, command: Sequence[str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
        environment = {name: value for name, value in os.environ.items() if name not in _SETTINGS}
        environment["BRIDGE_ADDRESS"] = f"127.0.0.1:{self._scenario.ports[0]}"
        environment["BRIDGE_PLAY"] = self._scenario.play.name
        with log.open("wb") as output:
            client = subprocess.Popen(
                command,
                env=environment | self._scenario.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        try:
            yield client
        finally:
            # Its whole group, since `cargo run` and the like start the real client.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(client.pid, signal.SIGKILL)
            client.wait()

    def _connect(
        self, port_index: int, requests: Iterator[bytes], context: grpc.ServicerContext
    ) -> Iterator[bytes]:
        try:
            for index, request in enumerate(requests):
                with self._lock:
                    if index == 0:
                        self._scenario.admit(dict(context.invocation_metadata()))
                    try:
                        answer = self._answer(port_index, request, "step" if index else "hello")
                    finally:
                        self._heard_at = time.monotonic()
                yield answer.SerializeToString()
            context.set_code(grpc.StatusCode.UNAVAILABLE)  # OK would say that the run is over.
        except grpc.RpcError:
            pass  # The client has hung up.
        except Cut:
            self._relays[port_index].cut()
        except EndStream as end:
            context.set_code(end.code)
            context.set_details(end.details)
        except Exception as error:
            self._error = self._error or error
            context.set_code(grpc.StatusCode.INVALID_ARGUMENT)

    def _answer(self, port_index: int, request: bytes, kind: str) -> messages.ServerMessage:
        try:
            message = messages.ClientMessage.FromString(request)
        except (DecodeError, UnicodeDecodeError) as error:
            raise Fault(f"Expected a ClientMessage: {error}.") from None
        if (found := message.WhichOneof("kind")) != kind:
            raise Fault(f"Expected a ClientMessage with a {kind}, got {found or 'nothing'}.")
        if kind == "hello":
            return messages.ServerMessage(welcome=self._scenario.greet(message.hello, port_index))
        return messages.ServerMessage(reply=self._scenario.exchange(message.step))
