"""Answers RLlib's own PolicyClient, by passing its calls on to the main port as ours would."""

import contextlib
import io
import logging
import os
import pickle
import reprlib
import threading
import uuid
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import numpy as np

from bridge_client.errors import BridgeError, InvalidData, ServerStopped, ServerUnavailable
from bridge_client.policy_client.client import PolicyClient
from bridge_server.importing.unpickling import UnpicklingError, unpickle
from bridge_server.transport.listener import Listener
from bridge_server.transport.security import WILDCARDS, Security
from bridge_server.web.port import Port, Refusal, Request, Response

logger = logging.getLogger(__name__)

# Where Ray has kept the names of the commands, from the newest to the oldest.
COMMAND_ENUMS = (
    "ray.rllib.env.external.rllink.RLlink",
    "ray.rllib.env.utils.external_env_protocol.RLlink",
    "ray.rllib.env.policy_client.Commands",
)
_OF_LOCAL_INFERENCE = ("GET_WORKER_ARGS", "GET_WEIGHTS", "REPORT_SAMPLES")
# The fields that each command passes on, after the episode's id.
_CALLS = {
    "GET_ACTION": ("get_action", ("observation",)),
    "LOG_ACTION": ("log_action", ("observation", "action")),
    "LOG_RETURNS": ("log_returns", ("reward", "info", "done")),
    "END_EPISODE": ("end_episode", ("observation",)),
}
_LONGEST_ID = 256
_LAUNCHED_END_S = 10.0


class PolicyServer(Port):
    """All scripts share one client of ours, whose checks and reconnection they get with it."""

    flag, method = "--policy-server", "POST"
    cure = "It speaks pickle, so it stays on loopback unless you add --insecure."

    def __init__(self, address: str, listener: Listener) -> None:
        self._limits = listener.hub.limits
        self._lock = threading.Lock()
        self._open: dict[Any, None] = {}  # The episodes, with the longest silent first.
        self._last_refusal = ""
        self._closed = threading.Event()
        host, _, port = listener.address.rpartition(":")
        main_port, security = f"{WILDCARDS.get(host, host)}:{port}", listener.security
        self._client = PolicyClient(main_port, "remote", name=self.flag, **_credentials(security))
        public, most = security.insecure, self._limits.clients
        super().__init__(address, security, may_be_public=public, most_connections=most)

    def close(self) -> None:
        self._closed.set()
        super().close()
        self._client.close()

    def answer(self, request: Request) -> Response:
        # Any web page can make a browser post to loopback, and the browser then says so.
        if "Origin" in request.headers:
            raise Refusal(HTTPStatus.FORBIDDEN, "This port takes no requests from web pages.")
        limit = self._limits.message_bytes
        try:
            body = request.body(limit)
            with self._lock:
                message = unpickle(body, strict=True, enums=COMMAND_ENUMS, max_bytes=limit)
                answer = self._pass_on(message)
        except UnpicklingError as error:
            raise self._refusal(f"The request {error}.") from None
        except (ServerStopped, ServerUnavailable) as error:
            if isinstance(error, ServerStopped):
                # Ray's client can only raise. One that we launched is ended first, quietly.
                self._closed.wait(_LAUNCHED_END_S)
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, str(error)) from None
        except BridgeError as error:
            raise self._refusal(str(error)) from None
        _PortablePickler(file := io.BytesIO(), protocol=4).dump(answer)
        return Response(file.getvalue(), "application/octet-stream")

    def _refusal(self, reason: str) -> Refusal:
        if reason != self._last_refusal:
            self._last_refusal = reason
            logger.warning("Refused a PolicyClient's call. %.500s", reason)
        return Refusal(HTTPStatus.BAD_REQUEST, reason)

    def _pass_on(self, message: Any) -> dict[str, Any]:
        command = message.get("command") if isinstance(message, dict) else None
        if not isinstance(command, str):
            raise InvalidData(f"Expected a PolicyClient's command, got {reprlib.repr(message)}.")
        if command in _OF_LOCAL_INFERENCE:
            raise InvalidData(
                'Ray\'s PolicyClient works here with inference_mode="remote" only. '
                "For local inference, import PolicyClient from bridge_client instead."
            )
        if command == "START_EPISODE":
            return {"episode_id": self._start(message)}
        if command not in _CALLS:
            raise InvalidData(f"Unknown command {reprlib.repr(command)}.")
        method, fields = _CALLS[command]
        episode = _checked_id(message.get("episode_id"))
        if episode in self._open:
            self._open[episode] = self._open.pop(episode)
        result = getattr(self._client, method)(episode, *map(message.get, fields))
        if command == "END_EPISODE":
            self._open.pop(episode, None)
        return {"action": result} if command == "GET_ACTION" else {}

    def _start(self, message: Mapping[str, Any]) -> Any:
        given = message.get("episode_id")
        episode = uuid.uuid4().hex if given is None else _checked_id(given)
        train = message.get("training_enabled", True)
        if not isinstance(train, int | np.bool_):
            raise InvalidData(f"training_enabled: expected a bool, got {reprlib.repr(train)}.")
        # HTTP does not tell when a script has died, so its episodes go when room is needed.
        if len(self._open) >= self._limits.open_episodes and episode not in self._open:
            silent = next(iter(self._open))
            del self._open[silent]
            with contextlib.suppress(InvalidData):
                self._client.abandon_episode(silent)
        self._client.start_episode(episode, bool(train))
        self._open[episode] = None
        return episode


def _checked_id(episode: Any) -> Any:
    is_text = isinstance(episode, str) and len(episode) <= _LONGEST_ID
    if is_text or isinstance(episode, int | np.integer):
        return episode
    raise InvalidData(
        f"episode_id: expected an int, or text of up to {_LONGEST_ID} characters; "
        f"got a {type(episode).__name__}."
    )


def _credentials(security: Security) -> dict[str, Any]:
    """What a launched simulator gets, and the server's own certificate where one is wanted."""
    credentials: dict[str, Any] = {"token": security.token}
    if security.tls_cert:
        credentials["tls_ca"] = os.environ.get("BRIDGE_TLS_CA") or security.tls_cert
    if security.tls_ca:
        credentials |= {"tls_cert": security.tls_cert, "tls_key": security.tls_key}
    return credentials


class _PortablePickler(pickle.Pickler):
    """NumPy 2 pickles under module names that NumPy 1 lacks, and old scripts have that one."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return np.array, (value.tolist(), value.dtype.str)
        if isinstance(value, np.generic):
            return type(value.item()), (value.item(),)
        return NotImplemented
