"""Installed outside the checkout, in new environments. These fetch packages."""

import statistics
import subprocess
import sys

import pytest

from tests.support.processes import INSTALL_S, read_metrics, run

TIMED_IMPORT = """
import time
began = time.perf_counter()
import bridge_client
print(time.perf_counter() - began)
"""


@pytest.fixture(scope="module")
def urls(clone):
    run(sys.executable, "-m", "build", "--outdir", clone.parent, clone, timeout_s=INSTALL_S)
    (wheel,) = clone.parent.glob("*.whl")
    # Older releases of pip want a host in the URL.
    return {"wheel": wheel.as_uri(), "git URL": f"git+file://localhost{clone}"}


def install(tmp_path, clone, requirement):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    programs = tmp_path / "venv/bin"
    pins = clone / "constraints.txt"
    run(programs / "pip", "install", "-c", pins, requirement, cwd=tmp_path, timeout_s=INSTALL_S)
    return programs


@pytest.mark.parametrize("source", ["wheel", "git URL"])
def test_the_installed_server_trains(tmp_path, clone, urls, report, source):
    programs = install(tmp_path, clone, f"rllib-bridge[server] @ {urls[source]}")
    run(
        *(programs / "bridge-server", "--algo", "PPO", "--listen", "127.0.0.1:0", "--seed", 0),
        *("--sim", "bridge-client gym CartPole-v1 --num-envs 16", "--run-dir", "run"),
        *("--stop-return", 100, "--stop-steps", 100_000),
        cwd=tmp_path,
        env={"PATH": "/usr/bin:/bin"},
    )
    mean = read_metrics(tmp_path / "run")[-1]["episode_return_mean"]
    report(f"CartPole, installed from a {source}", f"return {mean:.0f}", "100")
    assert mean >= 100


@pytest.mark.parametrize("source", ["wheel", "git URL"])
def test_the_client_alone_is_light(tmp_path, clone, urls, report, source):
    programs = install(tmp_path, clone, f"rllib-bridge @ {urls[source]}")
    installed = run(programs / "pip", "freeze").lower().splitlines()
    assert not [line for line in installed if line.startswith(("ray=", "torch="))]
    refusal = run(programs / "bridge-server", "--algo", "PPO", cwd=tmp_path, status=1)
    assert "[server]" in refusal
    assert "Traceback" not in refusal

    command = [programs / "python", "-c", TIMED_IMPORT]
    times = [float(subprocess.check_output(command, cwd=tmp_path)) for _ in range(5)]
    median = statistics.median(times)
    report(f"import bridge_client, from a {source}", f"{median:.2f} s", "under 0.5 s")
    assert median < 0.5
