"""Finds the spaces of a script that declares none."""

import math
import time
from collections.abc import Mapping
from threading import Event
from typing import Any

import grpc
from gymnasium import spaces

from bridge_client.errors import BridgeError, InvalidData
from bridge_client.transport.channel import Endpoint
from bridge_client.transport.waiting import Wait
from bridge_client.wire import PACKAGE, messages
from bridge_client.wire.declaration import SOLE_ROLE, Declaration
from bridge_client.wire.layout import Layout
from bridge_client.wire.values import decode_json

_ANSWER_S = 30.0
_ABSENT = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
)


def fetch_declaration(endpoint: Endpoint, timeout_s: float | None, closed: Event) -> Declaration:
    """Waits for a server, and returns the spaces of its run or of its config."""
    wait = Wait(endpoint, math.inf if timeout_s is None else timeout_s, closed)
    while True:
        try:
            status = _fetch_status(endpoint, min(max(wait.until - time.monotonic(), 2), _ANSWER_S))
        except grpc.RpcError as error:
            if error.code() not in _ABSENT:
                raise BridgeError(
                    f"The server at {endpoint.address} refused this client: {error.details()}"
                ) from None
            wait.pause(error.details())
            continue
        if status.get("spaces"):
            return Declaration.from_base64(status["spaces"])
        # A server that is starting may yet find them in a checkpoint.
        if status.get("state") != "starting" or time.monotonic() >= wait.until:
            raise InvalidData(
                f"The server at {endpoint.address} knows no spaces. Give observation_space and "
                "action_space to PolicyClient(), or put them in the server's config, as in "
                '"action_space: Discrete(2)".'
            )
        wait.pause("it is starting, and knows no spaces yet")


def _fetch_status(endpoint: Endpoint, timeout_s: float) -> dict[str, Any]:
    with endpoint.open_channel() as channel:
        call = channel.unary_unary(f"/{PACKAGE}.Control/GetStatus")
        reply = call(b"", timeout=timeout_s, metadata=endpoint.metadata)
    return decode_json(messages.Status.FromString(reply).json, "status")


def fit_to(declaration: Declaration, observation: Any) -> Declaration:
    """One pair of spaces serves one agent or several. A script's first observation tells which."""
    if declaration.multi_agent:
        return declaration
    space = declaration.roles[SOLE_ROLE].observation_space
    by_agent = isinstance(observation, Mapping) and bool(observation)
    if by_agent and isinstance(space, spaces.Dict):
        nested = all(isinstance(value, Mapping) for value in observation.values())
        by_agent = nested and observation.keys().isdisjoint(space.spaces)
    # A wrong observation must not decide it, since the first hello fixes the run.
    if not by_agent:
        Layout(space, "observation").pack([observation])
        return declaration
    for agent, seen in observation.items():
        Layout(space, f"observation[{agent!r}]").pack([seen])
    return Declaration(declaration.roles, multi_agent=True)
