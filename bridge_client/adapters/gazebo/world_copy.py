"""One copy of the world in a running Gazebo: its parts, and what is done to them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bridge_client.adapters.gazebo.prepared_world import PreparedWorld
from bridge_client.adapters.gazebo.simulation import bodies
from bridge_client.adapters.gazebo.simulation.attachments import Attachments
from bridge_client.adapters.gazebo.simulation.entities import Entities
from bridge_client.adapters.gazebo.simulation.forces import Forces
from bridge_client.adapters.gazebo.simulation.motors import Motors
from bridge_client.adapters.gazebo.simulation.sensors import Feed, Feeds, LastContacts
from bridge_client.adapters.gazebo.world_file.needs import CONTACT_SENSOR, WRENCH_SENSOR
from bridge_client.adapters.gazebo.world_file.sensors import SensorSpec
from bridge_client.errors import TaskError
from bridge_client.tasks.backend import Start


def noise_generator(seed: int | None) -> np.random.Generator:
    """For the sensors' noise and Gazebo's own, apart from the task's draws."""
    return np.random.default_rng(None if seed is None else [seed, 1])


def gazebo_seed(noise: np.random.Generator) -> int:
    return int(noise.integers(2**31))


class WorldCopy:
    """Its methods take scoped names, except where they say otherwise."""

    def __init__(
        self,
        prepared: PreparedWorld,
        entities: Entities,
        feeds: Feeds | None,
        noise: np.random.Generator,
    ) -> None:
        plan = prepared.plan
        self.entities, self.noise = entities, noise
        self.motors = Motors(entities, plan.driven, plan.held)
        self.forces = Forces(entities)
        self.start = Start()
        self.resetting = False  # from `begin` until the step that carries it out is over
        self.feeds: dict[str, Feed] = {}
        self.attachments: Attachments | None = None
        self._contacts: dict[str, LastContacts] = {}
        self._wrenches: dict[str, Feed] = {}
        self._step_s = prepared.tick_s * prepared.ticks
        if feeds is not None:
            self._connect(prepared, feeds)
        self._noisy = [feed for feed in self.feeds.values() if feed.spec.noise]

    def begin(self, start: Start) -> None:
        """Stages an episode's start, whose names are as the task wrote them."""
        self.release()
        entities, motors, gz_math = self.entities, self.motors, self.entities.simulator.gz.math
        for name, values in start.poses.items():
            _require_finite(name, values)
            pose = gz_math.Pose3d(*values)
            place = pose.pos() + gz_math.Vector3d(*entities.origin)
            motors.poses[self.movable(name)] = gz_math.Pose3d(place, pose.rot())
        for name in {**start.joint_positions, **start.joint_velocities}:
            scoped = entities.find(name, "moving joint")
            positions, velocities = motors.start_of(scoped)
            positions = start.joint_positions.get(name, positions)
            velocities = start.joint_velocities.get(name, velocities)
            self.check_joint_start(name, positions, velocities)
            motors.joint_states[scoped] = list(positions), list(velocities)
        self.start, self.resetting = start, True

    def release(self) -> None:
        """Forgets the last episode's commands."""
        self.motors.release()
        self.forces.release()
        if self.attachments is not None:
            self.attachments.release()

    def finish_step(self) -> None:
        for feed in self._noisy:
            if self.resetting:
                feed.restart_noise(self.noise, self._step_s)
            feed.add_noise(self.entities.simulator.gz.math)
        self.resetting = False

    def movable(self, written: str) -> str:
        """The scoped name of a model that a reset may place."""
        name = self.entities.find(written, "model")
        if self.entities.models[name].anchored:
            raise TaskError(f'a joint holds "{name}" to the world. Reset its joints instead.')
        if name in self.entities.outline.floors:
            raise TaskError(f'"{name}" has a plane, and Gazebo cannot move such a model.')
        if self.entities.models[name].shared:
            raise TaskError(f'"{name}" is shared by the copies, so one of them cannot move it.')
        return name

    def check_joint_start(
        self, written: str, positions: Sequence[float], velocities: Sequence[float]
    ) -> None:
        joint = self.entities.joints[self.entities.find(written, "moving joint")]
        _require_finite(written, [*positions, *velocities])
        if not joint.low <= positions[0] <= joint.high:
            raise TaskError(
                f'"{written}" moves from {joint.low:g} to {joint.high:g}, not to {positions[0]:g}.'
            )

    def reading(self, sensor: str, touching: set[int] | None) -> np.ndarray:
        """`touching` has the collisions that a contact sensor is to feel."""
        feed = self.feeds[sensor]
        if touching is None:
            return feed.read(self.entities.simulator.gz.math)
        return np.array([float(any(other in touching for _, other in feed.touches))])

    def touches(self, link: str, touching: set[int] | None) -> bool:
        return bool(self._contacts_of(link, touching))

    def contact_force(self, link: str, touching: set[int] | None) -> float:
        """The size of the sum."""
        total, contacts = np.zeros(3), self._contacts_of(link, touching)
        for contact in contacts:
            forces = [wrench.body_1_wrench.force for wrench in contact.wrench]
            force = np.sum([[each.x, each.y, each.z] for each in forces] or [[0.0] * 3], axis=0)
            if len(contacts) > 1 and forces and self._is_on_the_other(contact):
                force = -force
            total += force
        return math.hypot(*total)

    def effort(self, name: str) -> float:
        if (known := self.motors.known_effort(name)) is not None:
            return known
        if name not in self._wrenches:  # A pd joint, before the episode's first action.
            return 0.0
        joint, simulator = self.entities.joints[name], self.entities.simulator
        force, torque = self._wrenches[name].exact(simulator.gz.math)
        # The joint passes on its motor's effort, less what its own damping takes.
        passed = (force if joint.slides else torque) @ joint.direction
        effort = passed + joint.damping * joint.handle.velocity(simulator.ecm)[0]
        return float(np.clip(effort, -joint.effort, joint.effort))

    def _connect(self, prepared: PreparedWorld, feeds: Feeds) -> None:
        entities, needs = self.entities, prepared.plan.needs
        if prepared.has_readings:
            for name, spec in prepared.sensors.items():
                self.feeds[name] = feeds.subscribe(name, spec, entities.topic(entities.paths[name]))
        for link in {entities.holder(name) for name in needs.contact_links}:
            topic = entities.topic(f"{entities.paths[link]}/sensor/{CONTACT_SENSOR}")
            self._contacts[link] = feeds.subscribe_to_contacts(topic)
        for name in needs.measured_joints:
            topic = entities.topic(f"{entities.joints[name].path}/sensor/{WRENCH_SENSOR}")
            self._wrenches[name] = feeds.subscribe(name, SensorSpec("wrench"), topic)
        if needs.holders:
            self.attachments = Attachments(feeds, entities.site, needs.holders)

    def _contacts_of(self, link: str, touching: set[int] | None) -> list[Any]:
        owners = self.entities.collisions
        return [
            contact
            for contact in self._contacts[self.entities.holder(link)].read()
            if owners[contact.collision1.id][-1] == link
            and (touching is None or contact.collision2.id in touching)
        ]

    def _is_on_the_other(self, contact: Any) -> bool:
        """Gazebo gives both collisions the force and the normal of one, and does not say which.

        A collision's own normals point into it.
        """
        simulator = self.entities.simulator
        centre = simulator.gz.sim.Link(contact.collision1.id).world_pose(simulator.ecm)
        point, normal = contact.position[0], contact.normal[0]
        inward = np.subtract(bodies.xyz(centre), [point.x, point.y, point.z])
        return bool(inward @ [normal.x, normal.y, normal.z] < 0)


def _require_finite(name: str, values: Sequence[float]) -> None:
    if not all(map(math.isfinite, values)):
        raise TaskError(f'"{name}": expected finite numbers for its start, got {list(values)}.')
