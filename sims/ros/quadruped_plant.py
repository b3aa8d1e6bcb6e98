"""The quadruped in MuJoCo, in wall time, with the topics that a real one has.

Its joints come in one shuffled order, and take their targets in another. It starts crouched.
"""

import random
import time
from pathlib import Path

import mujoco
import numpy as np
from nav_msgs.msg import Odometry
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from sensor_msgs.msg import Imu, JointState
from std_msgs.msg import Float64MultiArray, String
from std_srvs.srv import Empty

from sims.ros.spinning import spin

URDF = Path(__file__).parents[1] / "robots" / "quadruped" / "robot.urdf"
CROUCH, CROUCHED_HEIGHT = {"hip": 0.0, "thigh": 1.25, "calf": -2.4}, 0.18
TICK_S, PUBLISH_S, TRUTH_S = 0.002, 0.005, 0.02
# Parameters of the motors. They must be those that the policy was trained with.
GAINS = ("kp", 40.0), ("kd", 1.0)


def build(kp: float, kd: float) -> mujoco.MjModel:
    spec = mujoco.MjSpec.from_file(str(URDF))
    spec.option.timestep = TICK_S
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    for geom in spec.geoms:
        geom.conaffinity = 0  # They touch the floor, and not each other.
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
    for joint in spec.joints:
        motor = spec.add_actuator(name=joint.name, target=joint.name)
        motor.trntype = mujoco.mjtTrn.mjTRN_JOINT
        motor.set_to_position(kp=kp, kv=kd)
    spec.body("trunk").add_freejoint()
    return spec.compile()


class Quadruped(Node):
    def __init__(self) -> None:
        super().__init__("forward_position_controller")
        self.model = model = build(*(self.declare_parameter(*own).value for own in GAINS))
        self.data = mujoco.MjData(model)
        names, shuffle = [model.actuator(n).name for n in range(model.nu)], random.Random(0).sample
        self.reported = shuffle(names, len(names))
        commanded = self.declare_parameter("joints", shuffle(names, len(names))).value
        self.motors = [model.actuator(name).id for name in commanded]
        self.positions = [model.joint(name).qposadr[0] for name in self.reported]
        self.velocities = [model.joint(name).dofadr[0] for name in self.reported]
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        description = self.create_publisher(String, "robot_description", latched)
        description.publish(String(data=URDF.read_text()))
        self.states = self.create_publisher(JointState, "joint_states", 1)
        self.imu = self.create_publisher(Imu, "imu/data", qos_profile_sensor_data)
        self.truth = self.create_publisher(Odometry, "ground_truth", 10)
        self.create_subscription(Float64MultiArray, "~/commands", self.command, 1)
        self.create_service(Empty, "reset", self.reset)
        self.create_timer(PUBLISH_S, self.publish)
        self.create_timer(TRUTH_S, self.publish_truth)
        self.reset(Empty.Request(), Empty.Response())

    def reset(self, request: Empty.Request, response: Empty.Response) -> Empty.Response:
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos[2] = CROUCHED_HEIGHT
        for name in self.reported:
            self.data.joint(name).qpos = self.data.actuator(name).ctrl = CROUCH[name.split("_")[1]]
        self.began_at = time.monotonic()
        return response

    def command(self, message: Float64MultiArray) -> None:
        self.catch_up()
        self.data.ctrl[self.motors] = message.data

    def catch_up(self) -> None:
        if (ticks := int((time.monotonic() - self.began_at - self.data.time) / TICK_S)) > 0:
            mujoco.mj_step(self.model, self.data, ticks)

    def publish(self) -> None:
        self.catch_up()
        qpos, qvel = self.data.qpos, self.data.qvel
        state, imu = JointState(name=self.reported), Imu()
        state.position, state.velocity = (
            qpos[self.positions].tolist(),
            qvel[self.velocities].tolist(),
        )
        state.header.stamp = imu.header.stamp = self.get_clock().now().to_msg()
        imu.header.frame_id = "trunk"
        fill(imu.orientation, "wxyz", qpos[3:7])
        fill(imu.angular_velocity, "xyz", qvel[3:6])
        imu.linear_acceleration_covariance[0] = -1
        self.states.publish(state)
        self.imu.publish(imu)

    def publish_truth(self) -> None:
        """For a judge. No real robot has this."""
        qpos, qvel, axes = self.data.qpos, self.data.qvel, self.data.body("trunk").xmat
        truth = Odometry(child_frame_id="trunk")
        fill(truth.pose.pose.position, "xyz", qpos[:3])
        fill(truth.pose.pose.orientation, "wxyz", qpos[3:7])
        fill(truth.twist.twist.linear, "xyz", qvel[:3] @ axes.reshape(3, 3))
        fill(truth.twist.twist.angular, "xyz", qvel[3:6])
        self.truth.publish(truth)


def fill(message: object, fields: str, values: np.ndarray) -> None:
    for field, value in zip(fields, values.tolist(), strict=True):
        setattr(message, field, value)


if __name__ == "__main__":
    spin(Quadruped)
