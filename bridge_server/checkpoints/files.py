"""Writing and reading one checkpoint.

No portable call swaps two directories, so a checkpoint is replaced from within. Its new files go
into `.writing`, and the one rename of that to `.written` commits them. They then move up, and
until they all have, readers prefer those in `.written`.
"""

import contextlib
import hashlib
import logging
import os
import shutil
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from bridge_server.checkpoints import disk, manifest
from bridge_server.checkpoints.manifest import MANIFEST, Manifest, damaged, read_manifest
from bridge_server.errors import CheckpointError

logger = logging.getLogger(__name__)

# A part whose name starts so is a segment of a replay buffer. The same name means the same content,
# so checkpoints share its file. Damage to it would hit them all, and so costs only that segment.
SEGMENT_PREFIX = "replay_"
_WRITING = ".writing"
_WRITTEN = ".written"
_RLLIB_FILES = ("rllib_checkpoint.json", "algorithm_state.pkl", "class_and_ctor_args.pkl")


@dataclass
class Checkpoint:
    content: dict[str, Any]
    tensors: dict[str, dict[str, np.ndarray]]
    # Parts that are left out of `tensors`, for the writer to take from an earlier checkpoint.
    unchanged: list[str] = field(default_factory=list)


def held_segments(directory: str | os.PathLike[str]) -> dict[str, dict[str, Any]]:
    """Those that a checkpoint can pass on, as its manifest lists them. It need not exist."""
    directory, held = Path(directory), {}
    with contextlib.suppress(CheckpointError):
        for part, listed in read_manifest(_current(directory, MANIFEST)).parts.items():
            file = _current(directory, _file_name(part))
            with contextlib.suppress(OSError):
                if part.startswith(SEGMENT_PREFIX) and file.stat().st_size == listed["bytes"]:
                    held[part] = listed
    return held


def write_checkpoint(
    path: str | os.PathLike[str],
    checkpoint: Checkpoint,
    earlier: str | os.PathLike[str] | None = None,
) -> None:
    """Writes a checkpoint whole or not at all. Other files beside a former one are kept."""
    path = Path(path)
    tensors = {part: _storable(part, arrays) for part, arrays in checkpoint.tensors.items()}
    try:
        _check_replaceable(path)
        with disk.made_directory(path), disk.locked(path):
            _move_up(path)
            _commit(path, replace(checkpoint, tensors=tensors), Path(earlier or path))
            with contextlib.suppress(OSError):  # It is readable already; the next write retries.
                _move_up(path)
    except (OSError, SafetensorError) as error:
        reason = getattr(error, "strerror", None) or error
        raise CheckpointError(f"Cannot write the checkpoint {path}: {reason}.") from None


def read_checkpoint(
    path: str | os.PathLike[str], parts: Collection[str] | None = None
) -> Checkpoint:
    """Reads and verifies a checkpoint, with those of `parts` that it has; by default, all."""
    while True:
        seen = _version(Path(path))
        try:
            checkpoint = _read(_locate(Path(path)), parts)
        except CheckpointError:
            if _version(Path(path)) == seen:
                raise
        else:
            if _version(Path(path)) == seen:
                return checkpoint
        # A running trainer replaced it meanwhile.


def verify_checkpoint(directory: Path) -> None:
    """Checks every file that a resume needs, without holding the tensors in memory."""
    for part, expected in read_manifest(_current(directory, MANIFEST)).parts.items():
        if not part.startswith(SEGMENT_PREFIX):
            _verified_file(directory, part, expected)


def holds_checkpoint(directory: Path) -> bool:
    """Whether this is a checkpoint of ours, sound or not."""
    try:
        return manifest.KIND.encode() in _current(directory, MANIFEST).read_bytes()
    except OSError:
        return False


