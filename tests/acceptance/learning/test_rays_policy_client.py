"""Ray's own PolicyClient, unmodified, solves CartPole."""

import sys

from tests.server.web.ray_script import SPACES
from tests.support.processes import free_address, read_metrics, run


def test_it_trains_cartpole_to_450(tmp_path, report):
    address = free_address()
    output = run(
        *("bridge-server", "--algo", "PPO", "--seed", 0, "--run-dir", tmp_path),
        *("--listen", "127.0.0.1:0", "--policy-server", address),
        *("--observation-space", SPACES["observation_space"]),
        *("--action-space", SPACES["action_space"]),
        *("--sim", f"{sys.executable} -m tests.server.web.ray_script http://{address}"),
        *("--stop-return", 450, "--stop-steps", 150_000),
        timeout_s=3600,
    )
    last = read_metrics(tmp_path)[-1]
    measured = f"return {last['episode_return_mean']:.0f} in {last['env_steps']:,} steps"
    report("CartPole through Ray's PolicyClient", measured, "450")
    assert last["episode_return_mean"] >= 450
    assert "Traceback" not in output
