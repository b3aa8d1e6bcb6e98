"""The launcher, with real child processes."""

import contextlib
import logging
import os
import queue
import signal
import sys

import psutil
import pytest

from bridge_server.errors import ConfigError
from bridge_server.transport import launcher
from bridge_server.transport.launcher import Launcher
from tests.support.processes import Process, alive, wait_until

# Ignores TERM, and starts a daemon that does too: a grandchild in a session of its own.
STUBBORN = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0:
    os.setsid()
    if os.fork():
        os._exit(0)
with open("pids", "a") as file:
    print(os.getpid(), file=file)
time.sleep(120)
"""

SERVER = """
import sys, time
from bridge_server.transport.launcher import Launcher
Launcher([sys.executable, "-c", sys.argv[1]], copies=1, environment={}, on_failure=print,
         progress=int)
time.sleep(120)
"""


@pytest.fixture
def failures():
    return queue.Queue()


@pytest.fixture
def launch(failures, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(launcher, "FIRST_DELAY_S", 0.01)
    with contextlib.ExitStack() as stack:

        def start(command, copies=1, **options):
            environment = {"BRIDGE_ADDRESS": "127.0.0.1:1"}
            options.setdefault("progress", lambda: 0)
            started = Launcher(
                command, copies=copies, environment=environment, on_failure=failures.put, **options
            )
            stack.callback(started.close, 0)
            return started

        yield start


def lines(path, count):
    def read():
        found = path.read_text().splitlines() if path.exists() else []
        return found if len(found) >= count else None

    return wait_until(read, f"{count} lines in {path.name}", 60)


def processes(tmp_path, count):
    return [psutil.Process(int(pid)) for pid in lines(tmp_path / "pids", count)]


def test_each_copy_gets_the_address_and_its_index_through_shell_syntax(launch, tmp_path):
    (tmp_path / "my sim").mkdir()
    launch('cd "my sim" && echo $BRIDGE_SIM_INDEX $BRIDGE_ADDRESS >> seen; sleep 120', copies=2)
    assert sorted(lines(tmp_path / "my sim/seen", 2)) == ["0 127.0.0.1:1", "1 127.0.0.1:1"]


def test_a_program_beside_the_interpreter_is_found_without_path(launch, failures, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    launch("ruff 'two words'")
    assert "two words" in str(failures.get(timeout=60)).split("Its last output:")[1]


def test_failing_at_each_start_is_bounded_and_quotes_the_error(launch, failures, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    launch("echo >> starts; echo no licence >&2; exit 3")
    message = str(failures.get(timeout=60))
    assert "exited with status 3" in message
    assert message.endswith("Its last output:\n    no licence")
    assert len(lines(tmp_path / "starts", 1)) == launcher.MAX_FAILED_STARTS
    assert "simulator 0 | no licence" in caplog.messages


def test_several_failing_copies_give_one_failure(launch, failures):
    started = launch("false", copies=3)
    failures.get(timeout=60)
    started.close()
    assert failures.empty()


def test_always_exiting_with_0_at_once_is_a_failure(launch, failures):
    launch("true")
    assert "exited with status 0. It should keep playing" in str(failures.get(timeout=60))


@pytest.mark.parametrize("status", [0, 1])
def test_short_runs_that_make_progress_are_always_restarted(launch, failures, tmp_path, status):
    steps = tmp_path / "steps"
    steps.touch()
    launch(f"printf '%30s\\n' >> steps; exit {status}", progress=lambda: steps.stat().st_size)
    lines(steps, launcher.MAX_FAILED_STARTS + 2)
    assert failures.empty()


def test_a_crash_at_the_first_action_is_no_progress(launch, failures, tmp_path):
    steps = tmp_path / "steps"
    steps.touch()
    launch("echo >> steps; exit 1", progress=lambda: steps.stat().st_size)
    assert "4 times in a row" in str(failures.get(timeout=60))


def test_a_killed_simulator_is_restarted_and_its_children_end(launch, tmp_path, caplog):
    launch("sleep 120 & printf '%s\\n' $$ $! >> pids; wait")
    simulator, child = processes(tmp_path, 2)
    simulator.kill()
    assert len(alive(psutil.Process(int(pid)) for pid in lines(tmp_path / "pids", 4)[2:])) == 2
    assert not alive([child])
    assert "Simulator 0 was killed by SIGKILL" in caplog.text


def test_a_flood_of_output_is_cut_but_keeps_its_end(launch, caplog):
    caplog.set_level(logging.INFO)
    started = launch("seq 5000; sleep 0")
    wait_until(lambda: "simulator 0 | 5000" in caplog.messages, "the last line")
    started.close()
    assert caplog.messages.index("simulator 0 | 5000") < 1000
    assert "lines not shown" in caplog.text


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("no-such-simulator --fast", '"no-such-simulator" was not found'),
        (["no-such-simulator"], '"no-such-simulator" was not found'),
        ("sim.py", "not executable. Put its interpreter first"),
        ("sim.sh", 'Write "./sim.sh"'),
        ("sleep '1", "No closing quotation"),
        (" ", "empty"),
        (7, "got 7"),
    ],
)
def test_a_wrong_command_is_refused_at_once(launch, tmp_path, command, message):
    (tmp_path / "sim.py").touch()
    (tmp_path / "sim.sh").touch(0o755)
    with pytest.raises(ConfigError, match=message):
        launch(command)


def test_a_command_that_the_shell_cannot_find_is_not_retried(launch, failures, tmp_path):
    launch("echo >> starts && no-such-simulator")
    assert "not found" in str(failures.get(timeout=60))
    assert len(lines(tmp_path / "starts", 1)) == 1


def test_close_lets_a_simulator_end_by_itself(launch, tmp_path):
    started = launch("echo $$ >> pids; sleep 0.5; touch finished")
    lines(tmp_path / "pids", 1)
    started.close(grace_s=60)
    assert (tmp_path / "finished").exists()


def test_close_sends_term_first(launch, tmp_path):
    started = launch("trap 'touch told; exit' TERM; echo $$ >> pids; sleep 120 & wait")
    lines(tmp_path / "pids", 1)
    started.close(grace_s=0)
    assert (tmp_path / "told").exists()


def test_close_ends_a_stubborn_simulator_and_its_daemon(launch, tmp_path):
    started = launch([sys.executable, "-c", STUBBORN])
    family = processes(tmp_path, 2)
    started.close(grace_s=0)
    assert not alive(family)


def test_no_orphan_after_the_server_is_killed(tmp_path):
    with Process(sys.executable, "-c", SERVER, STUBBORN, cwd=tmp_path) as server:
        family = processes(tmp_path, 2)
        # Ctrl-C goes to the server's process group, which must not hold the simulators.
        assert all(os.getpgid(member.pid) != server.popen.pid for member in family)
        family += server.tree()
        server.popen.send_signal(signal.SIGKILL)
        wait_until(lambda: not alive(family), "the simulators to end", 60)
