"""Fifty glitches in one run, of every size from 1e6 to 1e30, hardly delay it."""

import pytest

from benchmarks.suite.rows import ROWS
from bridge_server import Trainer
from tests.support.chaos import glitches

pytestmark = pytest.mark.timeout(7200)


def steps_to_target(row, simulator, seed):
    sim = f"bridge-client gym {simulator} --num-envs {row.envs}"
    options = {"listen": "127.0.0.1:0", "sim": sim, "seed": seed, "return_window": row.window}
    with Trainer(row.algo, **options) as run:
        while (line := run.train())["env_steps"] < row.steps:
            if line["episodes_in_window"] == row.window and line["episode_return_mean"] >= row.bar:
                break
    return line["env_steps"], line["steps"]["dropped"].get("implausible", 0)


# Any change sends a run another way, so those whose seeds differ much are measured on several.
SEEDS = {"PPO-CartPole-v1": 1, "SAC-Pendulum-v1": 1, "APPO-CartPole-v1": 5, "DQN-CartPole-v1": 3}


@pytest.mark.parametrize("name", SEEDS)
def test_glitches_cost_at_most_a_quarter_more_steps(name, report):
    (row,) = (row for row in ROWS if row.name == name)
    glitching = f"{glitches.__name__}:every_size --env-arg name={row.task}"
    (clean, none), (steps, dropped) = (
        zip(*(steps_to_target(row, simulator, seed) for seed in range(SEEDS[name])), strict=True)
        for simulator in (row.task, glitching)
    )
    report(f"{name} with 50 glitches", f"{steps} steps against {clean}", "x1.25 in sum")
    assert not any(none)
    assert all(2 * len(glitches.SIZES) <= own <= 4 * len(glitches.SIZES) for own in dropped)
    assert max(steps) < row.steps
    assert sum(steps) <= 1.25 * sum(clean)
