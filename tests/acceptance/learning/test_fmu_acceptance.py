"""The example unit, trained in full."""

import contextlib
import shutil
import statistics
import subprocess

from bridge_client.adapters.fmu.env import UnitEnv
from bridge_client.adapters.fmu.model import Model
from bridge_client.adapters.fmu.task import Task
from bridge_server import load_policy
from tests.client.adapters.fmu import units

# Beyond the seeds that a server hands out.
TEST_SEEDS = range(2**31, 2**31 + 100)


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
        contextlib.closing(UnitEnv(model, Task(units.TANKS_TASK, model))) as env,
    ):
        env.action_space.seed(0)
        random = mean_error(env, lambda observation: env.action_space.sample())
        learned = mean_error(env, policy.act)
    measured = f"{learned / random:.2f} ({learned:.4f} m against {random:.4f} m)"
    report("FMU tanks: error, against that of random actions", measured, "0.2 at most")
    assert learned <= random / 5
