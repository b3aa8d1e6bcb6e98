"""The learning suite judges runs by its rules, and keeps those that have finished."""

import json
import subprocess
import sys

import pytest

from benchmarks.suite.__main__ import result_file
from benchmarks.suite.report import Run, misses
from benchmarks.suite.rows import ROWS
from tests.support.processes import ROOT

NAMED = {row.name: row for row in ROWS}


def run(*means, random=20.0):
    return Run([(10_000 * (index + 1), mean) for index, mean in enumerate(means)], random)


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([run(450, 300), run(100, 460), run(400)], []),
        ([run(450), run(449), run(400)], ["not reached"]),
        ([run(500), run(500, 259), run(500)], ["seed 1 collapsed"]),
        ([run(*[0] * 10, 500)] * 3, ["not reached"]),
    ],
)
def test_the_median_must_reach_the_bar_in_time_and_no_seed_may_collapse(runs, expected):
    assert misses(NAMED["PPO-CartPole-v1"], {"PPO-CartPole-v1": runs}) == expected


@pytest.mark.parametrize(("late", "expected"), [(2, []), (3, ["2.00 times the steps"])])
def test_other_units_may_take_half_as_many_steps_again(late, expected):
    row = NAMED["PPO-CartPole-v1-x1000"]
    results = {"PPO-CartPole-v1": [run(0, 450)], row.name: [run(*[0] * late, 450, random=None)]}
    assert misses(row, results) == expected


def test_only_the_runs_that_are_missing_are_trained(tmp_path):
    row = NAMED["PG-CartPole-v1"]
    for seed in (0, 2):
        result = {"curve": [[777_000, 200]], "random": None}
        result_file(tmp_path, row, seed).write_text(json.dumps(result))
    command = [sys.executable, "-m", "benchmarks.suite", "PG-", "--results", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    steps, mean = json.loads(result_file(tmp_path, row, 1).read_text())["curve"][-1]
    assert mean >= row.bar
    assert f"| 777 / {steps / 1000:.0f} / 777 |  |  | Not reached |" in done.stdout
    assert done.returncode == 1
