"""PPO with a large camera holds two copies of its batch at most."""

import psutil
import pytest

from bridge_server.transport.control import fetch_status
from tests.acceptance.robustness import camera
from tests.support.processes import Process, read_metrics

MOST_BYTES = 6e9
# This far into its second update, a run has done all that it ever does.
INTO_UPDATE_CPU_S = 10


def peak_bytes(run_dir, width):
    """One epoch, since the default eight repeat the same work."""
    sim = f"bridge-client gym {camera.__name__}:Camera --env-arg width={width} --num-envs 16"
    flags = ["--listen", "127.0.0.1:0", "--run-dir", run_dir, "--set", "num_epochs=1"]
    with Process("bridge-server", "--algo", "PPO", "--sim", sim, *flags) as server:
        address, process = server.wait_for_address(run_dir), psutil.Process(server.popen.pid)

        def peak():
            with open(f"/proc/{process.pid}/status") as status:
                found = sum(int(line.split()[1]) * 1024 for line in status if "VmHWM" in line)
            assert found < 1.25 * MOST_BYTES
            return found

        def wait_until(condition, what):
            server.wait_until(lambda: peak() and condition(), what, 3600)

        wait_until(lambda: read_metrics(run_dir), "an iteration")
        wait_until(lambda: fetch_status(address)["steps"]["trained"] >= 2 * 2048, "a second batch")
        goal = sum(process.cpu_times()[:2]) + INTO_UPDATE_CPU_S * (width / 640) ** 2
        wait_until(lambda: sum(process.cpu_times()[:2]) >= goal, "some of its update")
        return peak()


@pytest.mark.timeout(7200)
def test_memory_grows_no_faster_than_the_pixels(tmp_path, report):
    large, small = (peak_bytes(tmp_path / str(width), width) for width in (640, 160))
    report("PPO, 640 x 480: peak memory", f"{large / 1e9:.2f} GB", "under 6 GB")
    report("the same at 160 x 120", f"{small / 1e9:.2f} GB, x{large / small:.1f}", "up to x16")
    assert large < MOST_BYTES
    assert large <= 16 * small
