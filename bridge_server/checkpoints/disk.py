"""Writing that survives a power cut."""

import contextlib
import errno
import fcntl
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path


def sync(path: Path) -> None:
    """Waits until a file's bytes, or a directory's names, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Not every file system can.
            raise
    finally:
        os.close(descriptor)


def write_file(path: Path, data: bytes) -> None:
    path.write_bytes(data)
    sync(path)


def share(source: Path, target: Path) -> None:
    """Gives a file a second name, or copies it where the file system cannot."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
        sync(target)


def write_whole(path: Path, write: Callable[[Path], object], durable: bool = True) -> None:
    """Has `write` fill a draft. Readers, even after a kill, see the old file or the new."""
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        write(draft)
        if durable:
            sync(draft)
        draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


@contextlib.contextmanager
def made_directory(path: Path) -> Iterator[None]:
    """Makes a directory with its parents, and takes back what it made if the block fails."""
    missing = [each for each in (path, *path.parents) if not each.exists()]
    try:
        path.mkdir(parents=True, exist_ok=True)
        for each in missing:
            with contextlib.suppress(PermissionError):  # A parent may be writable but unreadable.
                sync(each.parent)
        yield
    except BaseException:
        for each in missing:
            with contextlib.suppress(OSError):
                each.rmdir()
        raise


@contextlib.contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Makes writers take turns. The lock ends with the process, too."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # Some network file systems cannot lock a directory.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
