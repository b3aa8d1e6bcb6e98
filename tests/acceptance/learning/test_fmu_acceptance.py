"""The example unit, trained in full, and a unit whose solver a policy could crash."""

import contextlib
import json
import shutil
import statistics
import subprocess

import pytest

from bridge_client.adapters.fmu.env import open_env
from bridge_client.adapters.fmu.model import Model
from bridge_client.tasks import task_file
from bridge_server import load_policy
from tests.client.adapters.fmu import units
from tests.client.tasks.one_copy import OneCopy

# Beyond the seeds that a server hands out.
TEST_SEEDS = range(2**31, 2**31 + 100)

BOILER = """
from pythonfmu import Fmi2Causality, Fmi2Slave, Real

class Boiler(Fmi2Slave):
    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.fire = self.pressure = 0.0
        self.register_variable(Real("fire", causality=Fmi2Causality.input))
        self.register_variable(Real("pressure", causality=Fmi2Causality.output))

    def do_step(self, now, step):
        self.pressure = 0.5 * self.pressure + self.fire if self.pressure < 1.3 else float("nan")
        return True
"""
BOILER_TASK = """
step: 1
horizon: 20
act: {variable: fire, min: 0, max: 1}
observe: pressure
reward: [{constant: -1}, {variable: pressure, target: 1, shape: abs, weight: -0.1}]
"""


def mean_error(env, act):
    errors = []
    for seed in TEST_SEEDS:
        observation, info = env.reset(seed=seed)
        while not info:
            observation, *_, info = env.step(act(observation))
        errors.append(info["stats"]["wanted_error"])
    return statistics.fmean(errors)


def test_the_tanks_learn_to_track_their_set_point(tmp_path, report):
    example = shutil.copytree(units.EXAMPLE, tmp_path / "sims" / "fmu")
    unit = units.build_python(example / "tanks.py", example)
    command = ["bridge-server", "--config", "sims/fmu/tanks.yaml"]
    command += ["--listen", "127.0.0.1:0", "--seed", "0", "--run-dir", "run"]
    subprocess.run(command, cwd=tmp_path, check=True)
    policy = load_policy(tmp_path / "run" / "checkpoints" / "latest")
    with (
        contextlib.closing(Model(unit)) as model,
        open_env(model, task_file.read(units.TANKS_TASK)) as copies,
    ):
        env = OneCopy(copies)
        env.action_space.seed(0)
        random = mean_error(env, lambda observation: env.action_space.sample())
        learned = mean_error(env, policy.act)
    measured = f"{learned / random:.2f} ({learned:.4f} m against {random:.4f} m)"
    report("FMU tanks: error, against that of random actions", measured, "0.2 at most")
    assert learned <= random / 5


@pytest.mark.parametrize(
    ("stat", "ending"),
    [("solver_failure", ""), ("failure", "failure: {variable: pressure, above: 1.3}")],
)
def test_a_task_of_costs_teaches_not_to_fail(tmp_path, report, capfd, stat, ending):
    (tmp_path / "boiler.py").write_text(BOILER)
    (tmp_path / "task.yaml").write_text(BOILER_TASK + ending)
    unit = units.build_python(tmp_path / "boiler.py", tmp_path)
    command = ["bridge-server", "--algo", "PPO", "--set", "train_batch_size=512"]
    command += ["--sim", f"bridge-client fmu {unit.name} --task task.yaml --num-envs 8"]
    command += ["--listen", "127.0.0.1:0", "--seed", "0", "--run-dir", "run"]
    subprocess.run([*command, "--stop-steps", "10000"], cwd=tmp_path, check=True)
    lines = (tmp_path / "run" / "metrics.jsonl").read_text().splitlines()
    first, *_, last = (json.loads(line)["stats"][stat] for line in lines)
    report(f"FMU boiler: {stat}, at first and at last", f"{first:.2f}, {last:.2f}", "a fifth")
    assert last < first / 5
    assert "Starting it again" not in "".join(capfd.readouterr())
