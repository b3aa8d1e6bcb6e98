"""`bridge-client fmu` against a server, and the examples of docs/fmu.md."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from bridge_client import cli
from bridge_server import BridgeEnv
from tests.client.adapters.fmu import released, units
from tests.client.checking.sound import check_command
from tests.support.processes import ROOT

MANUAL = (ROOT / "docs" / "fmu.md").read_text()


def test_a_trainer_steps_the_unit_with_its_own_seed_and_options(tanks, open_env, tmp_path):
    (task := tmp_path / "task.yaml").write_text(released.TANKS)
    direct = open_env(tanks, task)
    command = ["bridge-client", "fmu", str(tanks), "--task", str(task), "--num-envs", "2"]
    with BridgeEnv({"listen": "127.0.0.1:0", "sim": command}) as bridged:
        played = []
        for env in (direct, bridged):
            first, _ = env.reset(seed=4, options={"levels": 0.65})
            played.append([*first, *env.step(np.float32([0.5]))[0]])
        assert bridged.action_space == direct.action_space
    assert played[0] == played[1]
    assert played[0][2] == (0.65 - 0.4) * 4


def test_the_manuals_example_is_built_and_passes_the_check(tmp_path, monkeypatch):
    shutil.copytree(units.EXAMPLE, tmp_path / "sims/fmu", ignore=shutil.ignore_patterns("*.fmu"))
    task = re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1]
    assert task == units.TANKS_TASK.read_text()
    monkeypatch.chdir(tmp_path)
    subprocess.run(shlex.split(re.search(r"^pythonfmu .*", MANUAL, re.MULTILINE)[0]), check=True)
    words = re.search(r"^bridge-client (fmu .*) --check", MANUAL, re.MULTILINE)[1].split()
    status, summary = check_command(*words)
    assert (status, summary["skipped"]) == (0, [])
    assert [each for each in summary["findings"] if each["fault"] != "slow"] == []
    assert summary["stats"]["wanted_error"] > 0.1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_inside_a_step_ends_the_command_and_leaves_nothing_unpacked(tmp_path, number):
    model = (units.EXAMPLE / "tanks.py").read_text().replace("import math", "import math, signal")
    (task := tmp_path / "task.yaml").write_text(released.TANKS)
    # The probe's episodes end before that time.
    step = f"print('hello') or current_time < 300 or signal.raise_signal({number:d}) or True"
    (tmp_path / "tanks.py").write_text(model.replace("return True", f"return {step}"))
    unit = units.build_python(tmp_path / "tanks.py", tmp_path)
    (scratch := tmp_path / "scratch").mkdir()
    command = ["bridge-client", "fmu", unit, "--task", task, "--check"]
    done = subprocess.run(command, env={**os.environ, "TMPDIR": str(scratch)}, capture_output=True)
    assert (done.returncode, list(scratch.iterdir())) == (130, [])
    assert set(done.stderr.split()) == {b"hello"}
    assert b"0 episodes and 60 steps" in done.stdout
    assert b"hello" not in done.stdout


def test_what_a_unit_prints_stays_out_of_the_summary(plant, task_file):
    task = task_file(reset=f"{{fault: {units.CHATTER}}}")
    command = ["bridge-client", "fmu", plant, "--task", task, "--check", "--json"]
    done = subprocess.run(command, capture_output=True, check=True)
    assert json.loads(done.stdout)["episodes"] > 0
    assert b"solver: converged" in done.stderr


def test_the_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "fmpy", None)
    assert cli.main(["fmu", "a.fmu", "--task", "a.yaml"]) == 1
    assert 'pip install ".[fmu]"' in capsys.readouterr().err