def _storable(part: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    if not manifest.PART_NAME.fullmatch(part):
        raise CheckpointError(f"Expected a part's name to be a lower-case word, got {part!r}.")
    # Safetensors takes an array's memory as it lies, whatever its strides.
    stored = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    for name, array in stored.items():
        if array.dtype.kind not in "biuf":
            raise CheckpointError(f'{part}["{name}"]: expected numbers, got {array.dtype}.')
        if part == "weights" and not np.isfinite(array).all():
            raise CheckpointError(
                f'No checkpoint was written: weights["{name}"] holds NaN or infinity. '
                "Carry on from an earlier checkpoint, perhaps with a lower learning rate."
            )
    return stored


def _check_replaceable(path: Path) -> None:
    if not os.path.lexists(path) or holds_checkpoint(path):
        return
    if not path.is_dir() or set(os.listdir(path)) - {_WRITING, _WRITTEN}:
        if holds_checkpoint(path):  # Another writer has just finished.
            return
        raise CheckpointError(
            f"Cannot write a checkpoint to {path}: it exists and is not a checkpoint. "
            "Choose a new or empty directory."
        )


def _commit(path: Path, checkpoint: Checkpoint, earlier: Path) -> None:
    draft = path / _WRITING
    shutil.rmtree(draft, ignore_errors=True)
    try:
        draft.mkdir()
        parts, held = {}, held_segments(earlier) if checkpoint.unchanged else {}
        for part in checkpoint.unchanged:
            if part not in held:
                raise CheckpointError(f"Cannot write the checkpoint {path}: {earlier} has changed.")
            disk.share(_current(earlier, _file_name(part)), draft / _file_name(part))
            parts[part] = held[part]
        for part, arrays in checkpoint.tensors.items():
            file = draft / _file_name(part)
            save_file(arrays, file)
            with contextlib.suppress(OSError):  # Safetensors ignores the umask.
                file.chmod(draft.stat().st_mode & 0o666)
            disk.sync(file)
            parts[part] = _measure(file)
        disk.write_file(draft / MANIFEST, Manifest(checkpoint.content, parts).encode())
        disk.sync(draft)
        draft.rename(path / _WRITTEN)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    disk.sync(path)


def _move_up(path: Path) -> None:
    written = path / _WRITTEN
    if not written.exists():
        return
    if (written / MANIFEST).exists():
        for part in _part_names(path / MANIFEST) - _part_names(written / MANIFEST):
            (path / _file_name(part)).unlink(missing_ok=True)
    for name in sorted(os.listdir(written), key=lambda name: name == MANIFEST):
        (written / name).replace(path / name)
        (written / name).unlink(missing_ok=True)  # Renaming one link onto another leaves both.
    disk.sync(path)
    written.rmdir()


def _part_names(file: Path) -> set[str]:
    try:
        return set(read_manifest(file).parts)
    except CheckpointError:
        return set()


def _file_name(part: str) -> str:
    return f"{part}.safetensors"


def _current(directory: Path, name: str) -> Path:
    committed = directory / _WRITTEN / name
    return committed if os.path.exists(committed) else directory / name


def _measure(file: Path) -> dict[str, Any]:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(2**20):
            digest.update(block)
        return {"bytes": stream.tell(), "sha256": digest.hexdigest()}


def _version(path: Path) -> list[Any]:
    """A value that changes whenever a writer takes a step that a reader could notice."""
    version: list[Any] = []
    for directory in _candidates(path):
        version.append(os.path.realpath(directory))
        with contextlib.suppress(OSError):
            version.append(sorted(os.listdir(directory / _WRITTEN)))
        with contextlib.suppress(OSError):
            version.append(_current(directory, MANIFEST).read_bytes())
    return version


def _candidates(path: Path) -> tuple[Path, ...]:
    return path, path / "latest", path / "checkpoints" / "latest"


def _locate(path: Path) -> Path:
    for directory in _candidates(path):
        if os.path.exists(_current(directory, MANIFEST)):
            return Path(os.path.realpath(directory)) if directory.is_symlink() else directory
    if path.name == MANIFEST and os.path.isfile(path):
        return path.parent
    if path.name in _RLLIB_FILES or any(os.path.exists(path / name) for name in _RLLIB_FILES):
        raise CheckpointError(
            f"{path} is one of RLlib's own checkpoints. Convert it first: "
            f"bridge-server import {path} -o CHECKPOINT"
        )
    try:
        os.listdir(path)
        problem = f"it has no {MANIFEST} and no checkpoints/latest"
    except OSError as error:
        problem = str(error.strerror)
        if os.path.islink(path):
            problem = f"it is a link to {os.readlink(path)}, which cannot be opened"
    raise CheckpointError(
        f"No checkpoint at {path}: {problem}. Give a checkpoint's directory, or a run's."
    )


def _read(directory: Path, parts: Collection[str] | None) -> Checkpoint:
    content, listed = read_manifest(_current(directory, MANIFEST))
    tensors, problems = {}, []
    for part, expected in listed.items():
        if parts is None or part in parts:
            try:
                tensors[part] = _load(_verified_file(directory, part, expected))
            except CheckpointError as error:
                if not part.startswith(SEGMENT_PREFIX) or isinstance(error, manifest.Unreadable):
                    raise
                problems.append(error)
    if problems:
        logger.warning("The replay buffer lacks %d of its files. %s", len(problems), problems[0])
    return Checkpoint(content, tensors)


def _load(file: Path) -> dict[str, np.ndarray]:
    try:
        arrays = load_file(file)
    # The last three are NumPy's, for a dtype or a shape that it lacks.
    except (OSError, SafetensorError, AttributeError, TypeError, ValueError) as error:
        raise damaged(file, str(error)) from None
    return {name: np.require(array, None, "W") for name, array in arrays.items()}


def _verified_file(directory: Path, part: str, expected: dict[str, Any]) -> Path:
    file = _current(directory, _file_name(part))
    try:
        found = _measure(file)
    except OSError as error:
        raise manifest.unreadable(file, error) from None
    if found["bytes"] != expected["bytes"]:
        raise damaged(file, f"expected {expected['bytes']:,} bytes, found {found['bytes']:,}")
    if found != expected:
        raise damaged(file, "its checksum does not match")
    return file
