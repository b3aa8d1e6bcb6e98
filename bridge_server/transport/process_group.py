"""Run one simulator, and end it and all that it started when standard input closes.

The launcher holds the other end of standard input, so this works even after the server is killed
with SIGKILL. It runs as a script in a session of its own, and imports only the standard library.
"""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
import time

TERM_GRACE_S = 2.0
_PR_SET_CHILD_SUBREAPER = 36


def _descendants() -> list[int]:
    """Every live process below this one. Empty where there is no /proc."""
    children: dict[int, list[int]] = {}
    for name in os.listdir("/proc") if os.path.isdir("/proc") else ():
        if name.isdigit():
            with contextlib.suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as file:
                parent = file.read().rpartition(b")")[2].split()[1:2]
                children.setdefault(int(b"".join(parent)), []).append(int(name))
    found = list(children.get(os.getpid(), ()))
    for pid in found:
        found.extend(children.pop(pid, ()))
    return found


def _reap(statuses: dict[int, int]) -> bool:
    """Collect the children that have ended, and tell whether any is left."""
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return False
        if pid == 0:
            return True
        statuses[pid] = os.waitstatus_to_exitcode(status)


def _signal_strays(number: int) -> None:
    """Signal the descendants that left the process group."""
    for pid in _descendants():
        with contextlib.suppress(OSError):
            if os.getpgid(pid) != os.getpid():
                os.kill(pid, number)


def _end_descendants() -> None:
    os.killpg(0, signal.SIGTERM)
    _signal_strays(signal.SIGTERM)
    kill_at = time.monotonic() + TERM_GRACE_S
    while _reap({}) and time.monotonic() < kill_at + TERM_GRACE_S:
        if time.monotonic() > kill_at:
            for pid in _descendants():
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
        time.sleep(0.02)


def main(command: list[str]) -> int:
    if sys.platform == "linux":
        # A daemon's orphans then become our children, in place of init's.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)  # Not SIG_IGN, which the simulator would inherit.
    try:
        simulator = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr)
        return 126

    statuses: dict[int, int] = {}
    while _reap(statuses) and simulator.pid not in statuses:
        if 0 in select.select([0, woken], [], [])[0]:
            _end_descendants()
            os.killpg(0, signal.SIGKILL)  # This process too: nobody waits for its status.
        os.read(woken, 1024)
    _end_descendants()
    status = statuses[simulator.pid]
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
