"""What needs no rclpy: the section's own faults, and the way to get ROS."""

import sys

import pytest

from bridge_client import cli
from bridge_client.adapters.ros import command
from bridge_client.adapters.ros.section import Section
from bridge_client.errors import TaskError
from bridge_client.tasks import task_file
from tests.support.processes import ROOT

TASK = """step: 0.1
horizon: 5
act: [{joint_force: knee, max: 2}]
observe: [{gravity: trunk}, goal]
set_point: {goal: [0, 1]}
"""


@pytest.mark.parametrize(
    ("section", "message"),
    [
        (
            "{jointstates: x}",
            'task.yaml:6: ros: unexpected key "jointstates". Did you mean "joint_s',
        ),
        ("{imu: {body: trunc}}", 'the task has no body "trunc". Did you mean "trunk"?'),
        ("{imu: {timeout: 0}}", "timeout: expected a number above 0"),
        ("{twist: [a, b]}", "may be given only once"),
        ("{reset: again}", 'reset: expected one of prompt, pose; got "again"'),
        ("{set_point: {gaol: 1}}", 'Did you mean "goal"?'),
        ("{ease: -1}", "expected seconds from 0"),
    ],
)
def test_a_wrong_section_is_refused(tmp_path, section, message):
    (path := tmp_path / "task.yaml").write_text(f"{TASK}ros: {section}")
    with pytest.raises(TaskError) as refusal:
        Section(task_file.read(path))
    assert message in str(refusal.value)


def test_a_robot_explores_for_only_half_a_minute_without_its_server(monkeypatch, capsys):
    monkeypatch.setattr(command, "run", lambda arguments, play: play.timeout_s)
    assert cli.main(["ros", "--task", "task.yaml", "--json"]) == 0
    assert capsys.readouterr().out == "30.0\n"


def test_without_rclpy_it_says_how_to_get_it(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "rclpy", None)
    assert cli.main(["ros", "--task", str(ROOT / "sims/ros/arm.yaml"), "--check"]) == 1
    assert "has no rclpy. Source your ROS 2" in capsys.readouterr().err
