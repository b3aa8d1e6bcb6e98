"""Environments that others wrote train as installed, each from one command line."""

import json
import os
import sys

import pytest

from tests.support.processes import INSTALL_S, read_metrics, run

TWO_STEP = "ray.rllib.examples.envs.classes.multi_agent:TwoStepGame"
# sumo-rl 1.4.5 calls a class that PettingZoo 1.25 renamed.
SUMO = ["sumo-rl==1.4.5", "pettingzoo==1.24.3", "eclipse-sumo==1.29.0", "sumo-data==1.29.0"]
SUMO += ["sumolib==1.28.0", "traci==1.28.0"]


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Into a folder of the test's own. What else they need, the project's own set-up has."""

    def install(*packages):
        folder = tmp_path / "packages"
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
        run(*pip, *packages, timeout_s=INSTALL_S)
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        return folder

    return install


def train(folder, algo, sim, *flags):
    output = run(
        *("bridge-server", "--algo", algo, "--sim", sim, *flags),
        *("--seed", 0, "--run-dir", folder, "--listen", "127.0.0.1:0"),
        timeout_s=3600,
    )
    assert "Traceback" not in output
    return read_metrics(folder), output


def evaluate(sim, *policies, episodes=100):
    flags = "--episodes", episodes, "--seed", 10**6, "--listen", "127.0.0.1:0", "--json"
    output = run("bridge-server", "evaluate", *policies, "--sim", sim, *flags, timeout_s=1800)
    return json.loads(output.splitlines()[-1])


def test_minigrid(install, tmp_path, report):
    install("minigrid==3.3.0")
    sim = "bridge-client gym minigrid:MiniGrid-Empty-Random-5x5-v0 --num-envs 16"
    lines, output = train(tmp_path / "run", "PPO", sim, "--stop-return=0.9", "--stop-steps=100000")
    mean, steps = lines[-1]["episode_return_mean"], lines[-1]["env_steps"]
    report("PPO, Minigrid's Empty-Random-5x5", f"{mean:.3f} at {steps:,} steps", "0.9")
    assert mean >= 0.9
    assert output.count('observation["mission"]') == 1


def test_simple_spread(install, tmp_path, report):
    install("mpe2==1.2.0")
    sim = "bridge-client pettingzoo mpe2:mpe/simple_spread --env-arg N=4 --num-envs 16"
    # Its episodes last 25 steps. With the preset's gamma, these steps are too few.
    _, output = train(tmp_path / "run", "PPO", sim, "--set=gamma=0.9", "--stop-steps=60000")
    results = evaluate(sim, "random", tmp_path / "run")
    random, trained = (each["return_mean"] for each in results["policies"])
    low, high = results["differences"][0]["ci95"]
    measured = f"{trained:.0f} against {random:.0f}, a gain of {low:.0f} to {high:.0f}"
    report("PPO, mpe2's simple_spread with N=4", measured, "a tenth better than random")
    assert low > 0.1 * abs(random)
    assert "agent (agent_0, agent_1, agent_2, agent_3)" in output


def test_rllibs_two_step_game(tmp_path, report):
    sim = f"bridge-client pettingzoo {TWO_STEP} --num-envs 32"
    train(tmp_path / "run", "QMIX", sim, "--stop-steps=30000")
    (result,) = evaluate(sim, tmp_path / "run/checkpoints/latest", episodes=10)["policies"]
    report("QMIX, RLlib's TwoStepGame", f"{result['return_mean']:g}", "8")
    assert result["return_mean"] == 8


def test_a_sumo_grid(install, tmp_path, report, monkeypatch):
    packages = install(*SUMO)
    monkeypatch.setenv("SUMO_HOME", str(packages / "sumo"))
    grid = packages / "sumo_rl/nets/RESCO/grid4x4/grid4x4"
    sim = (
        f"bridge-client pettingzoo sumo_rl:parallel_env --env-arg net_file={grid}.net.xml "
        f"--env-arg route_file={grid}_1.rou.xml --env-arg num_seconds=300"
    )
    flags = "--set=train_batch_size=60", "--set=minibatch_size=60", "--stop-steps=180"
    lines, output = train(tmp_path / "run", "PPO", sim, *flags)
    last = lines[-1]
    measured = f"{len(lines)} iterations, {last['env_steps']} steps, {list(last['learner'])}"
    report("PPO, sumo-rl's grid of 16 junctions", measured, "3 iterations, one policy")
    assert (len(lines), list(last["learner"])) == (3, ["agent"])
    assert last["episode_return_mean"] < 0
    assert "agent (A0, A1, A2, A3, B0, B1 and 10 more)" in output
