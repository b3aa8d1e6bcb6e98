"""A real server and real clients, and the faults that can be done to them."""

import contextlib
import json
import re
import signal
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from bridge_server.transport.control import fetch_status
from tests.support.processes import (
    PATIENCE_S,
    Process,
    alive,
    free_address,
    read_metrics,
    wait_until,
)

# A server, its Ray and its runners start one after another.
_START_S = 3 * PATIENCE_S
_RUNNER_LOST = re.compile(r"was lost .*?([\d,]+) steps? that it held.*?up to ([\d,]+) more", re.S)


def read_lines(path):
    """Those that are whole: the writer may have been killed."""
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def number(text):
    return int(text.replace(",", ""))


@dataclass
class Death:
    """Of a runner or a server, at some moment between `began` and `ended`."""

    kind: str
    began: float
    ended: float
    # For a runner, as the log has them: steps that were dropped, and how many more may be gone.
    dropped: int = 0
    unreported: int = 0


@dataclass
class Life:
    """One server process."""

    witness: Path
    server: Process
    metrics: list = field(default_factory=list)


class Chaos(contextlib.ExitStack):
    def __init__(self, folder, chance, kind, clients, runners, settings, pause_s):
        super().__init__()
        self.journals, self.lives, self.deaths = [], [], []
        self.run_dir, self.address = folder / "run", free_address()
        self.clients, self._frozen = [], []
        self._folder, self._chance, self._kind, self._pause_s = folder, chance, kind, pause_s
        self._count, self._runners = clients, runners
        self._flags = ["--runners", runners, "--checkpoint-seconds", 10, "--set", *settings]

    def start(self):
        self.clients = [self._start_client() for _ in range(self._count)]
        self._start_server()

    def stop(self):
        self._thaw()
        assert all(client.popen.poll() is None for client in self.clients)
        self._end_server(signal.SIGTERM)
        assert self.server.wait() == 0, self.server.output
        for client in self.clients:
            client.popen.kill()

    @property
    def server(self):
        return self.lives[-1].server

    def await_steps(self, count):
        """A hang ends here, or in `await_iterations`."""

        def written():
            return sum(path.stat().st_size for path in self.journals if path.exists())

        goal = written() + 100 * count  # A line of a journal has about this many bytes.
        self.server.wait_until(lambda: written() >= goal, f"{count} more steps")
        for client in self.clients:
            assert client.popen.poll() is None, client.output

    def await_iterations(self, count):
        goal = len(read_metrics(self.run_dir)) + count
        self.server.wait_until(
            lambda: len(read_metrics(self.run_dir)) >= goal, f"iteration {goal}", _START_S
        )

    def kill_client(self):
        victim = self._chance.randrange(self._count)
        self.clients[victim].popen.kill()
        self.clients[victim].wait()
        self.clients[victim] = self._start_client()

    def cut_link(self):
        self._chance.choice(self.clients).popen.send_signal(signal.SIGUSR1)

    def glitch(self):
        self._chance.choice(self.clients).popen.send_signal(signal.SIGUSR2)

    def freeze_client(self):
        """It stays frozen through the faults that follow, until another takes its turn."""
        self._thaw()
        self._frozen = [self._chance.choice(self.clients)]
        self._frozen[0].popen.send_signal(signal.SIGSTOP)

    def freeze_runner(self):
        self._freeze(self._some_runner())

    def freeze_server(self):
        self._freeze(psutil.Process(self.server.popen.pid))

    def kill_runner(self):
        self._end_runner(signal.SIGKILL)

    def freeze_runner_for_good(self):
        self._end_runner(signal.SIGSTOP)

    def kill_server(self):
        self._end_server(signal.SIGKILL)
        self._start_server()

    def _start_client(self):
        journal = self._folder / f"client-{len(self.journals)}.jsonl"
        player = [sys.executable, "-m", "tests.support.chaos.player", self.address, self._kind]
        client = self.enter_context(Process(*player, len(self.journals), journal, self._pause_s))
        self.journals.append(journal)
        client.wait_until(journal.exists, "its start")
        return client

    def _start_server(self):
        witness = self._folder / f"server-{len(self.lives)}.jsonl"
        command = ["bridge-server", "--algo", "tests.support.chaos.witness:config", "--seed", 0]
        command += ["--listen", self.address, "--run-dir", self.run_dir, *self._flags]
        command += ["--resume"] * bool(self.lives)
        server = self.enter_context(Process(*command, env={"WITNESS_FILE": str(witness)}))
        self.lives.append(Life(witness, server))
        server.wait_until(lambda: len(read_lines(witness)) >= 3, "three batches", _START_S)

    def _end_server(self, how):
        self._thaw()
        self.await_iterations(2)
        family, began = self.server.tree(), time.monotonic()
        self.server.popen.send_signal(how)
        try:
            wait_until(lambda: not alive(family), "the end of the server and all that it started")
        finally:
            for process in alive(family):
                process.kill()
        self.deaths.append(Death("server", began, time.monotonic()))
        self.lives[-1].metrics = read_metrics(self.run_dir)

    def _end_runner(self, how):
        runner, earlier = self._some_runner(), len(_RUNNER_LOST.findall(self.server.output))
        began = time.monotonic()
        runner.send_signal(how)
        self.server.wait_until(lambda: not alive([runner]), "the runner's end")
        ended = time.monotonic()
        (logged,) = self.server.wait_until(
            lambda: _RUNNER_LOST.findall(self.server.output)[earlier:], "word of the runner's loss"
        )
        self.deaths.append(Death("runner", began, ended, *map(number, logged)))
        self._thaw()
        # So that each missing step belongs to one death.
        self.await_iterations(3)

    def _some_runner(self):
        def pids():
            found = [runner["pid"] for runner in fetch_status(self.address)["runners"]]
            return all(found) and found

        return psutil.Process(
            self._chance.choice(self.server.wait_until(pids, "every runner", _START_S))
        )

    def _freeze(self, process):
        process.suspend()
        time.sleep(self._chance.uniform(0.2, 4.0))
        process.resume()

    def _thaw(self):
        while self._frozen:
            self._frozen.pop().popen.send_signal(signal.SIGCONT)
