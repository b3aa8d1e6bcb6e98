"""The plug-in's messages on a socket: a length of four bytes, and then a JSON object."""

import json
import math
import re
import reprlib
import socket
from collections.abc import Callable
from typing import Any

from bridge_client.errors import TaskError
from bridge_client.wire.limits import Limits

# Images travel as hexadecimal text, which is twice their size.
MOST_BYTES = 2 * Limits().message_bytes
_NOT_FINITE = re.compile(r"-?(nan|inf)", re.IGNORECASE)
_QUOTED = 30


class Frames:
    """`describe_exit` completes "The game ...", once it has hung up."""

    def __init__(
        self, peer: socket.socket, timeout_s: float, describe_exit: Callable[[], str]
    ) -> None:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        peer.settimeout(timeout_s if 0 < timeout_s < math.inf else None)
        self._peer, self._describe_exit = peer, describe_exit

    def send(self, kind: str, **fields: Any) -> None:
        data = json.dumps({"type": kind, **fields}, separators=(",", ":")).encode()
        try:
            self._peer.sendall(len(data).to_bytes(4, "little") + data)
        except OSError as error:
            raise self._lost(error) from None

    def receive(self, kind: str) -> dict[str, Any]:
        size = int.from_bytes(self._read(4), "little")
        if size > MOST_BYTES:
            raise TaskError(
                f"The game announced a message of {size:,} bytes, and the limit is "
                f"{MOST_BYTES:,}. Use fewer agents or smaller images. If it has none, another "
                "program than Godot RL Agents may have dialled this port."
            )
        # Godot's put_string writes one byte for each character.
        message = _parse(self._read(size).decode("latin-1"))
        if not isinstance(message, dict) or message.get("type") != kind:
            raise TaskError(
                f'Expected a message of the type "{kind}" from the game, '
                f"got {reprlib.repr(message)}."
            )
        return message

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        left = memoryview(data)
        while left:
            try:
                count = self._peer.recv_into(left)
            except OSError as error:
                raise self._lost(error) from None
            if not count:
                raise self._lost(None)
            left = left[count:]
        return data

    def _lost(self, error: OSError | None) -> TaskError:
        if isinstance(error, TimeoutError):
            return TaskError(
                f"The game has not answered for {self._peer.gettimeout():g} s. It may have "
                "stopped at an error in a script, or at a breakpoint. --timeout sets the wait."
            )
        return TaskError(f"The game {self._describe_exit()}.")


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        near = text[max(error.pos - _QUOTED, 0) : error.pos + _QUOTED]
        if _NOT_FINITE.match(text, error.pos):
            raise TaskError(
                f"The game sent NaN or infinity, in {near!r}. Look for a division by zero in its "
                "get_obs() or get_reward()."
            ) from None
        raise TaskError(f"The game's message is not JSON: {error.msg}, in {near!r}.") from None
    except (ValueError, RecursionError):
        raise TaskError(
            "The game's message is nested too deeply, or holds too long a number."
        ) from None
