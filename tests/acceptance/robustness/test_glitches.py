"""Fifty glitches in one run, of every size from 1e6 to 1e30, hardly delay it."""

import pytest

from benchmarks.suite.rows import ROWS
from bridge_server import Trainer
from tests.support.chaos import glitches

pytestmark = pytest.mark.timeout(7200)


def steps_to_target(row, simulator):
    sim = f"bridge-client gym {simulator} --num-envs {row.envs}"
    with Trainer(row.algo, listen="127.0.0.1:0", sim=sim, seed=0, return_window=row.window) as run:
        while (line := run.train())["env_steps"] < row.steps:
            if line["episodes_in_window"] == row.window and line["episode_return_mean"] >= row.bar:
                break
    return line["env_steps"], line["steps"]["dropped"].get("implausible", 0)


@pytest.mark.parametrize(
    "name", ["PPO-CartPole-v1", "APPO-CartPole-v1", "SAC-Pendulum-v1", "DQN-CartPole-v1"]
)
def test_glitches_cost_at_most_a_quarter_more_steps(name, report):
    (row,) = (row for row in ROWS if row.name == name)
    clean, none = steps_to_target(row, row.task)
    steps, dropped = steps_to_target(
        row, f"{glitches.__name__}:every_size --env-arg name={row.task}"
    )
    measured = f"{steps:,} steps against {clean:,}; {dropped} dropped"
    report(f"{name} with 50 glitches", measured, "x1.25")
    assert none == 0
    assert 2 * len(glitches.SIZES) <= dropped <= 4 * len(glitches.SIZES)
    assert steps <= 1.25 * clean < 1.25 * row.steps
