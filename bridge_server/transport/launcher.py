"""Start simulators, show their output, restart them, and leave none behind."""

import contextlib
import logging
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import IO

from bridge_server.errors import ConfigError, SimulatorFailed
from bridge_server.transport import process_group

logger = logging.getLogger(__name__)

MAX_FAILED_STARTS = 4
FIRST_DELAY_S = 0.25
LONGEST_DELAY_S = 8.0
STEADY_S = 30.0
STEPS_BEFORE_A_CRASH = 20  # Fewer, and it is a crash at the first actions, not bad luck.
QUOTED_LINES = 20
LINE_BYTES = 2000
BURST_LINES = 100
BURST_S = 10.0

_SHELL_SYNTAX = re.compile(r"[|&;<>()$`*?~#\[{\n]|^\s*(\w+=|exec\s)")
_CANNOT_RUN = (126, 127)  # The shell's statuses for "not executable" and "not found".


class Launcher:
    """Keeps `copies` of a command running until it is closed.

    A copy that ends is started again. After several starts in a row that came to nothing,
    `on_failure` is called once, from another thread. `progress` counts the steps that the server
    has received. `on_crash` gets the number of a copy that ended with an error, and the reason. The
    copies are numbered from `first_index`.
    """

    def __init__(
        self,
        command: str | Sequence[str],
        *,
        copies: int,
        environment: Mapping[str, str],
        on_failure: Callable[[SimulatorFailed], None],
        progress: Callable[[], int],
        on_crash: Callable[[int, str], None] = lambda index, reason: None,
        first_index: int = 0,
    ) -> None:
        self._environment = {"PYTHONUNBUFFERED": "1", **os.environ, **environment}
        self._environment["PATH"] = _search_path(self._environment)
        self._arguments = _arguments(command, self._environment["PATH"])
        self._title = command if isinstance(command, str) else shlex.join(self._arguments)
        self._on_failure, self._on_crash = on_failure, on_crash
        self._progress = progress
        self._stopping = threading.Event()
        self._lock = threading.Lock()
        self._running: dict[int, subprocess.Popen[bytes]] = {}
        self._threads = [
            threading.Thread(
                target=self._keep_running, args=(n,), name=f"simulator-{n}", daemon=True
            )
            for n in range(first_index, first_index + copies)
        ]
        for thread in self._threads:
            thread.start()

    def stop_restarting(self) -> None:
        """From now on, a simulator that ends stays ended."""
        self._stopping.set()

    def close(self, grace_s: float = 3.0) -> None:
        """Give the simulators `grace_s` to end by themselves, then send TERM, then KILL."""
        self.stop_restarting()
        try:
            self._join(grace_s)
        finally:
            with self._lock:
                for process in self._running.values():
                    _end_simulator(process)
        self._join(3 * process_group.TERM_GRACE_S)
        with self._lock:
            for process in self._running.values():
                _kill_group(process)

    def _join(self, timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(max(0.0, deadline - time.monotonic()))

    def _keep_running(self, index: int) -> None:
        failed_starts = 0
        delay_s = FIRST_DELAY_S
        while True:
            output = _Output(index, self._environment.get("BRIDGE_TOKEN"))
            began, before = time.monotonic(), self._progress()
            try:
                status = self._run_once(index, output)
            except OSError as error:
                return self._give_up(f"could not be started: {error}.")
            if status is None or self._stopping.is_set():
                return
            steady = time.monotonic() - began >= STEADY_S
            enough = 1 if steady or status == 0 else STEPS_BEFORE_A_CRASH
            worked = self._progress() - before >= enough
            failed_starts = 0 if worked else failed_starts + 1
            ending = _describe(status)
            if status != 0:
                self._on_crash(index, f"It {ending}.{output.quote_last()}")
            if failed_starts and status in _CANNOT_RUN:
                return self._give_up(f"could not be started: it {ending}.{output.quote()}")
            if failed_starts >= MAX_FAILED_STARTS:
                advice = " It should keep playing episodes." if status == 0 else ""
                return self._give_up(
                    f"ended right after its start {failed_starts} times in a row. "
                    f"The last time it {ending}.{advice}{output.quote()}"
                )
            if steady or (worked and status == 0):
                delay_s = FIRST_DELAY_S
            if status == 0:
                logger.debug("Simulator %d %s. Starting it again.", index, ending)
            else:
                unseen = "" if logger.isEnabledFor(logging.INFO) else output.quote()
                logger.warning("Simulator %d %s. Starting it again.%s", index, ending, unseen)
            if self._stopping.wait(delay_s):
                return
            delay_s = min(2 * delay_s, LONGEST_DELAY_S)

    def _run_once(self, index: int, output: "_Output") -> int | None:
        with self._lock:
            if self._stopping.is_set():
                return None
            process = self._running[index] = subprocess.Popen(
                [sys.executable, "-I", "-S", process_group.__file__, *self._arguments],
                env={**self._environment, "BRIDGE_SIM_INDEX": str(index)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # Ctrl-C in the terminal is for the server alone.
            )
        reader = threading.Thread(target=output.relay, args=(process.stdout,), daemon=True)
        reader.start()
        status = process.wait()
        with self._lock:
            del self._running[index]
            _end_simulator(process)
            _kill_group(process)  # In case its leader was killed.
        reader.join(process_group.TERM_GRACE_S)
        return status

    def _give_up(self, reason: str) -> None:
        with self._lock:
            if self._stopping.is_set():
                return
            self._stopping.set()
        self._on_failure(SimulatorFailed(f"The simulator `{self._title}` {reason}"))


class _Output:
    """Logs what one simulator prints, without flooding the terminal, and keeps the last lines."""

    def __init__(self, index: int, token: str | None) -> None:
        self._index = index
        self._token = (token or "").strip()
        self._last: deque[str] = deque(maxlen=QUOTED_LINES)
        self._hidden = 0

    def relay(self, stream: IO[bytes]) -> None:
        burst_began, shown = time.monotonic(), 0
        with stream:
            for data in iter(lambda: stream.readline(LINE_BYTES), b""):
                line = data.decode(errors="replace").rstrip()
                if not line:
                    continue
                if self._token:  # As when a script prints its environment.
                    line = line.replace(self._token, "[token]")
                self._last.append(line)
                if time.monotonic() - burst_began > BURST_S:
                    self._report_hidden()
                    burst_began, shown = time.monotonic(), 0
                if shown < BURST_LINES:
                    shown += 1
                    self._show(line)
                else:
                    self._hidden += 1
        # The end of a long output is where the error is.
        ending = list(self._last)[-self._hidden :] if self._hidden else []
        self._hidden -= len(ending)
        self._report_hidden()
        for line in ending:
            self._show(line)

    def quote(self) -> str:
        if not self._last:
            return " It printed nothing."
        return "\n    ".join([" Its last output:", *self._last])

    def quote_last(self) -> str:
        return f" Its last output: {self._last[-1]}" if self._last else ""

    def _show(self, line: str) -> None:
        logger.info("simulator %d | %s", self._index, line)

    def _report_hidden(self) -> None:
        if self._hidden:
            self._show(f"({self._hidden:,} lines not shown; redirect them with `> FILE`)")
            self._hidden = 0


def check_command(command: str | Sequence[str]) -> None:
    """Looks the program up as a Launcher will, without starting it."""
    _arguments(command, _search_path(os.environ))


def _search_path(environment: Mapping[str, str]) -> str:
    # Ours last, so that a name means what it means in the user's shell.
    return os.pathsep.join([environment.get("PATH") or os.defpath, os.path.dirname(sys.executable)])


def _arguments(command: str | Sequence[str], path: str) -> list[str]:
    if isinstance(command, str):
        if _SHELL_SYNTAX.search(command):
            # bash first, for the `source setup.bash && ...` of ROS and conda.
            return [shutil.which("bash", path=path) or "/bin/sh", "-c", command]
        try:
            words = shlex.split(command)
        except ValueError as error:
            raise ConfigError(f"sim: cannot split `{command}` into words: {error}.") from None
    elif isinstance(command, Sequence):
        words = [str(word) for word in command]
    else:
        raise ConfigError(f"sim: expected a command as text or a list of words, got {command!r}.")
    if not words:
        raise ConfigError("sim: the command is empty.")
    program = words[0]
    if shutil.which(program, path=path):
        return words
    if not os.path.isfile(program):
        raise ConfigError(f'sim: the command "{program}" was not found.')
    if os.access(program, os.X_OK):
        raise ConfigError(f'sim: "{program}" is not on PATH. Write "./{program}".')
    raise ConfigError(
        f'sim: "{program}" is not executable. Put its interpreter first, or run `chmod +x` on it.'
    )


def _describe(status: int) -> str:
    with contextlib.suppress(ValueError):
        if status < 0 or status > 128:
            return f"was killed by {signal.Signals(-status if status < 0 else status - 128).name}"
    return f"exited with status {status}"


def _end_simulator(process: subprocess.Popen[bytes]) -> None:
    """Tell a process group to end."""
    assert process.stdin is not None
    # A byte as well as the close, because a forked child of ours may hold the pipe open.
    with contextlib.suppress(OSError, ValueError), process.stdin as pipe:
        pipe.write(b"\n")


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
