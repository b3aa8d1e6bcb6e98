"""A world's task names its numbers, and is refused once they have changed."""

import pytest

from tests.client.adapters.gazebo.support import PACE, RAIL, lab
from tests.support.processes import run
from tests.support.wire import Server

pytestmark = pytest.mark.usefixtures("gazebo")

FIRST = '<observe joint_velocity="rail shoulder"/>'
SECOND = '<observe position="ball" from="sled" frame="arm" axes="z x" scale="0.5"/>'
REST = """
  <observe joint_position="shoulder" encode="sin_cos"/><observe distance="wall sled" axes="x y"/>
  <observe sensor="imu" axes="wz"/><observe sensor="bumper" touching="wall"/>
  <act joint_force="rail" max="1"/><act joint_position="shoulder"/>"""
SHORT = PACE.replace("50", "2")


def play(server, world, status=0):
    words = "--address", server.address, "--episodes", 1
    return run("bridge-client", "gazebo", world, *words, status=status)


def signals(server, role):
    layouts = server.hub.declaration.layouts(role)
    return [[signal for leaf in own.leaves for signal in leaf.signals] for own in layouts]


def test_every_number_is_named_and_swapped_lines_and_another_rate_are_refused(tmp_path):
    with Server() as server:
        play(server, lab(tmp_path, FIRST + SECOND + REST, pace=SHORT))
        observed, commanded = signals(server, "default")
        changed = lab(tmp_path, SECOND + FIRST + REST, pace=SHORT.replace("10", "20"))
        refusal = play(server, changed, status=1)
    assert observed == [
        ("rail.velocity", "m/s"),
        ("shoulder.velocity", "rad/s"),
        ("0.5 * (ball.position.z (from sled, frame arm))", "m"),
        ("0.5 * (ball.position.x (from sled, frame arm))", "m"),
        ("sin(shoulder.position)", ""),
        ("cos(shoulder.position)", ""),
        ("distance(sled, wall).xy", "m"),
        ("imu.wz", "rad/s"),
        ("bumper (touching wall)", ""),
    ]
    assert commanded == [("rail.force", "N"), ("shoulder.position", "rad")]
    assert '[0]: expected "rail.velocity" in m/s, got "0.5 * (ball.position.z' in refusal
    assert "period: expected 0.1 s (10 Hz), got 0.05 s (20 Hz)" in refusal


def test_a_role_has_the_names_of_all_its_agents_and_an_image_has_none(tmp_path):
    arm = RAIL.replace("rail", "shoulder")
    task = f'<agent name="a" role="r">{RAIL}</agent><agent name="b" role="r">{arm}</agent>'
    task += '<observe sensor="depth"/><observe sensor="lidar"/>'
    with Server() as server:
        play(server, lab(tmp_path, task, pace=SHORT))
        assert sorted(signals(server, "r")[0]) == [
            *((f"lidar[{ray}]", "m") for ray in range(3)),
            ("rail.position | shoulder.position", "m | rad"),
        ]
