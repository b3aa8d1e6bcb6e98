"""A run's directory: claimed by one server at a time, and never overwritten."""

import contextlib
import fcntl
import itertools
import os
import re
import time
from pathlib import Path

from bridge_client.errors import BridgeError
from bridge_server.checkpoints.disk import write_whole
from bridge_server.errors import ConfigError

ADDRESS = "address"
CONFIG = "config.yaml"
METRICS = "metrics.jsonl"
CHECKPOINTS = "checkpoints"
EPISODES = "episodes"
STEPS = ".steps"
CURVE = "learning_curve.png"


class RunDirectory:
    """Holds the directory's lock until it is closed. The lock ends with the process, too."""

    def __init__(self, path: Path | None, *, algo: str, resume: bool) -> None:
        self._created: list[Path] = []
        try:
            if path is None:
                path = self._make_new(algo)
            else:
                self._make(path)
            self._lock = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise ConfigError(
                f"Cannot use {path or 'runs'} for the run: {reason}. Choose another --run-dir."
            ) from None
        self.path = path
        try:
            self._claim(resume)
        except ConfigError:
            self.close()
            raise

    def _make(self, path: Path) -> None:
        missing = [each for each in (path, *path.parents) if not each.exists()]
        path.mkdir(parents=True, exist_ok=True)
        self._created += missing

    def _make_new(self, algo: str) -> Path:
        self._make(Path("runs"))
        name = re.sub(r"\W+", "-", algo.rpartition(":")[2].lower())[:40]
        stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
        for attempt in itertools.count(1):
            path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
            with contextlib.suppress(FileExistsError):
                path.mkdir()
                break
        self._created.insert(0, path)
        return path

    def _claim(self, resume: bool) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(
                f"Another server is using the run directory {self.path}. "
                "Stop that one first, or choose another --run-dir."
            ) from None
        except OSError:
            pass  # Some network file systems cannot lock a directory.
        names = (CONFIG, ADDRESS, METRICS, CHECKPOINTS)
        found = [name for name in names if os.path.lexists(self.path / name)]
        self._was_unused = not found
        if found and not resume:
            raise ConfigError(
                f"{self.path} already holds a run ({', '.join(found)}). "
                "Add --resume to carry on with it, or choose another --run-dir."
            )

    def read(self, name: str) -> str | None:
        try:
            return (self.path / name).read_text(encoding="utf-8", errors="replace")
        except OSError:
            return None

    def write(self, name: str, text: str, durable: bool = True) -> None:
        try:
            write_whole(self.path / name, lambda draft: draft.write_text(text, "utf-8"), durable)
        except OSError as error:
            raise BridgeError(f"Cannot write {self.path / name}: {error.strerror}.") from None

    def discard_if_empty(self) -> None:
        """Undo a new run that failed before it trained, so that the corrected call can run."""
        if not self._was_unused or (self.path / METRICS).exists():
            return
        with contextlib.suppress(OSError):
            (self.path / CHECKPOINTS).rmdir()
        if (self.path / CHECKPOINTS).exists():
            return
        with contextlib.suppress(OSError):
            for name in (ADDRESS, CONFIG, STEPS):
                (self.path / name).unlink(missing_ok=True)
            for directory in self._created:
                directory.rmdir()

    def close(self) -> None:
        os.close(self._lock)
