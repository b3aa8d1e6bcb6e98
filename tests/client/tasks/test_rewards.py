"""Rewards, endings and statistics, against values worked out by hand."""

import math
import sys

import pytest
from pytest import approx  # noqa: PT013

from bridge_client import BridgeError

ERROR = "linear_velocity: trunk, axes: [x, y], target: [vx, vy]"
COMMAND = "{vx: 1, vy: -1}"


def test_each_named_reward_is_a_statistic_and_the_floor_holds_for_the_sum(one):
    tracking = f"{{name: track, {ERROR}, shape: exp, width: 0.5, weight: 2}}"
    rate = "{name: smooth, action_rate: square, weight: -0.1}, {name: smooth, constant: 0.5}"
    env, puppet = one(
        set_point=COMMAND, reward=f"[{tracking}, {rate}]", reward_floor="0", reward_scale="0.1"
    )
    puppet.set("linear_velocity", "trunk", [0.7, -0.6, 9])
    paid = 2 / math.e + 0.5
    for _ in range(2):
        env.reset()
        steps = [env.step([action]) for action in (9, 7, -3, -3)]
        assert [step[1] for step in steps] == approx([paid / 10, (paid - 0.4) / 10, 0, paid / 10])
        assert steps[-1][4]["stats"] == approx(
            {"reward_track": 0.8 / math.e, "reward_smooth": -0.84}
        )


@pytest.mark.parametrize(("speed", "factor"), [(1, 1), (0.05, 0)])
def test_a_foot_is_paid_for_its_time_in_the_air_when_it_lands(one, speed, factor):
    reward = "{air_time: FL_foot, target: 0.2, while: vx, weight: 10}"
    env, puppet = one(horizon="9", set_point=f"{{vx: {speed}}}", reward=reward)
    for _ in range(2):
        env.reset()
        paid = []
        for down in (1, 0, 0, 0, 1, 1, 0, 1, 0):
            puppet.set("contact", "FL_foot", down)
            paid.append(env.step([0])[1])
        assert paid == approx([factor * value for value in (0, 0, 0, 0, 1, 0, 0, -1, 0)])


@pytest.mark.parametrize(
    ("errors", "height", "stats", "reward"),
    [
        ([9, 0.1, 0.5, 0.1], 1, {"miss": 0.7 / 3, "success": 1, "failure": 0}, 5),
        ([0, 0.1, 0.6, 0.1], 1, {"miss": 0.8 / 3, "success": 0, "failure": 0}, 0),
        ([0, 0, 0, 0], 0, {"miss": 0, "success": 0, "failure": 1}, 0),
        ([0], 0, {"success": 0, "failure": 1}, 0),
    ],
)
def test_a_success_over_the_episode_tests_a_mean_at_the_horizon(one, errors, height, stats, reward):
    env, puppet = one(
        set_point=COMMAND,
        success=f"{{name: miss, {ERROR}, over: episode, after: 1, below: 0.25, reward: 5}}",
        failure="{position: trunk, axes: z, below: 0.5}",
    )
    env.reset()
    for index, error in enumerate(errors, 1):
        puppet.set("linear_velocity", "trunk", [1 + 0.6 * error, -1 - 0.8 * error, 0])
        puppet.set("position", "trunk", height if index == len(errors) else 1)
        _, paid, terminated, truncated, info = env.step([0])
        assert bool(info) == (index == len(errors))
    assert (paid, terminated, truncated) == (reward, not height, bool(height))
    assert info["stats"] == approx(stats)


def test_a_failure_among_costs_pays_for_the_steps_that_it_cuts_off(one):
    costs = "[{constant: -1}, {action: abs, weight: -0.1}, {tilt: trunk, weight: -2}]"
    env, _ = one(reward=costs, reward_scale="0.5", failure="{variable: time, above: 0.15}")
    env.reset()
    assert [env.step([0])[1] for _ in range(2)] == [-0.5, -0.5 - 2 * 0.5 * (1 + 1 + 2) * (2 + 100)]


def test_a_function_gets_what_its_parameters_name(one, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    (tmp_path / "my_terms.py").write_text(
        "def hop(feet, vx, action, power=2):\n"
        "    feet *= vx\n"
        "    return feet.sum(axis=1) + action[:, 0] ** power\n"
        "def total(feet):\n"
        "    return feet.sum()\n"
        "def mixed(feet, vx):\n"
        "    return feet.sum(axis=1) * vx\n"
    )
    task = {"quantity": "{feet: {contact: '*_foot'}}", "set_point": "{vx: 10}", "observe": "feet"}
    env, puppet = one(reward="{python: 'my_terms:hop', weight: -1}", **task)
    puppet.set("contact", "RR_foot", 1)
    env.reset()
    observation, reward, *_ = env.step([3])
    assert (observation.tolist(), reward) == ([0, 0, 0, 1], -19)
    with pytest.raises(
        BridgeError, match=r"yaml:\d: reward: my_terms:total: .* a row for each copy"
    ):
        one(reward="{python: 'my_terms:total'}", **task)
    with pytest.raises(BridgeError, match="my_terms:mixed: its result has a column for each copy"):
        one(reward="{python: 'my_terms:mixed'}", **task)
