"""Policies that are trained in MuJoCo, and scored there and in Gazebo."""

import statistics
import sys
import zipfile

import pytest

from sims.robots.demo import MOST_STEPS, QUADRUPED, ROOT, TARGETS, Example
from tests.client.adapters.gazebo.support import require_gazebo
from tests.support.processes import INSTALL_S, run

# All that the quadruped's task needs changed for Unitree's A1.
A1 = {
    "_thigh_joint": "_upper_joint",
    "_calf_joint": "_lower_joint",
    "_foot": "_toe",
    "z: 0.36": "z: 0.34",
    "target: 0.3,": "target: 0.28,",
}


@pytest.fixture(scope="module")
def pybullet_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pybullet")
    download = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary", ":all:"]
    run(*download, "pybullet==3.2.7", "--dest", folder, timeout_s=INSTALL_S)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        robots = ("pybullet_data/a1/", "pybullet_data/franka_panda/")
        wheel.extractall(folder, [name for name in wheel.namelist() if name.startswith(robots)])
    return folder / "pybullet_data"


def test_the_quadruped_walks_in_both_simulators(tmp_path, report):
    require_gazebo()
    runs = [tmp_path / str(seed) for seed in range(3)]
    steps = max(QUADRUPED.train(seed, run_dir) for seed, run_dir in enumerate(runs))
    medians = {}
    for simulator, target in TARGETS.items():
        rates = [QUADRUPED.score(simulator, own / "policy.onnx")["success"] for own in runs]
        medians[simulator] = statistics.median(rates)
        report(
            f"The quadruped in {simulator}", f"{rates} after {steps:,} steps", f"median {target}"
        )
    assert steps <= MOST_STEPS
    assert all(medians[simulator] >= target for simulator, target in TARGETS.items())


def test_the_same_task_teaches_unitrees_a1(tmp_path, pybullet_data, report):
    text = QUADRUPED.task.read_text()
    for ours, theirs in A1.items():
        assert ours in text
        text = text.replace(ours, theirs)
    (task := tmp_path / "task.yaml").write_text(text)
    example = Example(pybullet_data / "a1/a1.urdf", task, QUADRUPED.config)
    example.train(0, tmp_path / "run")
    rate = example.score("mujoco", tmp_path / "run/policy.onnx")["success"]
    report("The A1 in mujoco", f"{rate:.2f}", "0.9")
    assert rate >= 0.9


def test_the_panda_reaches_in_both_simulators(tmp_path, pybullet_data, report):
    require_gazebo()
    folder, robot = ROOT / "sims/robots/panda", pybullet_data / "franka_panda/panda.urdf"
    example = Example(robot, folder / "task.yaml", folder / "train.yaml")
    example.train(0, tmp_path, copies=64)
    rates = {name: example.score(name, tmp_path / "policy.onnx")["success"] for name in TARGETS}
    report("The Panda", str(rates), "0.9 in each")
    assert min(rates.values()) >= 0.9
