"""Each message type, against values worked out by hand. `--check` shows what the node reads."""

import json
import math
import struct

import numpy as np
import pytest

from bridge_client.inference.graph import OBSERVED_KEY
from bridge_server import BridgeEnv
from tests.client.adapters.ros.support import EFFORTS, POSITIONS, STATE

IMAGE, TWIST = "sensor_msgs/msg/Image", "geometry_msgs/msg/Twist"
FLOAT = "std_msgs/msg/Float64"
MOTOR = "horizon: 5\nact: [{joint_force: knee, max: 2}]\n"
HALF = math.sqrt(0.5)


def xyz(*numbers, fields="xyz"):
    return dict(zip(fields, map(float, numbers), strict=True))


def turn(*numbers):
    return xyz(*numbers, fields="wxyz")


def checked(rig, task, *flags, status=0, **keywords):
    rig.watch(EFFORTS)
    node = rig.start(MOTOR + task, "--check", "--listen", 0.2, "--json", *flags, **keywords)
    senders = []
    node.wait_until(
        lambda: senders.append(rig.plant.senders(EFFORTS)) or node.popen.poll() is not None,
        "its end",
    )
    assert rig.ends(status) == []
    assert not any(senders)
    return json.loads(node.output.splitlines()[-1])


def test_it_reads_joints_by_name_and_bodies_in_their_own_frames(rig):
    stream = rig.plant.stream
    first = {"name": ["left_axle", "knee"], "position": [7.0, 0.25], "effort": [0.0, 3.0]}
    stream("joint_states", STATE, [first, {"name": ["knee"], "velocity": [-2.0]}])
    stream("hips", STATE, [{"name": ["hip"], "position": [0.5]}])
    # The base lies on its right side, and the chip on it is turned a quarter to the left.
    chip = {"orientation": turn(0.5, 0.5, -0.5, 0.5), "angular_velocity": xyz(1, 2, 3)}
    chip |= {"header": {"frame_id": "chip"}, "linear_acceleration": xyz(9.8, 0, 0)}
    stream("sensors/imu", "sensor_msgs/msg/Imu", [chip])
    # The footprint faces along y, and the base lies 0.5 ahead of it and 0.25 above.
    pose = {"position": xyz(1, 2, 0), "orientation": turn(HALF, 0, 0, HALF)}
    odometry = {
        "header": {"frame_id": "odom"},
        "child_frame_id": "footprint",
        "pose": {"pose": pose},
    }
    odometry["twist"] = {"twist": {"linear": xyz(1, 0, 0), "angular": xyz(0, 0, 2)}}
    stream("odom", "nav_msgs/msg/Odometry", [odometry])
    goal = {"header": {"frame_id": "odom"}, "pose": {"position": xyz(1, 5.5, 0.25)}}
    stream("goal", "geometry_msgs/msg/PoseStamped", [goal])
    scan = {"angle_increment": math.pi / 4, "range_min": 0.125, "range_max": 8.0}
    scan["ranges"] = [1.0, 6.0, 0.0, 4.0, 5.0, -math.inf, 2.0, 3.0]
    stream("scan", "sensor_msgs/msg/LaserScan", [scan])
    task = """
observe:
  - {joint_position: ["rover::hip", knee]}
  - {joint_velocity: knee}
  - {joint_effort: knee}
  - {gravity: base}
  - {orientation: base, axes: yaw}
  - {angular_velocity: base, frame: base}
  - {linear_velocity: base, frame: base}
  - {position: base}
  - {position: goal, frame: base}
  - {sensor: imu, axes: [wx, ax]}
  - {sensor: lidar}
  - {contact: lower, for: critic}
reward: [{contact_force: lower, weight: -1}]
failure: [{contact: base, above: 0, for: training}]
ros:
  joint_states: [joint_states, hips]
  imu: [{body: base}, {sensor: imu}]
  pose: {body: goal, topic: goal}
  scan: {sensor: lidar, rays: 7, angles: [-2.356, 2.356], far: 5}
"""
    summary = checked(rig, task, ros_args=["-r", "imu/data:=sensors/imu"])
    expected = [0.5, 0.25, -2, 3, 0, -1, 0, math.pi / 2, -2, 1, 3, 1, 1, 0, 1, 2.5, 0.25, 3, 0, 0]
    expected += [1, 9.8, 0.125, 2, 3, 1, 5, 5, 4]
    assert [signal["low"] for signal in summary["signals"]] == pytest.approx(expected, abs=1e-5)


