"""The hub's tap that records. A thread of its own does the writing."""

import io
import itertools
import logging
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Sequence

from bridge_client.errors import BridgeError
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Columns
from bridge_server.hub.arrival import Arrival
from bridge_server.hub.client import Lane
from bridge_server.hub.hub import Hub
from bridge_server.recording.directory import File, RecordingError, Unwritten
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
    """Records all that a hub's consumer takes from now on, until `close`, as files for `store`."""

    def __init__(self, store: Callable[[File], None], hub: Hub) -> None:
        self._store, self._hub = store, hub
        started, mark = time.strftime("%Y%m%d-%H%M%S", time.gmtime()), uuid.uuid4().hex[:8]
        self._names = (f"{started}-{mark}-{number:06}.parquet" for number in itertools.count())
        self._joiner = StepJoiner(mark)
        self._changed = threading.Condition()
        # These hold what is being written, too.
        self._steps: list[Step] = []
        self._files: deque[File] = deque()
        self._bytes = self._step_bytes = 0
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
            self._step_bytes += size
            self._hold(size)

    def add(self, file: File) -> None:
        """Takes one that a runner's recorder has made."""
        with self._changed:
            self._files.append(file)
            self._hold(len(file.data))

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
        # A runner's last files may have come twice.
        steps = len(self._steps) + sum({file.name: file.steps for file in self._files}.values())
        if steps:
            raise RecordingError(f"{self._problem} {steps:,} steps are not recorded.")

    def _hold(self, size: int) -> None:
        self._bytes += size
        if self._is_due():
            self._changed.notify_all()
        while self._bytes >= _MOST_FILES_BEHIND * FILE_BYTES:
            if self._problem is not None:
                return self._hub.fail(self._problem)
            self._changed.wait()

    def _keep_writing(self) -> None:
        is_last = False
        while not is_last:
            with self._changed:
                self._changed.wait_for(self._is_due, FILE_SECONDS)
                is_last = self._closing
            problem = self._write()
            if isinstance(problem, Unwritten) and self._problem is None and not is_last:
                logger.warning("%s The steps are kept, for the next try.", problem)
            with self._changed:
                self._problem = problem
                self._changed.notify_all()

    def _is_due(self) -> bool:
        is_ready = self._bytes >= FILE_BYTES or bool(self._files)
        return self._closing or (is_ready and self._problem is None)

    def _write(self) -> BridgeError | None:
        try:
            self._encode()
            while self._files:
                self._store(self._files[0])
                with self._changed:
                    self._bytes -= len(self._files.popleft().data)
        except Unwritten as error:
            return error
        except Exception as error:  # No later try would fare better.
            fatal = error if isinstance(error, BridgeError) else RecordingError(repr(error))
            self._hub.fail(fatal)
            return fatal
        return None

    def _encode(self) -> None:
        """Turns the steps so far into a file."""
        with self._changed:
            steps, size = list(self._steps), self._step_bytes
        files = [_as_file(next(self._names), steps, self._hub.declaration)] if steps else []
        with self._changed:
            del self._steps[: len(steps)]
            self._files += files
            self._step_bytes -= size
            self._bytes += sum(len(file.data) for file in files) - size


def _as_file(name: str, steps: list[Step], declaration: Declaration | None) -> File:
    from pyarrow import parquet

    from bridge_server.recording.table import to_table

    assert declaration is not None
    parquet.write_table(to_table(steps, declaration), data := io.BytesIO(), compression="zstd")
    return File(name, data.getvalue(), len(steps), declaration)
