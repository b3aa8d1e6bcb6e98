"""No way to fail pays better than going on."""

import itertools

import pytest

HORIZON = 12
GO_ON, FAIL = [-1, 0], [2, 0]
# With push at 1, x[0] stays at 0 under GO_ON. One step of FAIL takes it to 1.5.
FAILS = {
    "solver": {"reset": "{push: 1, break_at: 1}"},
    "failure": {"failure": "{variable: x, from: [0, 99], above: 1}"},
    "mild failure": {"failure": "{variable: x, from: [0, 99], above: 1, reward: -0.1}"},
}
COSTS = {
    "constant": "{constant: -1}",
    "late": "{variable: time, shape: square, weight: -1}",
    "effort": "{variable: u, target: [2, 0], shape: abs, weight: -1}",  # FAIL is free.
}


def play(env, actions):
    env.reset(seed=0)
    rewards = []
    for action in actions:
        _, reward, terminated, truncated, _ = env.step(action)
        rewards.append(reward)
        if terminated or truncated:
            return rewards, terminated
    raise AssertionError("The episode did not end.")


def value(rewards, gamma):
    return sum(reward * gamma**step for step, reward in enumerate(rewards))


@pytest.mark.parametrize("costs", COSTS)
@pytest.mark.parametrize("way", ["solver", "failure", "mild failure"])
def test_failing_at_any_step_is_worse_than_going_on(plant_env, way, costs):
    task = {"reset": "{push: 1}", **FAILS[way]}
    env = plant_env(horizon=str(HORIZON), reward=COSTS[costs], **task)
    going_on, _ = play(env, itertools.repeat(GO_ON))
    # A learner takes the episode to go on beyond its horizon.
    endless = going_on + [sum(going_on) / HORIZON] * 1000
    for step in range(HORIZON - 1):
        failing, terminated = play(env, [GO_ON] * step + [FAIL] * 2)
        assert terminated == (way != "solver")
        assert sum(failing) < sum(going_on)
        assert value(failing, 0.99) < value(endless, 0.99)


def test_a_failure_pays_twice_the_cost_of_the_steps_left_and_of_100_more(plant_env):
    env = plant_env(horizon="12", reward="{constant: -3}", reset="{push: 1}", **FAILS["failure"])
    assert play(env, [GO_ON, FAIL])[0] == [-3, -3 - 2 * 3 * (10 + 100)]


@pytest.mark.parametrize(
    ("constant", "own", "paid"), [(-1, -500, -500), (-1, -5, -206), (1, -5, -5), (1, 5, 0)]
)
def test_a_failures_own_reward_holds_if_it_is_low_enough(plant_env, caplog, constant, own, paid):
    failure = f"{{variable: x, above: 0.5, reward: {own}}}"
    env = plant_env(reward=f"{{constant: {constant}}}", failure=failure)
    for _ in range(2):
        assert play(env, [FAIL]) == ([constant + paid], True)
    assert caplog.text.count(f"task.yaml:6: with the reward {own}, failing") == (own != paid)


@pytest.mark.parametrize(("success", "paid"), [(None, -1), ("{variable: x, above: 9}", -207)])
def test_a_unit_that_ends_short_of_the_tasks_success_pays_as_a_failure(plant_env, success, paid):
    env = plant_env(reward="{constant: -1}", reset="{end_at: 0.5}", success=success)
    assert play(env, [GO_ON]) == ([paid], True)


def test_a_failure_pays_the_same_whatever_came_before(plant_env):
    task = {"reward": "{variable: x, shape: square, weight: -1}", **FAILS["solver"]}
    new, used = plant_env(**task), plant_env(**task)
    play(used, itertools.repeat([-2, -2]))
    assert play(new, [FAIL] * 2) == play(used, [FAIL] * 2)
