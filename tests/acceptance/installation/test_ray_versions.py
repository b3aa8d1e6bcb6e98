"""Checkpoints across Ray's minor versions: ours load under them, and theirs import."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.recorded_actions import assert_imports_exactly, assert_same_actions, unpack

TESTS = Path(__file__).parents[2]
FORMAT_1 = TESTS / "fixtures" / "format_1"

PLAY = """
import json, sys
from pathlib import Path
import ray
from tests.support.recorded_actions import greedy_actions, to_json

actions = {
    file.stem: greedy_actions(file.with_suffix(""), json.loads(file.read_text())["observations"])
    for file in Path(sys.argv[1]).glob("*.json")
}
Path(sys.argv[2]).write_text(to_json([ray.__version__, actions]))
"""

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def run_under(tmp_path_factory):
    """Runs Python with another Ray in front of the installed one. Torch and the rest are shared."""

    def run(version, *arguments):
        target = tmp_path_factory.getbasetemp() / f"ray-{version}"
        if not target.exists():
            install = ["install", "--quiet", "--no-deps", "--no-compile", "--target", target]
            subprocess.run([sys.executable, "-m", "pip", *install, f"ray=={version}"], check=True)
        path = os.pathsep.join(map(str, [target, TESTS.parent]))
        subprocess.run(
            [sys.executable, *arguments], env={**os.environ, "PYTHONPATH": path}, check=True
        )

    return run


@pytest.mark.parametrize("version", ["2.55.1", "2.60.1"])
def test_our_checkpoints_give_the_same_actions(run_under, version, tmp_path, report):
    run_under(version, "-c", PLAY, FORMAT_1, tmp_path / "played.json")
    used, played = json.loads((tmp_path / "played.json").read_text())
    assert used == version
    recorded = {f.stem: json.loads(f.read_text())["actions"] for f in FORMAT_1.glob("*.json")}
    differing = []
    for kind, actions in recorded.items():
        try:
            assert_same_actions(played[kind], actions)
        except AssertionError:
            differing.append(kind)
    measured = f"{len(recorded) - len(differing)} of {len(recorded)} kinds"
    report(f"Same actions under Ray {version}", measured, "all")
    assert recorded
    assert not differing


@pytest.mark.parametrize("version", ["2.48.0", "2.55.1"])
def test_their_checkpoints_import(run_under, version, tmp_path, report):
    cases = ["old_filter", "old_lstm", "old_cnn_default", "new_cnn_default", "new_shared"]
    cases += ["new_free_std", "new_lstm", "new_nested_filter", "new_policies"]
    run_under(version, TESTS / "fixtures" / "rllib" / "make.py", tmp_path, *cases)
    unpack(tmp_path / f"ray-{version}.tar.xz", tmp_path)
    worst = max(assert_imports_exactly(tmp_path / case, tmp_path / "ours" / case) for case in cases)
    report(
        f"Logits of {len(cases)} imports from Ray {version}",
        f"off by {worst:.1e}",
        "1e-5 of their size",
    )
    assert worst < 1e-5
