"""What each term of a task does, on real units, and how a wrong one is refused."""

import json
import math
import shutil

import fmpy
import numpy as np
import pytest
from gymnasium import spaces

from bridge_client import BridgeError
from tests.client.adapters.fmu import released, units


def test_the_example_follows_fmpys_own_simulation(tanks, open_env, task_file):
    task = task_file(
        step="5",
        act="{variable: pump, min: 0, max: 1}",
        observe="[upper, lower]",
        reset="{upper: 0.6, lower: 0.2, valve: 0.5}",
        reward="{variable: lower}",
    )
    env = open_env(tanks, task)
    starts = {"upper": 0.6, "lower": 0.2, "valve": 0.5, "pump": 0.25}
    rows = fmpy.simulate_fmu(str(tanks), stop_time=20, output_interval=5, start_values=starts)
    for _ in range(2):
        seen = [env.reset()[0], *(env.step(np.array([0.25]))[0] for _ in range(4))]
        np.testing.assert_allclose(seen, np.stack([rows["upper"], rows["lower"]], 1), rtol=1e-6)
    assert rows["lower"][-1] > 0.3


@pytest.mark.parametrize("name", ["tanks", "plant"])
def test_a_released_task_gives_the_episodes_that_it_gave(name, request, open_env, tmp_path):
    (tmp_path / "task.yaml").write_text(getattr(released, name.upper()))
    env = open_env(request.getfixturevalue(name), tmp_path / "task.yaml")
    recorded = json.loads((units.HERE / "released.json").read_text())[name]
    played = released.play(env, released.SEEDS[: len(recorded)])
    assert played == [pytest.approx(episode, rel=1e-9) for episode in recorded]


def test_observations_are_shifted_scaled_and_encoded(plant_env):
    terms = [
        '{variable: "cart.position[1, :]", from: [1, 2], scale: 1e-1}',
        "{variable: x, from: time}",
        "{variable: time, encode: sin_cos}",
        "on",
    ]
    env = plant_env(observe=f"[{', '.join(terms)}]", reset="{x: 3, time: 10}")
    env.reset()
    expected = [0.3, 0.05, -6.5, -8, math.sin(10.5), math.cos(10.5), 1]
    np.testing.assert_allclose(env.step([2, -1])[0], expected, rtol=1e-6)
    assert env.observation_space.shape == (7,)


def test_rewards_add_up_and_the_horizon_truncates(plant_env):
    terms = "{variable: x, target: 2, shape: square, weight: -1}, {action: abs, weight: 10}"
    env = plant_env(reward=f"[{terms}, {{constant: 100}}]")
    env.reset()
    steps = [env.step([2, -2]) for _ in range(4)]
    assert steps[0][1] == -(1 + 9) + 40 + 100
    assert [step[2:4] for step in steps] == [(False, False)] * 3 + [(False, True)]


@pytest.mark.parametrize(
    ("action", "steps", "reward", "success", "failure"),
    [([2, 1], 3, 5, True, False), ([2, 2], 2, -7, False, True), ([0, 0], 4, 0, False, False)],
)
def test_endings_terminate_pay_and_count(plant_env, action, steps, reward, success, failure):
    env = plant_env(
        reward=None,
        success="{variable: x, above: 1.2, reward: 5}",
        failure="{variable: x, from: [9, 0], outside: [-99, 1.9], reward: -7}",
    )
    env.reset()
    *before, last = [env.step(action) for _ in range(steps)]
    assert not any(any(step[1:4]) for step in before)
    assert last[1:4] == (reward, success or failure, not (success or failure))
    assert last[4]["stats"] == {"success": success, "failure": failure, "solver_failure": False}


def test_a_unit_that_ends_its_simulation_terminates_the_episode(plant_env):
    env = plant_env(reset="{end_at: 0.75}", communication_step="0.125", observe="[time, steps]")
    env.reset()
    assert not env.step([0, 0])[2]
    observation, _, terminated, truncated, _ = env.step([0, 0])
    assert (observation.tolist(), terminated, truncated) == ([0.75, 6], True, False)


def test_the_reward_is_for_the_set_point_that_was_observed(plant_env):
    env = plant_env(
        set_point="{goal: {value: [1, 2], every: 2}}",
        observe="goal",
        reward="{variable: x, target: goal}",
    )
    goals = [env.reset(seed=0)[0][0]]
    steps = [env.step([0, 0]) for _ in range(4)]
    goals += [step[0][0] for step in steps[:3]]
    assert goals[0] == goals[1] != goals[2] == goals[3]
    assert [step[1] for step in steps] == pytest.approx([-2 * goal for goal in goals])
    assert steps[-1][4]["stats"]["goal_error"] == pytest.approx(np.mean(goals))


