"""Quantities and observations, against values worked out by hand."""

import math

import numpy as np
import pytest
from gymnasium import spaces
from pytest import approx  # noqa: PT013

HALF = math.sqrt(0.5)
TURNED_LEFT, NOSE_DOWN = [HALF, 0, 0, HALF], [HALF, 0, HALF, 0]
ROLLED = [math.cos(0.15), math.sin(0.15), 0, 0]  # by 0.3


@pytest.mark.parametrize(
    ("rotation", "entry", "expected"),
    [
        (TURNED_LEFT, "position: box, frame: trunk", [3, -1, -1]),
        (TURNED_LEFT, "position: box, from: trunk, axes: [y, x]", [3, 1]),
        (TURNED_LEFT, "position: nose", [1, 2.5, 1]),
        (TURNED_LEFT, "linear_velocity: trunk, frame: trunk", [0, -2, 0]),
        (TURNED_LEFT, "linear_velocity: nose", [0.5, 0, 0]),
        (TURNED_LEFT, "orientation: box, frame: trunk", [0, 0, -math.pi / 2]),
        (TURNED_LEFT, "distance: [trunk, box], axes: [x, y]", [math.sqrt(10)]),
        (NOSE_DOWN, "gravity: trunk", [1, 0, 0]),
        (NOSE_DOWN, "angular_velocity: trunk, frame: trunk", [-3, 0, 0]),
        (NOSE_DOWN, "orientation: trunk", [0, math.pi / 2, 0]),
        (ROLLED, "gravity: trunk", [0, -math.sin(0.3), -math.cos(0.3)]),
        (ROLLED, "tilt: trunk", [0.3]),
        (ROLLED, "orientation: trunk, axes: roll, target: 0.1", [0.2]),
        (TURNED_LEFT, "orientation: trunk, target: -3", [3, 3, 3 - 1.5 * math.pi]),
    ],
)
def test_a_body_is_measured_in_any_frame(one, rotation, entry, expected):
    env, puppet = one(observe=f"{{{entry}}}", point="{nose: {at: trunk, offset: [0.5, 0, 0]}}")
    given = {
        ("position", "trunk"): [1, 2, 1],
        ("position", "box"): [2, 5, 0],
        ("rotation", "trunk"): rotation,
        ("linear_velocity", "trunk"): [2, 0, 0],
        ("angular_velocity", "trunk"): [0, 0, 3],
    }
    for key in given.keys() & puppet.state.keys():
        puppet.set(*key, given[key])
    assert env.reset()[0] == approx(expected, abs=1e-6)


def test_patterns_give_one_order_and_names_that_spell_the_default_pose(one):
    env, puppet = one(
        default_pose='{"*_thigh": 0.8, RR_thigh: -1}',
        observe='{joint_position: [RR_thigh, "?L_thigh", "R*thigh"], from: default, scale: 2}',
    )
    puppet.set("joint_position", "FL_thigh", 1)
    assert env.reset()[0] == approx([2, 0.4, -1.6])
    assert [name for name, _ in env.declared["observation_signals"]] == [
        "2 * (RR_thigh.position + 1)",
        "2 * (FL_thigh.position - 0.8)",
        "2 * (RL_thigh.position - 0.8)",
    ]


def test_limits_slip_and_sectors(one):
    entries = "{beyond_limits: [FL_hip, FR_hip, RL_hip], margin: 0.25}, {slip: 'F?_foot'}"
    env, puppet = one(observe=f"[{entries}, {{sensor: lidar, rays: 3}}]")
    puppet.set("joint_position", "FL_hip", 1.25)
    puppet.set("joint_position", "FR_hip", -1.5)
    for foot in ("FL_foot", "FR_foot"):
        puppet.set("linear_velocity", foot, [3, 4, 9])
    puppet.set("contact", "FR_foot", 1)
    puppet.set("sensor", "lidar", [5, 4, 10, 10, 3, 2, 1])
    assert env.reset()[0] == approx([0.25, 0.5, 0, 0, 5, 4, 10, 1])


def test_history_and_delay_begin_anew_with_each_episode(one):
    late = "{joint_position: FL_hip, delay: 2}"
    env, puppet = one(observe=f"[{{joint_position: FL_hip, history: 3}}, {late}, {{action: last}}]")
    for first in (10, 20):
        puppet.set("joint_position", "FL_hip", first)
        seen = [env.reset()[0]]
        for step in (1, 2, 3):
            puppet.set("joint_position", "FL_hip", first + step)
            seen.append(env.step([5 * step])[0])
        assert (np.array(seen) - [*[first] * 4, 0]).tolist() == [
            [0, 0, 0, 0, 0],
            [1, 0, 0, 0, 5],
            [2, 1, 0, 0, 10],
            [3, 2, 1, 1, 10],
        ]


def test_noise_is_uniform_in_the_quantitys_unit_and_follows_the_seed_and_options(one):
    env, _ = one(
        horizon="999",
        option="{blur: 0.5}",
        observe="[{position: box, axes: [x, y], noise: [0, 2], scale: 10}, "
        "{tilt: box, noise: $blur}]",
    )

    def play(seed, **options):
        return np.array([env.reset(seed, options)[0], *(env.step([0])[0] for _ in range(299))])

    seen = play(1)
    assert len(set(seen[:, 1])) == 300
    assert np.abs(seen).max(axis=0) == approx([0, 20, 0.5], rel=0.03)
    assert seen.std(axis=0) == approx(np.array([0, 20, 0.5]) / math.sqrt(3), rel=0.1)
    assert abs(seen[:, 1].mean()) < 2
    assert play(1, blur=0).tolist() == (seen * [1, 1, 0]).tolist()


def test_the_critic_gets_exact_numbers_and_its_own(one):
    seen = "{joint_position: FL_hip, noise: 1, history: 2, scale: 2}"
    env, puppet = one(observe=f"[{seen}, {{contact: FL_foot, for: critic}}]")
    puppet.set("joint_position", "FL_hip", 3)
    puppet.set("contact", "FL_foot", 1)
    observation, _ = env.reset(0)
    assert observation[0] == observation[1] != 6
    assert env.outcome.state.tolist() == [[6, 1]]
    assert (env.observation_space.shape, env.declared["state_space"].shape) == ((2,), (2,))


def test_an_image_has_a_key_of_its_own_and_outlasts_the_simulators_buffer(one):
    env, puppet = one(observe="[{sensor: eye}, time]")
    assert env.observation_space["eye"] == spaces.Box(0, 255, (2, 2, 3), np.uint8)
    first, _ = env.reset()
    puppet.set("sensor", "eye", 7)
    second = env.step([0])[0]
    assert (first["eye"].max(), second["eye"].min(), second["vector"]) == (0, 7, approx([0.1]))


def test_only_a_bodys_angles_are_compared_the_short_way_round(one):
    env, puppet = one(
        set_point="{heading: -3}",
        quantity="{knee: {joint_position: FL_calf}, yaw: {orientation: trunk, axes: yaw}}",
        observe="{variable: [knee, yaw], target: heading}",
    )
    puppet.set("joint_position", "FL_calf", 3)
    puppet.set("rotation", "trunk", [math.cos(1.5), 0, 0, math.sin(1.5)])
    assert env.reset()[0] == approx([6, 6 - math.tau])
