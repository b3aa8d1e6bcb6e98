"""`bridge-client fmu` against a server, and the examples of docs/fmu.md."""

import os
import re
import shlex
import subprocess
import sys

import numpy as np

from bridge_client import cli
from bridge_server import BridgeEnv
from tests.checking.sound import check_command
from tests.fmu import units
from tests.processes import ROOT, wait_until

MANUAL = (ROOT / "docs" / "fmu.md").read_text()


def test_a_trainer_steps_the_unit_with_its_own_seed_and_options(tanks, open_env):
    direct = open_env(tanks, units.TANKS_TASK)
    command = ["bridge-client", "fmu", str(tanks), "--task", str(units.TANKS_TASK)]
    with BridgeEnv({"listen": "127.0.0.1:0", "sim": command}) as bridged:
        played = []
        for env in (direct, bridged):
            first, _ = env.reset(seed=4, options={"levels": 0.65})
            played.append([*first, *env.step(np.float32([0.5]))[0]])
        assert bridged.action_space == direct.action_space
    assert played[0] == played[1]
    assert played[0][2] == (0.65 - 0.4) * 4


def test_the_manuals_example_is_built_and_passes_the_check(tmp_path, monkeypatch):
    (tmp_path / "sims" / "fmu").mkdir(parents=True)
    (tmp_path / "sims/fmu/tanks.py").write_text((units.EXAMPLE / "tanks.py").read_text())
    task = re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1]
    assert task == units.TANKS_TASK.read_text()
    (tmp_path / "sims/fmu/tanks_task.yaml").write_text(task)
    monkeypatch.chdir(tmp_path)
    subprocess.run(shlex.split(re.search(r"^pythonfmu .*", MANUAL, re.MULTILINE)[0]), check=True)
    words = re.search(r"^bridge-client (fmu .*) --check", MANUAL, re.MULTILINE)[1].split()
    status, summary = check_command(*words)
    assert (status, summary["skipped"]) == (0, [])
    assert [each for each in summary["findings"] if each["fault"] != "slow"] == []
    assert summary["stats"]["wanted_error"] > 0.1


def test_sigterm_leaves_nothing_unpacked(tanks, tmp_path):
    command = ["bridge-client", "fmu", tanks, "--task", units.TANKS_TASK, "--check"]
    variables = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen([*command, "--episodes", "100000"], env=variables) as client:
        try:
            wait_until(lambda: list(tmp_path.glob("*/modelDescription.xml")), "the unpacked unit")
        finally:
            client.terminate()
    assert (client.returncode, list(tmp_path.iterdir())) == (130, [])


def test_the_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "fmpy", None)
    assert cli.main(["fmu", "a.fmu", "--task", "a.yaml"]) == 1
    assert 'pip install ".[fmu]"' in capsys.readouterr().err