def test_a_set_point_that_names_an_input_reaches_the_unit(plant_env):
    env = plant_env(set_point="{push: {value: [1, 2], every: 1}}", observe="[push, x]")
    first, second, third = env.reset(seed=0)[0], env.step([0, 0])[0], env.step([0, 0])[0]
    assert first[0] != second[0]
    assert third[1] == pytest.approx(0.5 * (first[0] + second[0]))


def test_an_input_follows_a_series_within_the_units_limits(plant_env, tmp_path):
    (tmp_path / "day.csv").write_text("time;push;gear\n10;1;1\n10,5;3;4\n11;-8;1\n")
    env = plant_env(set_point="{push: {file: day.csv}}", reset="{time: 10}")
    env.reset()
    assert [env.step([0, 0])[0][0] for _ in range(3)] == [0.5, 2, -2]
    with pytest.raises(BridgeError, match="but an episode can start at 0 s"):
        plant_env(set_point="{push: {file: day.csv}}")
    with pytest.raises(BridgeError, match='the unit allows "gear" from 1 to 3; got 4'):
        plant_env(set_point="{gear: {file: day.csv}}", reset="{time: 10}")


def test_starts_follow_the_seed_and_the_options(plant_env, caplog):
    env = plant_env(
        option="{reach: [1, 2]}",
        reset="{x: -$reach, gear: [1, 3], on: false, label: a b c}",
        observe="[x, gear, on, letters]",
    )
    starts = np.array([env.reset(seed=seed)[0] for seed in range(30)])
    assert (env.reset(seed=3)[0] == starts[3]).all()
    assert len(set(starts[:, :2].flat)) == 60
    assert -2 <= starts[:, :2].min() < starts[:, :2].max() <= -1
    assert [set(column) for column in starts.T[2:]] == [{1, 2, 3}, {0}, {5}]
    assert env.reset(options={"reach": 7, "raech": 1})[0][0] == -7
    assert 'options.raech changes nothing: the task has no such option. Did you mean "reach"?' in (
        caplog.text
    )
    with pytest.raises(BridgeError, match=r"task.yaml:7: reset: options.reach: expected finite"):
        env.reset(options={"reach": "far"})


@pytest.mark.parametrize(
    ("act", "space", "action", "moved"),
    [
        ("u", spaces.Box(-2, 2, (2,)), [5, -1], [1.5, 0]),
        ("{variable: [u, push], max: [1, 2, 3]}", None, np.float32([1, 2, 3]), [2, 2.5]),
        ("on", spaces.Discrete(2), 0, [0, 0]),
        ("[gear, on]", spaces.MultiDiscrete([3, 2], start=[1, 0]), [3, 1], [0.5, 0.5]),
        ("[gear, u]", None, {"continuous": np.float32([1, -1]), "discrete": 3}, [2, -1]),
    ],
)
def test_actions_reach_their_variables(plant_env, act, space, action, moved):
    env = plant_env(act=act, reset="{push: 1}")
    env.reset()
    assert env.action_space == space if space else env.action_space.contains(action)
    assert env.step(action)[0].tolist() == moved


def test_an_enumeration_takes_only_its_own_values(plant_env):
    env = plant_env(act="mode", observe="mode")
    env.reset()
    assert env.action_space == spaces.Discrete(3)
    assert [env.step(action)[0][0] for action in range(3)] == [1, 2, 10]
    env = plant_env(act="[{variable: mode, max: 9}, gear]", observe="[mode, gear]")
    env.reset()
    assert env.action_space == spaces.MultiDiscrete([2, 3], start=[1, 1])
    assert env.step([2, 3])[0].tolist() == [2, 3]
    env = plant_env(reset="{mode: [1, 10]}", observe="mode")
    assert {env.reset(seed=seed)[0][0] for seed in range(30)} == {1, 2, 10}


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("u", 'min="-2" max="2"', 'min="-1.7976931348623157e+308" max="1e60"'),
        ("gear", 'min="1" max="3"', 'min="-2147483648" max="2147483647"'),
    ],
)
def test_the_end_of_a_types_range_is_no_limit(plant, tmp_path, task_file, open_env, name, old, new):
    with pytest.raises(BridgeError, match=f'"{name}" has no limits of its own'):
        open_env(units.repacked(plant, tmp_path, old, new), task_file(act=name))


