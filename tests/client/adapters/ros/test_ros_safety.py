"""Each safety rule, as the command topic shows it."""

import signal

import numpy as np
import pytest

from tests.client.adapters.ros.support import ARRAY, BOOL, EFFORTS, POSITIONS, STATE, STEP_S
from tests.support.processes import wait_until

IMU = "sensor_msgs/msg/Imu"
MOTOR = """
horizon: 5
act: [{joint_force: knee, max: 2, safe: -0.25}]
observe: [{joint_position: knee}]
failure: [{joint_position: knee, above: 1}]
ros: {timeout: 1}
"""
PUSH, SAFE = [1.5], [-0.25]


def moving(rig, task=MOTOR):
    rig.joints(knee=0)
    rig.watch(EFFORTS)
    rig.start(task, *rig.policy(PUSH, [2]))
    assert rig.step(2) == PUSH


def assert_stopped_safely(commands):
    first = commands.index(SAFE)
    assert first
    assert commands == [PUSH] * first + [SAFE] * (len(commands) - first)


def test_nothing_is_sent_before_every_input_is_fresh_and_a_stale_one_stops_it(rig):
    level = {"orientation": {"w": 1.0}}
    rig.joints(knee=0)
    rig.plant.stream("imu/data", IMU, [level], 30)
    rig.watch(EFFORTS)
    task = MOTOR.replace("joint_position: knee, above", "tilt: base, above")
    rig.start(task, *rig.policy(PUSH, [2])).wait_for_output("imu/data has stamps 30.00 s old")
    assert rig.commands() == []

    rig.plant.stream("imu/data", IMU, [level])
    assert rig.step(7) == PUSH  # beyond the horizon, which a deployed policy has none of

    rig.plant.stream("imu/data", IMU, [])
    rig.step_until(SAFE.__eq__, most=12)
    assert_stopped_safely(rig.ends(1, "imu/data is stale", "The safe command was sent."))


def test_a_sensor_that_gives_nan_counts_as_stale(rig):
    moving(rig)
    rig.joints(knee="nan")
    rig.step_until(SAFE.__eq__, most=12)
    assert_stopped_safely(rig.ends(1, 'gives nan for the position of "knee"'))


def test_a_failure_term_stops_it(rig):
    moving(rig)
    rig.joints(knee=1.1)
    rig.step_until(SAFE.__eq__)
    assert_stopped_safely(rig.ends(1, "task.yaml:6: this failure holds."))


def test_it_does_not_begin_in_a_failure(rig):
    rig.joints(knee=1.1)
    rig.watch(EFFORTS)
    rig.start(MOTOR, *rig.policy(PUSH, [2]))
    assert rig.ends(1, "this failure holds.", "No command was sent.") == []


def test_the_stop_topic_stops_it_between_two_steps(rig):
    moving(rig)
    rig.node.wait_until(lambda: rig.plant.listeners("stop", BOOL, "reliable") == 2, "a listener")
    rig.plant.say("stop", BOOL, {"data": False}, "reliable")
    assert rig.step(2) == PUSH
    rig.plant.say("stop", BOOL, {"data": True}, "reliable")
    assert_stopped_safely(rig.ends(1, "/stop says to stop."))


def test_a_stop_of_another_type_stops_it_too(rig):
    moving(rig)
    rig.plant.say("stop", "std_msgs/msg/Empty", {}, "reliable")
    assert_stopped_safely(rig.ends(1, f"/stop carries std_msgs/msg/Empty; expected {BOOL}."))


def test_two_nodes_do_not_both_go_on(rig):
    moving(rig)
    first, second = rig.node, rig.start(MOTOR, *rig.policy([-2], [2]))
    # Discovery decides which learns of the other in time. Mostly it is the second, at its start.
    ended = wait_until(lambda: [n for n in (second, first) if n.popen.poll() is not None], "an end")
    rig.node = ended[0]
    commands = rig.ends(1, "Another bridge-client sends commands on")
    assert commands[:3] == [PUSH] * 3
    if rig.node is second:
        # If it learned of the first only after its own first command, it has stopped the robot.
        assert commands[3:] in ([], [*commands[3:-1], SAFE])
    else:
        assert SAFE in commands


def test_it_refuses_a_launcher_that_would_undo_a_stop(rig):
    rig.joints(knee=0)
    rig.watch(EFFORTS)
    rig.export("BRIDGE_SIM_INDEX", "0")
    rig.start(MOTOR, *rig.policy(PUSH, [2]), ros_args=["-p", "use_sim_time:=false"])
    assert rig.ends(1, "--sim starts its command again") == []


def test_a_stop_that_was_latched_before_it_began_holds(rig):
    rig.plant.say("stop", BOOL, {"data": True}, "latched")
    rig.joints(knee=0)
    rig.watch(EFFORTS)
    rig.start(MOTOR, *rig.policy(PUSH, [2]))
    assert rig.ends(1, "/stop says to stop.") == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGTSTP])
def test_a_signal_stops_it_however_often_it_comes(rig, number):
    moving(rig)
    for _ in range(3):
        rig.node.popen.send_signal(number)
    assert_stopped_safely(rig.ends(130))


