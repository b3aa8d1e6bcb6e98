"""Starts a game, or waits for one that the editor starts, and ends it again."""

import contextlib
import logging
import os
import re
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from bridge_client.adapters.godot.frames import Frames
from bridge_client.errors import TaskError

logger = logging.getLogger("bridge_client")

# The plug-in dials this address and no other.
_HOST = "127.0.0.1"
_POLL_S = 0.1
_EXIT_S = 3.0
_PROJECT = "project.godot"
_PROGRAMS = {3: ("godot3-server", "godot3", "godot"), 4: ("godot4", "godot")}


def game_command(game: str, godot: str | None, *, window: bool) -> list[str]:
    """What runs an exported game, a pack or a project."""
    path = Path(game).expanduser().absolute()
    if not path.exists():
        raise TaskError(f"{game}: there is no such file or folder.")
    if path.suffix == ".app":
        path = next((path / "Contents/MacOS").glob("*"), path)
    if path.is_dir() or path.name == _PROJECT:
        project = path / _PROJECT if path.is_dir() else path
        if not project.is_file():
            raise TaskError(f"{game} has no {_PROJECT}. Name a project, or an exported game.")
        version = 3 if re.search(rb"^config_version=4\b", project.read_bytes(), re.M) else 4
        return [_program(godot, version, window), "--path", str(project.parent)]
    if path.suffix == ".pck":
        return [_program(godot, 4, window), "--main-pack", str(path)]
    if godot is not None:
        raise TaskError(f"--godot runs a project or a .pck file, and {game} is neither.")
    if not os.access(path, os.X_OK):
        raise TaskError(f"{game} is not executable. If it is an exported game, run chmod +x on it.")
    return [str(path)]


@contextlib.contextmanager
def connected(command: Sequence[str] | None, port: int, timeout_s: float) -> Iterator[Frames]:
    """With a `command`, the port may be 0 for a free one."""
    with contextlib.ExitStack() as stack:
        with _listen(port) as listener:
            port, process = listener.getsockname()[1], None
            if command is None:
                logger.warning("Waiting for a game at %s:%d. Press Play in Godot.", _HOST, port)
            else:
                process = stack.enter_context(_running([*command, f"--port={port}"]))
            peer = stack.enter_context(_accept(listener, process, timeout_s))
        frames = Frames(peer, timeout_s, lambda: _describe_exit(process))
        try:
            yield frames
        finally:
            with contextlib.suppress(TaskError, subprocess.TimeoutExpired):
                peer.settimeout(_EXIT_S)
                frames.send("close")
                if process is not None:
                    process.wait(_EXIT_S)


def _program(given: str | None, version: int, window: bool) -> str:
    names = [name for name in _PROGRAMS[version] if not (window and name.endswith("-server"))]
    for name in [given] if given else names:
        if found := shutil.which(name):
            return found
    if given:
        raise TaskError(f'--godot: the program "{given}" was not found.')
    raise TaskError(
        f"This needs Godot {version}, and PATH has none of {', '.join(names)}. Name it with "
        "--godot PROGRAM, or export the game and name that."
    )


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        raise TaskError(
            f"Cannot listen at {_HOST}:{port}: {os.strerror(error.errno or 0)}. Another trainer "
            "may be waiting for a game. End that, or choose another --port."
        ) from None


@contextlib.contextmanager
def _running(command: list[str]) -> Iterator["subprocess.Popen[bytes]"]:
    try:
        # Its output goes to standard error, so that --json stays readable.
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=2)
    except OSError as error:
        raise TaskError(f"{command[0]} could not be started: {error.strerror}.") from None
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def _accept(
    listener: socket.socket, process: "subprocess.Popen[bytes] | None", timeout_s: float
) -> socket.socket:
    listener.settimeout(_POLL_S)
    until = time.monotonic() + timeout_s
    while True:
        with contextlib.suppress(TimeoutError):
            return listener.accept()[0]
        if process is not None and process.poll() is not None:
            raise TaskError(f"Before it connected, the game {_describe_exit(process)}.")
        if time.monotonic() > until:
            raise TaskError(
                f"No game connected to port {listener.getsockname()[1]} within {timeout_s:g} s. "
                "Its main scene needs a Sync node whose control mode is Training."
            )


def _describe_exit(process: "subprocess.Popen[bytes] | None") -> str:
    if process is not None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            status = process.wait(_EXIT_S)
            ending = (
                f"was killed by signal {-status}" if status < 0 else f"quit with status {status}"
            )
            return f"{ending}. Its own output, above, may say why"
    return "has quit, or closed its connection"