def test_a_check_holds_ranges_rates_and_ages_against_training(rig):
    rig.plant.stream(
        "joint_states", STATE, [{"name": ["hip", "knee"], "position": [0.5, 0.5]}], 0.125
    )
    seen = {"observation": {"mean": [0.0, -1.0], "deviation": [0.25, 0.25]}}
    policy = rig.policy([1], [2], [[0], [0]], {OBSERVED_KEY: json.dumps(seen)})
    summary = checked(rig, "observe: [{joint_position: [hip, knee]}]", *policy)
    assert [signal["training"] for signal in summary["signals"]] == [[-1, 1], [-2, 0]]
    (finding,) = summary["findings"]
    assert finding["message"] == "Training hardly saw these values of: knee.position."
    assert summary["topics"][0]["oldest_s"] == pytest.approx(0.125)


def test_a_check_warns_of_a_sensor_that_is_slower_than_the_task(rig):
    rig.joints(knee=0)
    task = "observe: [{joint_position: knee}]\nros: {timeout: 100, stamps: ignored}"
    summary = checked(rig, task, step_s=0.001, ros_args=["-p", "use_sim_time:=false"])
    (finding,) = summary["findings"]
    assert finding["message"].endswith("Hz, and the task steps at 1000 Hz.")


def test_each_topic_that_is_silent_or_unusable_is_named_beside_those_that_exist(rig):
    for topic, frame in (("foot", "odom"), ("goal", "map")):
        rig.plant.stream(topic, "geometry_msgs/msg/PoseStamped", [{"header": {"frame_id": frame}}])
    scan = {"angle_increment": 0.25, "ranges": [1.0] * 5}
    rig.plant.stream("narrow", "sensor_msgs/msg/LaserScan", [{**scan, "range_max": 8.0}])
    rig.plant.stream("blind", "sensor_msgs/msg/LaserScan", [scan])
    task = """
observe: [{joint_position: knee}, {position: goal, frame: lower}, {sensor: wide}, {sensor: front}]
ros:
  pose: [{body: lower, topic: foot}, {body: goal, topic: goal}]
  scan:
    - {sensor: wide, topic: narrow, rays: 2, angles: [0, 2], far: 5}
    - {sensor: front, topic: blind, rays: 2, angles: [0, 1], far: 5}
"""
    rig.plant.stream("arm/joint_states", STATE, [{"name": ["knee"], "position": [0.0]}])
    rig.watch(EFFORTS)
    node = rig.start(MOTOR + task, *rig.policy([1], [2], np.zeros((8, 1))))
    node.wait_for_output(f"{rig.namespace}/joint_states ({STATE}) is silent.")
    assert "All poses must be in one frame." in node.output
    assert "narrow runs from 0 to 1 rad, and the task has a ray at 2." in node.output
    assert "blind measures from 0 to 0 m." in node.output
    assert f"{rig.namespace}/arm/joint_states (JointState)" in node.output
    node.popen.terminate()
    assert rig.ends(130) == []


def test_images_are_resampled_to_those_of_training(rig):
    colour = np.zeros((3, 20), np.uint8)  # Each row has two bytes of padding.
    colour[1, 3:6], colour[1, 12:15] = (1, 2, 3), (4, 5, 6)
    size = {"width": 6, "height": 3, "step": 20, "data": colour.ravel().tolist()}
    rig.plant.stream("image_raw", IMAGE, [{"encoding": "bgr8", **size}])
    size = {"width": 3, "height": 1, "step": 6, "data": list(struct.pack(">3H", 1500, 0, 9000))}
    rig.plant.stream("depth", IMAGE, [{"encoding": "16UC1", "is_bigendian": 1, **size}])
    rig.plant.serve("reset", "std_srvs/srv/Empty", {})
    rig.watch(EFFORTS)
    task = """
observe: [{sensor: eye}, {sensor: range}]
ros:
  reset: {service: reset}
  image:
    - {sensor: eye, width: 2, height: 1}
    - {sensor: range, topic: depth, kind: depth, width: 3, height: 1, far: 4}
"""
    with BridgeEnv({"listen": "127.0.0.1:0"}) as env:
        rig.start(MOTOR + task, "--address", env.address, "--inference-mode", "remote")
        observation, _ = env.reset()
    assert observation["eye"].tolist() == [[[3, 2, 1], [6, 5, 4]]]
    assert observation["range"].ravel().tolist() == [1.5, 4, 4]


