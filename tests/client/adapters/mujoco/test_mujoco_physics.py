"""What is particular to this backend: its motors, its many copies, and its failures."""

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

from tests.client.adapters.mujoco.robots import G, Played, joint, link, mjcf, slide, urdf

HOIST = urdf(link("world", 0), link("load", 2), slide("lift", "load", effort=30))
SEEN = "observe: [{joint_velocity: lift}, {joint_effort: lift}, {joint_position: lift}]\n"
CRATE = """<body name="crate" pos="0 0 0.1">
  <freejoint/><geom type="box" size="0.5 0.5 0.1" mass="2"/></body>"""
RANDOM_CRATE = """
observe: [{linear_velocity: crate, axes: x}, {contact_force: crate, touching: floor}]
act: [{force: crate, axes: x, max: 100}]
randomize: [{mass: crate, scale: [0.5, 2]}, {friction: crate, value: [0.1, 0.5]}]
"""


def test_a_motor_holds_a_velocity_under_load_within_its_effort(tmp_path):
    played = Played(tmp_path, HOIST, SEEN + "act: [{joint_velocity: lift, max: 9}]")
    assert played.hold([0], 5) == approx([0, 2 * G, 0], abs=1e-3)
    assert played.hold([2])[:2] == approx([(30 / 2 - G) * 0.1, 30], abs=1e-3)
    assert played.hold([2], 5)[:2] == approx([2, 2 * G], abs=1e-3)
    assert played.hold([9], 5)[0] == approx(3, abs=1e-3)


def test_a_strong_motor_does_not_shake_a_light_wheel(tmp_path):
    axle = joint("lift", "continuous", "world", "wheel", '<limit effort="500" velocity="99"/>')
    robot = urdf(link("world", 0), link("wheel"), axle)
    played = Played(tmp_path, robot, SEEN + "act: [{joint_velocity: lift, max: 9}]")
    assert played.hold([5], 10) == approx([5, 0, 5], abs=1e-2)


def test_a_servo_arrives_without_overshoot(tmp_path):
    played = Played(tmp_path, HOIST, SEEN + "act: [{joint_position: lift, speed: 0.5}]")
    path = [played.hold([0.3])[2] for _ in range(10)]
    assert np.diff(path)[2] == approx(0.05, abs=1e-4)
    assert (max(path), path[-1]) == approx((0.3, 0.3), abs=1e-4)


def test_each_copy_has_its_own_gains(tmp_path):
    task = "act: [{pd: lift, kp: 200, kd: 40}]\nrandomize: [{gains: lift, scale: [0.5, 2]}]"
    sags = Played(tmp_path, HOIST, SEEN + task, copies=8).hold([0], 60)[:, 2]
    scales = -2 * G / sags / 200
    assert 0.5 < scales.min() < scales.max() - 0.5 < 1.5


def test_each_copy_has_its_own_mass_and_friction(tmp_path):
    played = Played(tmp_path, mjcf(CRATE), RANDOM_CRATE, copies=8)
    masses = played.hold([0], 10)[:, 1] / G
    frictions = (30 / masses - played.hold([30], 10)[:, 0]) / G
    assert 1 < masses.min() < masses.max() - 1 < 3
    assert 0.09 < frictions.min() < frictions.max() - 0.15 < 0.36


def test_an_episode_depends_on_nothing_but_its_seed(tmp_path):
    alone = Played(tmp_path, mjcf(CRATE), RANDOM_CRATE).hold([30], 5)
    many = Played(tmp_path, mjcf(CRATE), RANDOM_CRATE, copies=8, threads=2)
    many.hold([-90], 3)
    many.reset()
    assert many.hold([30], 5)[0].tolist() == alone.tolist()


def test_a_copy_that_waits_stays_as_it_is(tmp_path):
    played = Played(tmp_path, HOIST, SEEN + "act: [{joint_force: lift, max: 9}]", copies=2)
    for copy in (0, 0, 1):
        played.env.act([copy], [np.zeros(1)])
        speeds = played.env.step().observations[""][:, 0]
    assert speeds[1] == approx(-G * 0.1)


def test_a_fixed_body_is_placed_for_each_copy_and_blocks_there(tmp_path):
    wall = '<body name="wall" pos="9 0 0"><geom type="box" size="0.5 3 3"/></body>'
    task = """
observe: [{position: crate, axes: x}, {position: wall, axes: x}]
act: [{force: crate, axes: x, max: 100}]
reset: [{model: wall, x: [1.2, 2]}]
"""
    world = mjcf(f'<geom type="plane" size="0 0 1"/>{wall}{CRATE}')
    crates, walls = Played(tmp_path, world, task, copies=3).hold([25], 30).T
    assert len(set(walls)) == 3
    assert walls - crates == approx([1, 1, 1], abs=0.01)


def test_physics_that_diverges_ends_the_episode_and_says_why(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    world = mjcf('<body><joint name="lift" type="slide"/><geom size="1" mass="1e-6"/></body>')
    played = Played(tmp_path, world, SEEN + "act: [{pd: lift, kp: 1000, kd: 0}]", copies=2)
    played.hold([1])
    assert [end.stats["solver_failure"] for end in played.outcome.ends.values()] == [1, 1]
    assert len([line for line in caplog.messages if "A shorter `tick`" in line]) == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["task.yaml", "world.xml"]
    played.reset()
    assert played.outcome.ends == {}


@pytest.mark.parametrize("tick", ["", "mujoco: {tick: 0.02}"])
def test_a_step_lasts_as_long_at_any_tick(tmp_path, tick):
    world = mjcf(
        '<body><joint name="lift" type="slide"/><geom size="1"/></body>',
        '<option timestep="0.003"/>',
    )
    played = Played(tmp_path, world, f"{SEEN}act: [{{joint_force: lift, max: 1}}]\n{tick}")
    assert played.hold([0], 3)[0] == approx(-G * 0.3)
