"""Many clients, long runs and large steps: a server's cost follows its work."""

import contextlib
import statistics
import sys
import time
from typing import NamedTuple

import psutil
import pytest

from bridge_server.transport.control import fetch_status
from tests.support.processes import Process, read_metrics

CLIENTS_IN_A_PROCESS = 64
SOAK_S, WARM_UP_S = 20 * 60, 4 * 60
# Two equal runs differ by about this much in CPU time, on a machine that has other work.
NOISE = 1.25


@contextlib.contextmanager
def loaded_server(run_dir, flags, clients, swarm_flags):
    """Yields a PPO server, and a function that starts its clients."""
    command = ["bridge-server", "--algo", "PPO", "--seed", 0, "--listen", "127.0.0.1:0"]
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(Process(*command, "--run-dir", run_dir, *flags))
        address = server.wait_for_address(run_dir)
        server.wait_for_output("waiting for a simulator")

        def start_clients():
            for first in range(0, clients, CLIENTS_IN_A_PROCESS):
                count = min(CLIENTS_IN_A_PROCESS, clients - first)
                swarm = [
                    sys.executable,
                    "-m",
                    "tests.support.chaos.swarm",
                    address,
                    "--clients",
                    count,
                ]
                stack.enter_context(Process(*swarm, *swarm_flags))
            server.wait_until(lambda: fetch_status(address)["clients"] >= clients, "every client")
            return address

        yield server, start_clients


def await_iterations(server, run_dir, count):
    goal = len(read_metrics(run_dir)) + count
    server.wait_until(lambda: len(read_metrics(run_dir)) >= goal, f"iteration {goal}")
    return read_metrics(run_dir)[-1]


def test_256_clients_train_at_once(tmp_path, report):
    with loaded_server(tmp_path, [], 256, []) as (server, start_clients):
        address = start_clients()
        before = sum(own["steps"] for own in fetch_status(address)["simulators"])
        line = await_iterations(server, tmp_path, 4)
        steps = [own["steps"] for own in fetch_status(address)["simulators"]]
    measured = f"{line['clients']} clients, each with {min(steps)} to {max(steps)} steps"
    report("clients at once", measured, "256, all served")
    assert line["clients"] == len(steps) == 256
    assert min(steps) > 0
    assert sum(steps) - before >= 3 * 2048
    assert not any(line["steps"]["dropped"].values())


class Cost(NamedTuple):
    cpu_s_per_step: float
    # At its peak, above that of the server before its first client.
    memory: int


def cost(run_dir, batch, clients, swarm_flags):
    flags = ["--set", f"train_batch_size={batch}", "num_epochs=1"]
    with loaded_server(run_dir, flags, clients, swarm_flags) as (server, start_clients):
        process = psutil.Process(server.popen.pid)
        idle = process.memory_info().rss
        start_clients()
        marks = []
        for iterations in (1, 4):
            steps = await_iterations(server, run_dir, iterations)["env_steps"]
            marks.append((steps, sum(process.cpu_times()[:2])))
        with open(f"/proc/{process.pid}/status") as status:
            peak = next(int(line.split()[1]) * 1024 for line in status if "VmHWM" in line)
    steps, seconds = (after - before for before, after in zip(*marks, strict=True))
    return Cost(seconds / steps, peak - idle)


# For each: the batch, two loads, and how much more work one step of the second is.
TENFOLD = {
    "clients": (2048, (25, []), (250, []), 1),
    "episode length": (
        8192,
        (1, ["--envs", 8, "--length", 400]),
        (1, ["--envs", 8, "--length", 4000]),
        1,
    ),
    "image size": (256, (1, ["--envs", 8, "--image", 40]), (1, ["--envs", 8, "--image", 126]), 10),
}


@pytest.mark.parametrize("what", TENFOLD)
def test_time_and_memory_grow_no_faster_than_the_work(what, tmp_path, report):
    batch, small, large, work = TENFOLD[what]
    one, ten = cost(tmp_path / "one", batch, *small), cost(tmp_path / "ten", batch, *large)
    time_ratio, memory_ratio = ten.cpu_s_per_step / one.cpu_s_per_step, ten.memory / one.memory
    report(
        f"ten times the {what}",
        f"CPU for a step x{time_ratio:.2f} (from {one.cpu_s_per_step * 1e6:.0f} us), "
        f"memory x{memory_ratio:.2f} (from {one.memory / 2**20:.0f} MiB)",
        f"x{work} give or take noise, x10",
    )
    assert time_ratio <= work * NOISE
    assert memory_ratio <= 10


@pytest.mark.parametrize("runners", [0, 1])
def test_memory_stays_flat_in_a_soak(runners, tmp_path, report):
    flags = ["--runners", runners, "--set", "normalize_observations=true", "num_epochs=2"]
    # Each client leaves in the middle of its episodes, and a new one takes its place.
    swarm = ["--envs", 8, "--pause", 0.3, "--visit", 90]
    with loaded_server(tmp_path, flags, 16, swarm) as (server, start_clients):
        start_clients()
        await_iterations(server, tmp_path, 1)
        began, samples = time.monotonic(), []
        while (age := time.monotonic() - began) < SOAK_S:
            time.sleep(5)
            if age > WARM_UP_S:
                samples.append({own.pid: own.memory_info().rss for own in server.tree()})
        line = await_iterations(server, tmp_path, 1)

    def growth(measure):
        first, last = (
            statistics.median(map(measure, own)) for own in (samples[:12], samples[-12:])
        )
        return last / first - 1

    whole = growth(lambda sample: sum(sample.values()))
    worst = max(growth(lambda sample, pid=pid: sample[pid]) for pid in samples[0])
    report(
        f"20-minute soak, {runners} runners",
        f"{whole:+.2%} in all, {worst:+.2%} in the worst process; {line['env_steps']:,} steps",
        "under +5%",
    )
    assert line["env_steps"] > 100_000
    assert max(whole, worst) < 0.05