@pytest.mark.parametrize("kind", ["Twist", "TwistStamped"])
def test_an_operators_twist_is_clipped_and_falls_to_rest_and_a_base_gets_its_own_type(rig, kind):
    task = """
horizon: 5
act: [{diff_drive: [left_axle, right_axle], radius: 0.1, separation: 0.5, max: [2, 3]}]
set_point: {vx: [-1, 1], height: [0, 2]}
observe: [vx, height]
ros: {timeout: 0.35, twist: teleop, set_point: {height: {topic: height}}}
"""
    rig.plant.say("height", FLOAT, {"data": 1.5}, "latched")
    rig.plant.stream("teleop", TWIST, [{"linear": {"x": 4.0}}])
    rig.watch("cmd_vel", f"geometry_msgs/msg/{kind}")
    rig.start(task, *rig.policy([0, 0], [2, 3], [[0.5, 0], [0, 1]]))

    def is_at(*speeds):
        def holds(message):
            twist = message.get("twist", message)
            return (twist["linear"]["x"], twist["angular"]["z"]) == speeds

        return holds

    rig.step_until(is_at(0.5, 1.5))
    rig.plant.stream("teleop", TWIST, [])
    rig.step_until(is_at(0, 1.5))
    rig.node.popen.terminate()
    last = rig.ends(130)[-1]
    assert is_at(0, 0)(last)
    assert kind == "Twist" or (last["header"]["stamp"]["sec"], last["header"]["frame_id"]) > (
        99,
        "",
    )


def test_one_action_goes_to_a_trajectory_and_to_wheels_in_the_listed_order(rig):
    task = """
horizon: 5
act:
  - {pd: knee, kp: 1, kd: 0}
  - {diff_drive: [left_axle, right_axle], radius: 0.5, separation: 1, max: [2, 3]}
observe: [{joint_position: knee}]
ros:
  ease: 0
  timeout: 1
  command: [{topic: arm}, {topic: wheels, joints: [right_axle, left_axle]}]
"""
    rig.joints(knee=0)
    rig.watch("arm", "trajectory_msgs/msg/JointTrajectory")
    rig.watch("wheels")
    rig.start(task, *rig.policy([0.5, 1, 1], [1, 2, 3]))
    assert rig.commands(1) == [[0, 0]]  # while the knee eases
    assert rig.step(3) == [3, 1]
    rig.topic = "arm"
    trajectory = rig.commands(4)[3]
    (point,) = trajectory["points"]
    assert (trajectory["joint_names"], point["positions"]) == (["knee"], [0.5])
    assert point["time_from_start"] == {"sec": 0, "nanosec": 10**8}


PAIR = "horizon: 5\nact: [{pd: [hip, knee], kp: 1, kd: 0}]\nobserve: [{joint_position: knee}]\n"


def test_nameless_numbers_are_not_sent_in_a_guessed_order(rig):
    rig.joints(knee=0, hip=0)
    rig.watch(POSITIONS)
    rig.start(PAIR, *rig.policy([1, 1], [1, 1])).wait_for_output("have no names")
    assert rig.commands() == []


@pytest.mark.parametrize(
    ("joints", "interface", "message"),
    [
        (
            ["knee", "hip"],
            "position",
            "takes the joints [knee, hip], and the task would send [hip,",
        ),
        (
            ["hip", "knee"],
            "effort",
            "takes each joint's effort, and the task would send its position",
        ),
    ],
)
def test_a_controller_that_expects_something_else_gets_nothing(rig, joints, interface, message):
    rig.joints(knee=0, hip=0)
    rig.watch(POSITIONS)
    rig.plant.parameter("joints", joints)
    rig.plant.parameter("interface_name", interface)
    rig.start(PAIR + "ros: {command: {joints: [hip, knee]}}", *rig.policy([1, 1], [1, 1]))
    assert rig.ends(1, message) == []


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("observe: [{contact: lower}]", "task.yaml:4: observe: ROS has no contacts."),
        ("observe: [{position: lower}]", 'ROS has no topic for the position of "lower".'),
        ("observe: [goal]\nset_point: {goal: [0, 1]}", 'values of "goal" that nobody chose'),
        ("observe: [{joint_position: knee}]\nros: {command: joint_states}", "would carry these"),
    ],
)
def test_what_cannot_be_done_is_refused_at_the_start(rig, task, message):
    rig.watch(EFFORTS)
    rig.start(MOTOR + task, *rig.policy([1], [2]))
    assert rig.ends(1, message) == []