def own_term(rig, statement):
    """A task whose observation runs the statement whenever the knee is bent."""
    lines = ["import time", "def term(knee):", f"    if knee[0, 0]: {statement}", "    return knee"]
    (rig.folder / "own.py").write_text("\n".join(lines))
    task = MOTOR.replace("[{joint_position: knee}]", '[{python: "own:term"}]')
    return task + "quantity: {knee: {joint_position: knee}}"


def with_own_term(rig, statement):
    moving(rig, own_term(rig, statement))
    rig.joints(knee=0.5)


def test_a_first_command_that_is_for_old_readings_is_not_sent(rig):
    rig.joints(knee=0.5)
    rig.watch(EFFORTS)
    task = own_term(rig, "time.sleep(0.7)").replace("timeout: 1", "timeout: 0.5, stamps: ignored")
    rig.start(task, *rig.policy(PUSH, [2]), ros_args=["-p", "use_sim_time:=false"])
    assert rig.ends(1, "The policy gave no command for") == []


def test_an_exception_stops_it(rig):
    with_own_term(rig, "raise OSError('out of paper')")
    rig.step_until(SAFE.__eq__)
    assert_stopped_safely(rig.ends(1, "out of paper"))


def test_the_safe_command_is_sent_while_the_policy_hangs(rig):
    with_own_term(rig, "print('hanging', flush=True); time.sleep(1000)")

    def advance_until(condition, what):
        rig.node.wait_until(lambda: condition() or rig.plant.advance(STEP_S), what)

    advance_until(lambda: "hanging" in rig.node.output, "the hang")
    advance_until(lambda: SAFE in rig.commands(), "the safe command")
    rig.node.popen.terminate()
    assert_stopped_safely(rig.ends(130))


def test_an_action_of_nan_is_never_sent(rig):
    rig.joints(knee=0)
    rig.watch(EFFORTS)
    rig.start(MOTOR, *rig.policy([np.nan], [2]))
    assert rig.ends(1, 'The command for "knee" is nan.') == []


def test_it_stops_when_the_clock_goes_back(rig):
    moving(rig)
    rig.plant.stream("joint_states", STATE, [])  # Its stamps could arrive before the clock.
    rig.plant.advance(-50)
    assert_stopped_safely(rig.ends(1, "The clock went back."))


def test_it_stops_when_the_controller_is_gone_though_a_recorder_listens(rig):
    """A controller that came back would jump to a command that nothing had eased into."""
    rig.plant.record(EFFORTS, ARRAY)
    moving(rig)
    rig.plant.stop_listening()
    rig.ends(1, f"No subscriber is connected to {rig.namespace}/{EFFORTS}.")


def test_it_eases_into_the_policy_within_the_limits_and_holds_where_it_stands(rig):
    task = """
horizon: 5
default_pose: {hip: 0.5, knee: 0.2}
act:
  - {pd: hip, kp: 2, kd: 1, max: 9}
  - {pd: knee, kp: 10, kd: 1, effort: 15, scale: 2, max: 9}
observe: [{joint_position: hip}]
ros: {ease: 1, timeout: 1}
"""
    rig.joints(hip=-0.5, knee=-0.8)
    rig.watch(POSITIONS)
    rig.plant.parameter("joints", ["knee", "hip"])
    rig.start(task, *rig.policy([9, 9], [9, 9]))
    rig.step(16)
    knee, hip = np.transpose(rig.commands())
    assert (knee[0], hip[0]) == (-0.8, -0.5)
    assert (knee[10], hip[10]) == (0.2, 0.5)
    assert 0 < np.diff(hip[:16]).min() < np.diff(hip).max() < 0.15
    # The hip ends at its joint's limit, and the knee where its gain gives the task's effort.
    assert (knee.max(), hip.max()) == pytest.approx((-0.8 + 15 / 10, 1))

    rig.node.popen.terminate()
    assert rig.ends(130, "must hold knee with kp 10, kd 1.")[-1] == [-0.8, -0.5]


def test_the_ease_and_a_position_keep_the_speed_that_the_urdf_allows(rig):
    task = """
horizon: 5
act: [{pd: wrist, kp: 1, kd: 0}, {joint_position: grip, max: 1}]
observe: [{joint_position: wrist}]
ros: {ease: 0.1, timeout: 1, command: {joints: [wrist, grip]}}
"""
    rig.joints(wrist=0.6, grip=0)
    rig.watch(POSITIONS)
    rig.start(task, *rig.policy([0, 1], [1, 1]))
    rig.step(8)
    wrist, grip = np.transpose(rig.commands())
    assert 1.4 < -np.diff(wrist).min() / STEP_S <= 1.5
    assert grip[6:] == pytest.approx([0, 0.025, 0.05])


def test_a_position_keeps_its_speed_on_the_way_to_a_safe_pose_too(rig):
    task = """
horizon: 5
default_pose: {knee: 0.25}
act: [{joint_position: knee, speed: 1, max: 2, safe: 0}]
observe: [{joint_position: knee}]
ros: {ease: 0, timeout: 1, command: arm}
"""
    rig.joints(knee=0)
    rig.watch("arm", STATE)
    rig.start(task, *rig.policy([2], [2]))
    rig.step(5)
    rig.node.popen.terminate()
    sent = [message["position"][0] for message in rig.ends(130)]
    assert sent[:6] == pytest.approx([0, 0.1, 0.2, 0.25, 0.35, 0.45])
    assert sent[6:11] == pytest.approx([0.35, 0.25, 0.15, 0.05, 0])
    assert set(sent[11:]) == {0}
