"""An arm on a motor, in wall time, with the topics that ros2_control would give it."""

import math
import time
from pathlib import Path

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray, String
from std_srvs.srv import Trigger

from sims.ros.spinning import spin

# As in arm.urdf.
INERTIA, WEIGHT_TORQUE, DAMPING, END_STOP = 0.05, 0.5 * 9.81 * 0.3, 0.2, 2.0
TICK_S, PUBLISH_S = 0.001, 0.01


class Arm(Node):
    def __init__(self) -> None:
        super().__init__("forward_effort_controller")
        self.angle = self.speed = self.torque = 0.0
        self.time = time.monotonic()
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        urdf = String(data=Path(__file__).with_name("arm.urdf").read_text())
        self.create_publisher(String, "robot_description", latched).publish(urdf)
        self.states = self.create_publisher(JointState, "joint_states", 1)
        self.create_subscription(Float64MultiArray, "~/commands", self.command, 1)
        self.create_service(Trigger, "reset", self.reset)
        self.create_timer(PUBLISH_S, self.publish)

    def command(self, message: Float64MultiArray) -> None:
        self.catch_up()
        (self.torque,) = message.data

    def reset(self, request: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        self.angle = self.speed = 0.0
        response.success = True
        return response

    def publish(self) -> None:
        self.catch_up()
        state = JointState(name=["shoulder"], position=[self.angle], velocity=[self.speed])
        state.header.stamp = self.get_clock().now().to_msg()
        self.states.publish(state)

    def catch_up(self) -> None:
        while self.time < time.monotonic():
            self.time += TICK_S
            torque = self.torque - WEIGHT_TORQUE * math.sin(self.angle) - DAMPING * self.speed
            self.speed += torque / INERTIA * TICK_S
            self.angle += self.speed * TICK_S
            if abs(self.angle) > END_STOP:
                self.angle, self.speed = math.copysign(END_STOP, self.angle), 0.0


if __name__ == "__main__":
    spin(Arm)
