"""Runs calls in another process. A process holds one Gazebo, and only a new one is clean."""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bridge_client.adapters.gazebo import installation
from bridge_client.adapters.gazebo.simulation import bindings
from bridge_client.errors import BridgeError, TaskError


class Crash(TaskError):
    """A worker's process has died."""


class Worker:
    """Holds one object in a process of its own, and calls its methods."""

    def __init__(self, start_method: str) -> None:
        """Start it early: it takes two idle seconds to be ready for a world."""
        context: Any = multiprocessing.get_context(start_method)
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,))
        self._process.start()
        theirs.close()

    def hold(self, make: Callable[[], Any], *, viewed: bool = False) -> None:
        """`viewed` keeps it in this process's partition, where Gazebo's window looks."""
        self._post((make, viewed))

    def send(self, method: str, *arguments: Any) -> None:
        """Starts a call, which `receive` ends. Several workers can so run at once."""
        self._post((method, arguments))

    def receive(self) -> Any:
        try:
            error, value = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise self._death() from None
        if error:
            raise TaskError(error)
        return value

    def call(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive()

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def _post(self, message: tuple[Any, Any]) -> None:
        try:
            self._pipe.send(message)
        except ConnectionError:
            raise self._death() from None

    def _death(self) -> Crash:
        self._process.join()
        return Crash(describe_death(self._process.exitcode))


def describe(error: BaseException) -> str:
    """An error as the command reports it. One that is not ours also prints its traceback."""
    if isinstance(error, BridgeError):
        return f"{_user_line(error)}{error}"
    traceback.print_exception(error)
    return f"{_user_line(error)}{type(error).__name__}: {error}"


def describe_death(status: int) -> str:
    how = f"was ended by {signal.Signals(-status).name}" if status < 0 else f"exited with {status}"
    return f"Gazebo {how}. Any message of its is above."


def _user_line(error: BaseException) -> str:
    """The last line of the user's own Python on the way to the error, as a prefix."""
    package = str(Path(__file__).parents[2])
    lines = [
        f"{frame.filename}:{frame.lineno}: "
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((package, sys.prefix, sys.base_prefix, "<"))
    ]
    return lines[-1] if lines else ""


def _serve(pipe: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent gets it too, and ends this.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_follow_parent, daemon=True).start()
    bindings.start_discovery()
    held = None
    try:
        make, viewed = pipe.recv()
        if not viewed:
            os.environ["GZ_PARTITION"] = installation.new_partition()
        while True:
            method, arguments = pipe.recv()
            try:
                held = held or make()
                answer = "", getattr(held, method)(*arguments)
            except (Exception, SystemExit) as error:
                answer = describe(error), None
            sys.stdout.flush()
            pipe.send(answer)
    except (EOFError, ConnectionError):
        os._exit(0)  # Gazebo's threads can crash or hang an interpreter that shuts down.


def _follow_parent() -> None:
    parent: Any = multiprocessing.parent_process()
    parent.join()
    os._exit(0)
