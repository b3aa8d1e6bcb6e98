"""The hub's tap that records. A thread of its own does the writing."""

import itertools
import logging
import os
import threading
import time
import uuid
from collections.abc import Sequence
from pathlib import Path

from bridge_client.errors import BridgeError
from bridge_client.transport.channel import FilePath
from bridge_client.wire.layout import Columns
from bridge_server.checkpoints.disk import write_whole
from bridge_server.hub.arrival import Arrival
from bridge_server.hub.client import Lane
from bridge_server.hub.hub import Hub
from bridge_server.recording.directory import RecordingError, claim
from bridge_server.recording.steps import Step, StepJoiner

logger = logging.getLogger(__name__)

# A file is written when this much time has passed, or this much memory is held.
FILE_SECONDS = 10.0
FILE_BYTES = 32 * 2**20
# Simulators wait for a disk that is this many files behind.
_MOST_FILES_BEHIND = 4
# What a row holds in Python objects, besides its observation.
_ROW_BYTES = 1500


class Recorder:
    """Records all that a hub's consumer takes from now on, until `close`.

    Any number of them can add to one directory, at once or one after another.
    """

    def __init__(self, directory: FilePath, hub: Hub) -> None:
        self._directory, self._hub = Path(directory).absolute(), hub
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise RecordingError(f"Cannot record to {directory}: {error.strerror}.") from None
        if not os.access(self._directory, os.W_OK):
            raise RecordingError(f"Cannot record to {directory}: no permission to write.")
        started, mark = time.strftime("%Y%m%d-%H%M%S", time.gmtime()), uuid.uuid4().hex[:8]
        self._names = (f"{started}-{mark}-{number:06}.parquet" for number in itertools.count())
        self._joiner = StepJoiner(mark)
        self._changed = threading.Condition()
        # Both count what is being written, too.
        self._steps: list[Step] = []
        self._bytes = 0
        self._problem: BridgeError | None = None
        self._closing = False
        self._writer = threading.Thread(target=self._keep_writing, name="recorder", daemon=True)
        self._writer.start()
        hub.add_tap(self)

    def arrived(self, arrival: Arrival) -> None:
        size = sum(
            _ROW_BYTES * len(block.lanes) + sum(column.nbytes for column in block.observations)
            for block in arrival.blocks
        )
        steps = self._joiner.arrived(arrival)
        with self._changed:
            self._steps += steps
            self._bytes += size
            if self._bytes >= FILE_BYTES and self._problem is None:
                self._changed.notify_all()
            while self._bytes >= _MOST_FILES_BEHIND * FILE_BYTES:
                if self._problem is not None:
                    return self._hub.fail(self._problem)
                self._changed.wait()

    def answered(self, lanes: Sequence[Lane], actions: Columns) -> None:
        self._joiner.answered(lanes, actions)

    def close(self) -> None:
        """Writes the rest, and raises if any step could not be written."""
        if self._closing:
            return
        self._hub.remove_tap(self)
        with self._changed:
            self._steps += self._joiner.close()
            self._closing = True
            self._changed.notify_all()
        self._writer.join()
        if self._steps:
            raise RecordingError(f"{self._problem} {len(self._steps):,} steps are not recorded.")

    def _keep_writing(self) -> None:
        is_last = False
        while not is_last:
            with self._changed:
                self._changed.wait_for(self._is_due, FILE_SECONDS)
                is_last, steps, size = self._closing, list(self._steps), self._bytes
            problem = self._write(steps) if steps else None
            if problem is not None and self._problem is None and not is_last:
                logger.warning("%s The steps are kept, for the next try.", problem)
            with self._changed:
                self._problem = problem
                if problem is None:
                    del self._steps[: len(steps)]
                    self._bytes -= size
                self._changed.notify_all()
            del steps

    def _is_due(self) -> bool:
        return self._closing or (self._bytes >= FILE_BYTES and self._problem is None)

    def _write(self, steps: list[Step]) -> BridgeError | None:
        try:
            from pyarrow import parquet

            from bridge_server.recording.table import to_table

            declaration = self._hub.declaration
            assert declaration is not None
            claim(self._directory, declaration)
            table = to_table(steps, declaration)
            write_whole(
                self._directory / next(self._names),
                lambda draft: parquet.write_table(table, draft, compression="zstd"),
            )
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno else error
            return RecordingError(f"Cannot record to {self._directory}: {reason}.")
        except Exception as error:  # No later try would fare better.
            fatal = error if isinstance(error, BridgeError) else RecordingError(repr(error))
            self._hub.fail(fatal)
            return fatal
        return None
