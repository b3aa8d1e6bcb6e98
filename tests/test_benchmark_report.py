"""The benchmark's arithmetic, its stopwatch and its clean-up. Nothing here is timed."""

import json
import subprocess
import sys

import gymnasium
import psutil
import pytest

from benchmarks import meter, processes, report
from tests.support.processes import alive, wait_until


def results(row, **trials):
    named = {name.replace("_", "-"): rounds for name, rounds in trials.items()}
    return report.empty() | {"rows": {row: {"trials": named}}}


def rates(*values):
    return [{"rate": value} for value in values]


def runs(*seconds):
    return [{"seconds": value, "solved": value < 90} for value in seconds]


def test_a_ratio_is_of_medians_and_its_spread_is_of_rounds(tmp_path):
    found = results(
        "one-env",
        ours_1=rates(3000, 1000, 2000, 9),
        rllib_1=rates(1000, 1000, 500),
        unary=rates(600, 600, 600),
    )
    report.save(found, tmp_path / "bench.json")
    text, held = report.tables(report.load(tmp_path / "bench.json"))
    assert "| 2,000 | RLlib in-process | 1,000 | 2.00 | 1.00 to 4.00 | at least 1.5 | yes |" in text
    assert "| 600 | 3.33 | 1.67 to 5.00 | at least 3.5 | NO |" in text
    assert not held
    report.draw(found, tmp_path / "picture.png")
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("ours", "theirs", "shown", "holds"),
    [
        (runs(9, 9, 9), runs(20, 30, 90), "| 30.0 | 0.30 |", True),
        (runs(9, 9, 9), runs(20, 90, 90), "| over 90.0 | under 0.10 |", True),
        (runs(80, 80, 80), runs(90, 90, 90), "| under 0.89 |", False),
        (runs(9, 90), runs(89, 89), "| over 49.5 |", False),
        (runs(9), [], "not measured", False),
    ],
)
def test_a_run_that_was_given_up_gives_only_a_bound(ours, theirs, shown, holds):
    text, held = report.tables(results("same-settings", ours_450=ours, rllib_same=theirs))
    assert shown in text
    assert held == holds


def test_other_files_are_not_taken_for_results(tmp_path):
    (tmp_path / "other.json").write_text("[]")
    with pytest.raises(SystemExit, match=r"other\.json: expected the results of"):
        report.load(tmp_path / "other.json")


@pytest.mark.parametrize(("failures", "successes"), [(5, 95), (20, 90)])
def test_the_stopwatch_wants_a_full_window_at_the_bar(failures, successes, tmp_path, monkeypatch):
    monkeypatch.setenv(meter.FOLDER, str(tmp_path))
    monkeypatch.setattr(meter, "score", meter.Score())
    paying = gymnasium.wrappers.TransformReward(
        gymnasium.make("CartPole-v1", max_episode_steps=2), lambda _: reward
    )
    env = meter.Metered(paying)
    for reward in [0] * failures + [250] * successes:  # noqa: B007 (the wrapper reads it)
        assert not (tmp_path / "solved").exists()
        env.reset(seed=0)
        env.step(0)
        env.step(1)
    first, solved = (json.loads((tmp_path / name).read_text()) for name in ("stepped", "solved"))
    assert solved["steps"] == 2 * (failures + successes)
    assert solved["at"] > first["at"]


def test_what_a_launched_process_has_started_ends_with_it():
    waiting = [sys.executable, "-c", "import time; time.sleep(300)"]
    code = (
        f"import subprocess; child = subprocess.Popen({waiting}, start_new_session=True);"
        "print(child.pid, flush=True); child.wait()"
    )
    with processes.launched(sys.executable, "-c", code, stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
    wait_until(lambda: not alive([child]), "the grandchild's end")
