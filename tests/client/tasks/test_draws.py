"""Starts, set points, randomisation and pushes."""

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

from bridge_client import BridgeError


def starts(env, puppet, count=60, **options):
    return [env.reset(seed, options) and puppet.starts[0] for seed in range(count)]


def test_models_and_joints_are_drawn_in_the_order_that_released_worlds_had(one):
    entries = [
        "{model: robot, yaw: [-1, 1], x: [2, 3]}",
        "{model: box, around: robot, distance: [1, 2], z: 5}",
        "{joint: [FL_hip, FR_hip], velocity: [-1, 1], position: [0, 1]}",
    ]
    env, puppet = one(reset=f"[{', '.join(entries)}]", randomize="{mass: trunk, add: [0, 1]}")
    env.reset(7)
    draw, start = np.random.default_rng(7).uniform, puppet.starts[0]
    x, yaw, distance, z, bearing = (
        draw(2, 3),
        draw(-1, 1),
        draw(1, 2),
        draw(5, 5),
        draw(-np.pi, np.pi),
    )
    assert start.poses["robot"] == approx([x, 0, 0.3, 0, 0, yaw])
    assert start.poses["box"][:3] == approx(
        [x + distance * np.cos(bearing), distance * np.sin(bearing), z]
    )
    for name in ("FL_hip", "FR_hip"):
        drawn = start.joint_positions[name] + start.joint_velocities[name]
        assert drawn == approx([draw(0, 1), draw(-1, 1)])


def test_an_offset_counts_from_the_default_pose_and_keeps_the_limits(one):
    env, puppet = one(
        default_pose="{FL_hip: 1.8}", reset="{joint: 'robot::FL_h*', offset: [-0.5, 0.5]}"
    )
    drawn = [start.joint_positions["robot::FL_hip"][0] for start in starts(env, puppet)]
    assert 1.3 <= min(drawn) < 1.4
    assert max(drawn) == 2


def test_a_model_keeps_clear_of_shapes_and_of_points(one):
    robot = "{model: robot, x: [0, 4], y: [-1, 3], avoid: '*', clearance: $room}"
    env, puppet = one(option="{room: 0.5}", reset=f"[{{model: box, y: 1}}, {robot}]")
    x, y = np.array([start.poses["robot"][:2] for start in starts(env, puppet, 200)]).T
    # The wall covers x from 1.9 to 2.1, and y from -2 to 2.
    to_wall = np.hypot(np.maximum(abs(x - 2) - 0.1, 0), np.maximum(y - 2, 0))
    assert 0.5 <= to_wall.min() < 0.55
    assert 0.5 <= np.hypot(x, y - 1).min() < 0.7
    assert (abs(x - 2) < 0.3).any()
    with pytest.raises(BridgeError, match='reset: in 1,000 draws, "robot" never came 9 m clear'):
        env.reset(0, {"room": 9})


def test_physics_is_drawn_for_each_episode_from_ranges_that_follow_the_options(one):
    entries = "{mass: trunk, scale: 2, add: $load}, {friction: 'F*_foot', value: [0.5, 1]}"
    env, puppet = one(
        act="{pd: 'FL_*', kp: 1, kd: 1}",
        option="{load: [-1, 1]}",
        randomize=f"[{entries}, {{gains: '*_hip', scale: [0.8, 1.2]}}]",
    )
    drawn = starts(env, puppet, load=[3, 4])
    values = np.array(
        [
            [
                *s.masses["trunk"],
                *s.frictions.values(),
                *s.kp_scales.values(),
                s.kd_scales["FL_hip"],
            ]
            for s in drawn
        ]
    )
    assert values.min(axis=0) == approx([2, 3, 0.5, 0.5, 0.8, 0.8], abs=0.06)
    assert values.max(axis=0) == approx([2, 4, 1, 1, 1.2, 1.2], abs=0.06)
    assert (values[:, 2] == values[:, 3]).all()
    assert (values[:, 4] != values[:, 5]).all()


def test_pushes_and_set_points_come_at_their_intervals(one):
    env, puppet = one(
        horizon="200",
        observe="vx",
        set_point="{vx: {value: [0, 1], every: [2, 4]}}",
        push="{body: trunk, every: 50, y: [1, 2]}",
    )
    seen, pushed = [env.reset(0)[0][0]], []
    for _ in range(200):
        seen.append(env.step([0])[0][0])
        pushed.append(len(puppet.pushes))
    assert set(np.diff(np.diff(seen).nonzero()[0])) == {2, 3, 4}
    assert pushed == [step // 50 for step in range(200)]
    changes = np.concatenate([change for _, change in puppet.pushes])
    assert changes == approx(np.tile([0, 1.5, 0], (3, 1)), abs=0.5)
    assert (changes[:, ::2] == 0).all()


def test_set_points_follow_a_series_from_the_episodes_start_time(one, tmp_path):
    (tmp_path / "day.csv").write_text("time,level,load\n0,1,0\n0.9,2,\n1,,10\n")
    points = "{wanted: {file: day.csv, column: level}, load: {file: day.csv, between: linear}}"
    task = {"observe": "[wanted, load]", "set_point": points, "option": "{start: 0.7}"}
    env, _ = one(reset="{time: $start}", **task)
    seen = [env.reset()[0], *(env.step([0])[0] for _ in range(4))]
    assert np.array(seen) == approx(np.array([[1, 7], [1, 8], [2, 9], [2, 10], [2, 10]]))
    with pytest.raises(
        BridgeError, match=r"runs from 0 to 0\.9 s, but an episode can start at 5 s"
    ):
        env.reset(0, {"start": [0, 5]})
