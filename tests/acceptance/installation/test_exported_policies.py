"""Exported policies, away from the server. The first test fetches packages."""

import json
import sys

import numpy as np
import pytest

from bridge_server.rllib.export.exporter import Exporter
from sims.gazebo import demo
from tests.client.adapters.gazebo.support import require_gazebo
from tests.server.rllib.export import models, plain
from tests.support.processes import ROOT, run


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """An environment with onnxruntime, and what that needs."""
    home = tmp_path_factory.mktemp("bare")
    run(sys.executable, "-m", "venv", home, timeout_s=600)
    run(home / "bin/pip", "install", "-c", ROOT / "constraints.txt", "onnxruntime", timeout_s=1800)
    installed = run(home / "bin/pip", "freeze").lower()
    assert not any(name in installed for name in ("ray=", "torch=", "bridge"))
    return home / "bin/python"


@pytest.mark.parametrize("kind", models.KINDS)
def test_plain_onnxruntime_matches_the_server(bare_python, tmp_path, report, kind):
    policy_set = models.build(*models.KINDS[kind])
    (tmp_path / "policy.onnx").write_bytes(Exporter(policy_set).serialize(0))
    np.savez(tmp_path / "script.npz", **models.script(policy_set, steps=10))
    output = run(bare_python, "-I", plain.__file__, "policy.onnx", "script.npz", cwd=tmp_path)
    difference = float(output.split()[-1])
    report(f"ONNX against the server: {kind}", f"{difference:.1e}", "1e-5")
    assert difference < 1e-5


def test_the_trained_pusher_plays_from_its_file(tmp_path, report):
    require_gazebo()
    demo.train("pusher", 0, tmp_path)
    run("bridge-server", "export", tmp_path, "-o", tmp_path / "policy.onnx")
    output = run(
        *("bridge-client", "gazebo", ROOT / "sims/gazebo/pusher.sdf", "--copies", 4, "--json"),
        *("--policy", tmp_path / "policy.onnx", "--episodes", 100, "--seed", demo.FIRST_TEST_SEED),
        timeout_s=1800,
    )
    success = json.loads(output.splitlines()[-1])["stats"]["success"]
    report("Gazebo pusher from its ONNX file", f"{success:.0%}", "90%")
    assert success >= 0.9
