"""A live ROS 2 system as a backend of the task layer."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NoReturn

import numpy as np

from bridge_client.adapters.robot_files import macros, xml_tree
from bridge_client.adapters.ros import outputs
from bridge_client.adapters.ros.commander import STOP_KIND
from bridge_client.adapters.ros.description import Description, unscoped
from bridge_client.adapters.ros.inputs.base import Input
from bridge_client.adapters.ros.inputs.bodies import ANGULAR, LINEAR, Body, ImuSensor
from bridge_client.adapters.ros.inputs.joints import JointStates
from bridge_client.adapters.ros.inputs.sensors import Image, Scan
from bridge_client.adapters.ros.inputs.set_points import SetPoints
from bridge_client.adapters.ros.node import RosNode
from bridge_client.adapters.ros.outputs import Channel, Output
from bridge_client.adapters.ros.section import Section
from bridge_client.errors import TaskError, listed
from bridge_client.tasks.backend import Backend, Drive, Joint, Reader, Sensor, Start, Stop, Writer

_MODES = {
    "pd": outputs.POSITION,
    "position": outputs.POSITION,
    "velocity": outputs.VELOCITY,
    "force": outputs.EFFORT,
}
_SENSORS: dict[str, type[ImuSensor | Scan | Image]] = {
    "imu": ImuSensor,
    "scan": Scan,
    "image": Image,
}


class RosBackend(Backend):
    """It subscribes, and notes what the task wants. It publishes nothing."""

    name = "ROS"
    count = 1
    simulated = False

    def __init__(self, node: RosNode, section: Section, wait_s: float, *, deploy: bool) -> None:
        self.node, self.section, self.wait_s, self._deploy = node, section, wait_s, deploy
        self._robot = _describe(node, section, wait_s)
        states = section.entries("joint_states") or [section.usual("joint_states")]
        self.joints = JointStates(states)
        self.set_points = SetPoints(section)
        self._bodies: dict[str, Body] = {}
        self._world: dict[str, str] = {}
        self._sensors: dict[str, ImuSensor | Scan | Image] = {}
        self.sources: list[Input] = []
        self.outputs: list[Output] = []
        self.channels: dict[str, Channel] = {}
        self.drives: list[Drive] = []
        #: By channel, the latest action's command.
        self.wanted: dict[str, float] = {}
        self.start = Start()
        #: Carries out `wanted`, and returns a step later.
        self.advance: Callable[[], None] = lambda: None

    def open(self) -> None:
        inputs = [self.joints, *(own for body in self._bodies.values() for own in body.inputs)]
        inputs += [*self._sensors.values(), *self.set_points.inputs]
        self.sources = [each for each in inputs if each.needed]
        self.outputs = outputs.plan(self.section, self.channels)
        for each in self.sources:
            each.open(self.node, checks_stamps=self.section.checks_stamps)
        topics = [topic for each in self.sources for topic in each.counts]
        for output in self.outputs:
            output.open(self.node, self.section.step_s)
            if output.resolved in topics:
                raise self.section.node.error(
                    f"{output.resolved} would carry these commands, and something else that this "
                    "node reads or sends. Give one of the two another topic."
                )
            topics.append(output.resolved)

    def reset(self, copy: int, start: Start) -> None:
        self.start = start

    def step(self, acting: np.ndarray, starting: np.ndarray) -> Mapping[int, Stop]:
        if len(acting):
            self.advance()
        self.node.take_messages()
        for each in self.sources:
            each.sample()
        return {}

    def input_faults(self) -> str:
        """Says what is silent or stale, beside the topics that do exist."""
        if self.node.uses_sim_time and not self.node.now():
            faults = ["This node has use_sim_time, and /clock is silent."]
        else:
            unready = [each for each in self.sources if each.required and each.fault()]
            faults = list(filter(None, (each.wrong_type() or each.fault() for each in unready)))
        return " ".join([*faults, self.node.existing(published=True)]) if faults else ""

    def stop_fault(self) -> str:
        """A stop of another type would never be heard."""
        return self.node.wrong_type(self.section.stop_topic, STOP_KIND)

    def notices(self) -> Iterator[str]:
        """What an operator should know before the robot moves."""
        for each in self.sources:
            if fault := "" if each.required else each.wrong_type() or each.fault():
                yield f"{fault} Its set points are 0 until it gives them."
        for output in self.outputs:
            if rivals := output.rivals():
                yield f"{', '.join(rivals)} may send commands on {output.resolved} too."
        for drive in self.drives:
            if drive.mode == "pd":
                kp, kd = (
                    listed([f"{x:g}" for x in _alike(own)], 30) for own in (drive.kp, drive.kd)
                )
                joints = listed(drive.joints, 3 if "," not in kp + kd else 30)
                yield f"Only targets are sent. The robot must hold {joints} with kp {kp}, kd {kd}."

    def joint_names(self) -> Sequence[str]:
        return list(self._robot.joints)

    def link_names(self) -> Sequence[str]:
        return self._robot.links or self._lacks("links")

    def joint(self, name: str) -> Joint:
        return self._robot.joint(name)

    def sensor(self, name: str) -> Sensor:
        for key, kind in _SENSORS.items():
            for entry in self.section.entries(key):
                if entry.node.get("sensor") == name and name not in self._sensors:
                    self._sensors[name] = kind(entry)
        if name not in self._sensors:
            raise TaskError(
                f'ROS has no topic for the sensor "{name}". Give it an entry of imu, scan or image '
                f"in the ros section, as in imu: {{sensor: {name}, topic: NAME}}."
            )
        return self._sensors[name].sensor

    def reading(self, sensor: str, touching: str | None) -> Reader:
        return self._sensors[sensor].read

    def position(self, body: str) -> Reader:
        return self._body(body).position()

    def rotation(self, body: str) -> Reader:
        return self._body(body).rotation()

    def linear_velocity(self, body: str) -> Reader:
        return self._body(body).velocity(LINEAR)

    def angular_velocity(self, body: str) -> Reader:
        return self._body(body).velocity(ANGULAR)

    def joint_positions(self, joints: Sequence[str]) -> Reader:
        return self.joints.reader(outputs.POSITION, joints)

    def joint_velocities(self, joints: Sequence[str]) -> Reader:
        return self.joints.reader(outputs.VELOCITY, joints)

    def joint_efforts(self, joints: Sequence[str]) -> Reader:
        return self.joints.reader(outputs.EFFORT, joints)

    def set_point(self, name: str, low: float, high: float) -> Reader | None:
        return self.set_points.reader(name, low, high) if self._deploy else None

    def drive(self, drive: Drive) -> Writer:
        self.drives.append(drive)
        mode, joints = _MODES[drive.mode], list(map(self.joint, drive.joints))
        reach = drive.effort / drive.kp if drive.mode == "pd" else np.full(len(joints), np.inf)
        if mode == outputs.POSITION:
            self.joint_positions(drive.joints)  # to ease from, and to hold
            low, high = np.array([(joint.low, joint.high) for joint in joints]).T
        else:
            high = np.array([j.effort if mode == outputs.EFFORT else j.top_speed for j in joints])
            low = -high
        safe, channels = np.clip(drive.safe, low, high).tolist(), []
        for joint, own, far in zip(joints, safe, reach.tolist(), strict=True):
            speed = min(drive.speed, joint.top_speed) if drive.mode == "position" else np.inf
            channels.append(Channel(mode, own, speed, far, joint.top_speed))
        return self._writer(list(map(unscoped, drive.joints)), channels, low, high)

    def diff_drive(self, drive: Drive, radius: float, separation: float) -> Writer:
        wheels = set(map(unscoped, drive.joints))
        if wheels & outputs.listed_joints(self.section, self.joint_names()):
            return super().diff_drive(drive, radius, separation)
        channels = [Channel(outputs.TWIST, safe) for safe in drive.safe.tolist()]
        return self._writer([outputs.FORWARD, outputs.TURN], channels, drive.low, drive.high)

    def _writer(
        self, names: Sequence[str], channels: Sequence[Channel], low: np.ndarray, high: np.ndarray
    ) -> Writer:
        for name, channel in zip(names, channels, strict=True):
            if self.channels.setdefault(name, channel) is not channel:
                raise TaskError(f'"{name}" has a command already, and ROS takes only one.')

        def write(copies: np.ndarray, values: np.ndarray) -> None:
            self.wanted.update(zip(names, np.clip(values[0], low, high).tolist(), strict=True))

        return write

    def _body(self, name: str) -> Body:
        if name not in self._bodies:
            self._bodies[name] = Body(name, self.section, self._robot, self._world)
        return self._bodies[name]

    def _lacks(self, what: str) -> NoReturn:
        raise TaskError(
            f"ROS has no {what}. A deployed policy needs no reward, no success, no observation "
            "`for: critic` and no failure `for: training`; live training needs them all."
        )


def _alike(values: np.ndarray) -> np.ndarray:
    return values[:1] if (values == values[0]).all() else values


def _describe(node: RosNode, section: Section, wait_s: float) -> Description:
    """From the section, or else from the topic on which robot_state_publisher has the URDF."""
    if {"robot", "joints"} <= section.node.attrib.keys():
        raise section.node.error("give robot or joints; not both.")
    if "joints" in section.node.attrib:
        return Description(section.node.names("joints"))
    if "robot" in section.node.attrib:
        with section.node.blamed():
            urdf = macros.read(section.folder / section.node.names("robot", 1)[0], {})
        return Description.of_urdf(urdf)
    texts: list[str] = []
    node.subscribe_to_state(
        "std_msgs/msg/String", "robot_description", lambda got: texts.append(got.data)
    )
    topic, deadline = node.resolve("robot_description"), time.monotonic() + wait_s
    while not texts:
        if time.monotonic() > deadline:
            raise TaskError(
                f"{topic} is silent. {node.existing(published=True)} Run robot_state_publisher, "
                "or give the task's ros section `robot: FILE.urdf` or `joints: [NAMES]`."
            )
        time.sleep(0.01)
    return Description.of_urdf(xml_tree.parse(texts[0].encode(), topic))
