"""The ways to have a live system put back between episodes."""

import os
import select
import sys
import time
from collections.abc import Callable

from bridge_client.adapters.ros.node import RosNode
from bridge_client.errors import BridgeError, listed

_SERVICES = ("std_srvs/srv/Trigger", "std_srvs/srv/Empty")
_POLL_S = 0.01


def require_operator() -> None:
    """Text that waits in a pipe would answer for somebody who is not there."""
    if sys.stdin is None or not sys.stdin.isatty():
        raise BridgeError(
            "Each episode waits for an operator to press Enter, and this is not a terminal. "
            "Or say in the task's ros section: `reset: pose` or `reset: {service: NAME}`."
        )


def prompt(check: Callable[[], None]) -> None:
    """`check` raises if the wait must end."""
    while _has_line(0):  # A key that was pressed during the episode is no answer.
        _read_line()
    print("Put the robot at its start, stand clear, and press Enter.", file=sys.stderr, flush=True)
    while not _has_line(_POLL_S):
        check()
    _read_line()


def call(node: RosNode, name: str, wait_s: float, check: Callable[[], None]) -> None:
    service, deadline = node.resolve(name, service=True), time.monotonic() + wait_s

    def wait(condition: Callable[[], object], failure: Callable[[], str]) -> None:
        while not condition():
            check()
            if time.monotonic() > deadline:
                raise BridgeError(failure())
            time.sleep(_POLL_S)

    def absent() -> str:
        fitting = sorted(own for own, kinds in node.services().items() if kinds[0] in _SERVICES)
        return (
            f"There is no service {service} of the type Trigger or Empty. "
            f"There are: {listed(fitting, 20) or 'none'}."
        )

    wait(lambda: node.services().get(service, [""])[0] in _SERVICES, absent)
    client = node.client(node.services()[service][0], name)
    wait(client.service_is_ready, absent)
    check()
    future = client.call_async(client.srv_type.Request())
    wait(future.done, lambda: f"{service} gave no answer in {wait_s:g} s. See --wait.")
    if not getattr(future.result(), "success", True):
        raise BridgeError(
            f"{service} has failed: {future.result().message or 'it gave no reason.'}"
        )


def _has_line(within_s: float) -> bool:
    return bool(select.select([sys.stdin], [], [], within_s)[0])


def _read_line() -> None:
    if not os.read(sys.stdin.fileno(), 4096):
        raise BridgeError("The operator has ended the input.")
