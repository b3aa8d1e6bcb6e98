"""The C++ CartPole trains PPO, with the policy in the server and in the simulator."""

import pytest

from tests.client.cpp.programs import program
from tests.support.processes import read_metrics, run

RETURN, STEPS = 450, 150_000


@pytest.mark.parametrize("mode", ["remote", "local"])
def test_ppo_solves_the_cpp_cartpole(mode, tmp_path, report):
    sim = f"{program('cartpole')} --clients 2 --num-envs 8 --inference-mode {mode}"
    run(
        *("bridge-server", "--algo", "PPO", "--listen", "127.0.0.1:0", "--seed", 0),
        *("--run-dir", tmp_path, "--sim", sim, "--stop-return", RETURN, "--stop-steps", STEPS),
        timeout_s=1800,
    )
    last = read_metrics(tmp_path)[-1]
    measured = f"{last['episode_return_mean']:.0f} at {last['env_steps']:,} steps"
    report(f"PPO, C++ CartPole, {mode} inference", measured, f"{RETURN} within {STEPS:,}")
    assert last["episode_return_mean"] >= RETURN
    assert last["env_steps"] <= STEPS
