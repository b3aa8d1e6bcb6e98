"""The presets learn from simulators that run the policy themselves.

test_learning.py holds the same bars with remote inference.
"""

import pytest

from tests.support.processes import read_metrics, run

pytestmark = pytest.mark.timeout(3600)


@pytest.mark.parametrize(
    ("algo", "env", "window", "bar", "budget"),
    [
        pytest.param("PPO", "CartPole-v1", 100, 450, 150_000, id="ppo"),
        pytest.param("PPO", "Pendulum-v1 --num-envs 32", 100, -300, 400_000, id="pendulum"),
        pytest.param("DQN", "CartPole-v1 --num-envs 16", 100, 450, 200_000, id="dqn"),
        pytest.param("SAC", "Pendulum-v1", 5, -250, 20_000, id="sac"),
    ],
)
def test_the_preset_meets_its_bar_with_local_inference(
    tmp_path, report, algo, env, window, bar, budget
):
    run(
        *("bridge-server", "--algo", algo, "--listen", "127.0.0.1:0", "--seed", 0),
        *(
            "--sim",
            f"bridge-client gym {env} --inference-mode local",
            "--run-dir",
            tmp_path / "run",
        ),
        *("--return-window", window, f"--stop-return={bar}", "--stop-steps", budget),
        timeout_s=3500,
    )
    line = read_metrics(tmp_path / "run")[-1]
    report(
        f"{algo}, {env.split()[0]}, local inference",
        f"{line['episode_return_mean']:.1f} at {line['env_steps']:,} steps",
        f"{bar} within {budget:,}",
    )
    assert (line["episodes_in_window"], line["episode_return_mean"] >= bar) == (window, True)
    assert line["env_steps"] <= budget
