"""A recording's directory: its description, and files that appear whole or not at all."""

import errno
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from bridge_client.errors import BridgeError
from bridge_client.transport.channel import FilePath
from bridge_client.wire.declaration import Declaration
from bridge_server.checkpoints import declaration_from_json, declaration_to_json
from bridge_server.checkpoints.disk import write_whole
from bridge_server.errors import CheckpointError, ConfigError

FORMAT = 1
# Parquet readers pass over names that start with an underscore or a dot.
DESCRIPTION = "_recording.json"
METADATA_KEY = b"bridge.recording"
# Room for a run's metrics, its picture and the text of its checkpoints.
_LEAST_ROOM = 2**20


class RecordingError(BridgeError):
    """A recording could not be read or written."""


class Unwritten(RecordingError):
    """The disk has not taken a file, as when it is full."""


class File(NamedTuple):
    name: str
    data: bytes
    steps: int
    declaration: Declaration


class Directory:
    """Any number can add to one. `room` gives the bytes that must stay free for checkpoints."""

    def __init__(self, path: FilePath, room: Callable[[], int] = lambda: 0) -> None:
        self._path, self._room = Path(path).absolute(), room
        try:
            self._path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise RecordingError(f"Cannot record to {path}: {error.strerror}.") from None
        if not os.access(self._path, os.W_OK):
            raise RecordingError(f"Cannot record to {path}: no permission to write.")

    def store(self, file: File) -> None:
        """Raises Unwritten if a later try may succeed."""
        try:
            if shutil.disk_usage(self._path).free < len(file.data) + self._room() + _LEAST_ROOM:
                raise OSError(errno.ENOSPC, "")
            _claim(self._path, file.declaration)
            write_whole(self._path / file.name, lambda draft: draft.write_bytes(file.data))
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno else error
            raise Unwritten(f"Cannot record to {self._path}: {reason}.") from None


def describe(declaration: Declaration) -> bytes:
    content = {"format": FORMAT, "spaces": declaration_to_json(declaration)}
    return json.dumps(content, indent=1).encode()


def read_description(text: bytes, source: Path) -> Declaration:
    try:
        content = json.loads(text)
        if content["format"] != FORMAT:
            raise RecordingError(
                f"{source} has format {content['format']!r}, and this release reads format "
                f"{FORMAT}. Upgrade rllib-bridge."
            )
        return declaration_from_json(content["spaces"]).canonical()
    except (CheckpointError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise RecordingError(f"{source} does not describe a recording: {error!r}") from None


def files_of(recording: FilePath) -> list[Path]:
    """Takes a recording, one of its files, or the directory of the run that made it."""
    path = Path(recording).expanduser()
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise ConfigError(f"There is no recording at {path}.")
    directory = path / "episodes" if (path / "episodes").is_dir() else path
    files = sorted(file for file in directory.glob("*.parquet") if file.name[0] not in "._")
    if not files:
        raise ConfigError(f"{directory} holds no .parquet file. Make some with --record.")
    return files


def recorded_spaces(recording: FilePath) -> Declaration:
    return spaces_of_file(files_of(recording)[0])


def spaces_of_file(file: Path) -> Declaration:
    """A file that pandas has written anew has lost its own description."""
    import pyarrow
    from pyarrow import parquet

    try:
        own = (parquet.read_schema(file).metadata or {}).get(METADATA_KEY)
        if own is not None:
            return read_description(own, file)
        if not (shared := file.with_name(DESCRIPTION)).exists():
            raise RecordingError(
                f"{file} does not say what its spaces are. If you made it from a recording, copy "
                f"that one's {DESCRIPTION} to {file.parent}."
            )
        return read_description(shared.read_bytes(), shared)
    except (OSError, pyarrow.ArrowException) as error:
        raise RecordingError(f"Cannot read {file}: {error}") from None


def _claim(directory: Path, declaration: Declaration) -> None:
    """Describes a new recording, or makes sure that an earlier one has the same spaces."""
    path = directory / DESCRIPTION
    if not path.exists():
        write_whole(path, lambda draft: draft.write_bytes(describe(declaration)))
    elif found := read_description(path.read_bytes(), path).difference(declaration):
        raise RecordingError(f"{directory} holds a recording with other spaces. {found}.")
