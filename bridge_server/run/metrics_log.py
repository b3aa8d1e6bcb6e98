"""Write each iteration's result to metrics.jsonl and to TensorBoard. A full disk stops neither."""

import contextlib
import json
import logging
import math
import os
import time
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog

from bridge_server.run.run_directory import METRICS

logger = logging.getLogger(__name__)

MAX_UNWRITTEN_LINES = 10_000


class MetricsLog:
    def __init__(self, run_dir: Path) -> None:
        self._path = run_dir / METRICS
        self._unwritten: deque[bytes] = deque(maxlen=MAX_UNWRITTEN_LINES)
        self._events: EventsWriter | None = None
        self._logged_steps = 0

    def cut_back(self, iteration: int, env_steps: int) -> int:
        """Drop what came after a checkpoint, and return how many steps that was."""
        self._logged_steps = reached = env_steps
        if not self._path.exists():
            return 0
        with self._path.open("r+b") as file:
            kept = position = 0
            for line in file:
                position += len(line)
                with contextlib.suppress(ValueError, TypeError, KeyError):
                    result = json.loads(line)
                    reached = max(reached, result["env_steps"])
                    if line.endswith(b"\n") and result["iteration"] <= iteration:
                        kept = position
            file.truncate(kept)
        return reached - env_steps

    def lines(self) -> Iterator[dict[str, Any]]:
        """Those that have been written, less any that is garbled."""
        with contextlib.suppress(OSError), self._path.open("rb") as file:
            for line in file:
                with contextlib.suppress(ValueError, TypeError, KeyError):
                    if isinstance((result := json.loads(line))["env_steps"], int):
                        yield result

    def append(self, result: Mapping[str, Any]) -> None:
        was_failing = bool(self._unwritten)
        self._unwritten.append(json.dumps(result).encode() + b"\n")
        try:
            self._write_lines()
        except OSError as error:
            if not was_failing:
                logger.warning(
                    "Cannot write %s: %s. Training goes on, and the lines wait in memory.",
                    self._path,
                    error.strerror,
                )
        try:
            self._write_events(result)
        except OSError:
            self._close_events()  # Its last record may be torn, so the next goes to a new file.

    def close(self) -> None:
        if self._unwritten:
            with contextlib.suppress(OSError):
                self._write_lines()
        self._close_events()

    def _write_lines(self) -> None:
        data = b"".join(self._unwritten)
        with self._path.open("ab", buffering=0) as file:
            size = file.tell()
            try:
                while data:
                    data = data[file.write(data) :]
            except OSError:
                file.truncate(size)
                raise
        self._unwritten.clear()

    def _write_events(self, result: Mapping[str, Any]) -> None:
        # Not SummaryWriter: its thread dies on a full disk, and its queue then blocks for ever.
        if self._events is None:
            prefix = str(self._path.parent.absolute() / "events")
            self._events = EventsWriter(prefix, f".{os.getpid()}")
            # Tells TensorBoard to forget the steps that a resume lost.
            restart = SessionLog(status=SessionLog.START)
            self._events.write_event(
                Event(wall_time=time.time(), step=self._logged_steps + 1, session_log=restart)
            )
        event = Event(wall_time=time.time(), step=result["env_steps"])
        for tag, value in figures(result, "/").items():
            event.summary.value.add(tag=tag, simple_value=float(value))
        self._events.write_event(event)
        self._events.flush()
        self._logged_steps = result["env_steps"]

    def _close_events(self) -> None:
        if self._events is not None:
            with contextlib.suppress(OSError):
                self._events.close()
            self._events = None


def figures(result: Mapping[str, Any], separator: str = ".") -> dict[str, float]:
    """The finite numbers of a result, by their path in it."""
    found: dict[str, float] = {}
    for name, value in result.items():
        if isinstance(value, Mapping):
            found |= {f"{name}{separator}{k}": v for k, v in figures(value, separator).items()}
        elif isinstance(value, int | float) and math.isfinite(value):
            found[str(name)] = value
    return found