WRONG = [
    (
        {"observe": "[x, stepz]"},
        ':4: observe: the unit has no variable "stepz". Did you mean "steps"?',
    ),
    ({"observe": "label"}, ':4: observe: "label" is a String'),
    ({"observe": "{variable: x, scael: 2}"}, 'unexpected key "scael". Did you mean "scale"?'),
    ({"observe": "{variable: x, from: [1, 2, 3]}"}, "from: expected 1 or 2 numbers, got 3"),
    ({"observe": "{variable: on, from: x}"}, 'from: "x" has 2 numbers; expected 1'),
    ({"observe": "[x[1]]"}, ":4: not valid YAML or JSON: expected"),
    ({"observe": None}, 'a task needs "observe", such as'),
    ({"outputs": "x"}, ':6: unexpected key "outputs". Did you mean "observe"?'),
    ({"act": "x"}, ':3: act: "x" (output) cannot be set between steps. What can be set'),
    ({"act": "push"}, '"push" has no limits of its own'),
    ({"act": "{variable: u, max: 3}"}, 'the unit allows "u" from -2 to 2; got 3'),
    ({"act": "{variable: u, min: 1, max: 1}"}, "expected min below max"),
    ({"act": "{variable: gear, max: 2.5}"}, '"gear" takes whole numbers; got 2.5'),
    ({"act": "[u, u]"}, '"u" is set already, by act at'),
    ({"set_point": "{u: 1}"}, ':6: set_point: "u" is set already, by act at'),
    ({"set_point": "{goal: {value: 1, every: 0.5}}"}, "every: expected a whole number"),
    (
        {"set_point": "{psuh: [0, 1]}"},
        ':6: set_point: nothing reads "psuh", and the unit has no such input. Did you mean "push"?',
    ),
    ({"reset": "{mode: 5}"}, '"mode" has no value from 5 to 5. It takes: 1, 2, 10.'),
    ({"reset": "{steps: 1}"}, '"steps" (output) cannot be set at the start'),
    ({"reset": "{x: [2, 1]}"}, "expected one number, or a low and a high one"),
    ({"reset": "{x: $far}"}, 'no option "far". Give its default: option: {far: [0, 1]}'),
    ({"reset": "{x: 1, x: 2}"}, '"x" is given a second time'),
    ({"reset": "[x]"}, ":6: reset: expected lines of `name: value`"),
    ({"reward": "{variable: x, target: gaol}", "set_point": "{goal: 1}"}, 'Did you mean "goal"?'),
    ({"reward": "{variable: x, weight: -0,5}"}, ':5: reward: unexpected key "5"'),
    ({"reward": "{variable: x, shape: cube}"}, "expected one of linear, abs, square"),
    ({"failure": "x"}, "expected exactly one of below, above, within, outside"),
    ({"step": "0,5"}, ":1: step: expected finite numbers"),
    ({"horizon": "1.5"}, ":2: horizon: expected a whole number"),
    ({"communication_step": "0.3"}, "step must be a whole number of these"),
]


@pytest.mark.parametrize(("changes", "words"), WRONG)
def test_a_wrong_task_is_refused_by_line_and_name(plant_env, changes, words):
    with pytest.raises(BridgeError, match=r"task\.yaml") as refusal:
        plant_env(**changes)
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace(": ", ":\t").encode("utf-8-sig"),
        lambda text: f"# 20 °C\n---\n{text}".replace(", ", ",\xa0").encode("latin-1"),
        lambda text: text.replace("-2", "\N{MINUS SIGN}2e0").encode(),
        lambda text: text.replace("\n  ", "\n\t").encode("utf-32"),
        lambda text: text.replace("shape: abs", "<<: {shape: abs, weight: 1}").encode(),
    ],
)
def test_a_task_means_the_same_however_it_was_saved(tanks, open_env, tmp_path, save):
    (tmp_path / "saved.yaml").write_bytes(save(units.TANKS_TASK.read_text()))
    shutil.copy(units.EXAMPLE / "shift.csv", tmp_path)
    results = []
    for task in (units.TANKS_TASK, tmp_path / "saved.yaml"):
        env = open_env(tanks, task)
        env.reset(seed=0)
        observation, reward, *_ = env.step([0.5])
        results.append([*observation, reward])
    assert results[0] == results[1]
