"""What is done to one copy's bodies before a tick: joint commands, and the placing at a reset."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from bridge_client.adapters.gazebo.simulation.entities import Entities, Model
from bridge_client.adapters.gazebo.simulation.joints import Joint
from bridge_client.errors import TaskError

_PARKING = 1.5 * 2**14  # metres; all within 8 km of it has one floating-point exponent
_NUDGE = 0.0123  # metres or radians
# On a limit, the last bit of a position decides whether DART lets a motor move in that tick.
_OFF_LIMIT = 1e-6

_ANY_EFFORT = 1e15
_ANY_SPEED = 1e6


class Gains(NamedTuple):
    kp: float
    kd: float
    effort: float


#: force, velocity, position or pd; its value; and a position's greatest speed, or pd's Gains.
Command = tuple[str, float, Any]
JointState = tuple[Sequence[float], Sequence[float]]  # a position and a velocity for each axis


class Motors:
    """Holds each joint's command, since Gazebo forgets a command after one tick."""

    def __init__(
        self, entities: Entities, driven: Mapping[str, str], held: Collection[str]
    ) -> None:
        """`driven` has the mode of each joint that the task is known to drive.

        A plugin's force acts on the joints in `held`.
        """
        self._simulator, self._entities, self._held = entities.simulator, entities, held
        self._joints, self._span = entities.joints, entities.simulator.gz.math.Vector2d
        self._efforts: dict[str, float] = {}  # of the joints whose latest tick was under pd
        self.commands: dict[str, Command] = {
            name: (mode, 0.0, math.inf) for name, mode in driven.items()
        }
        #: The mimic joints that the task does not drive itself.
        self.followers = {
            name: mimic
            for name, mimic in entities.outline.mimics.items()
            if name in self._joints and name not in driven
        }
        self.poses: dict[str, Any] = {}  # the coming episode's start, where not as in the file
        self.joint_states: dict[str, JointState] = {}
        self._posed_at = -2  # the tick of the latest pose command
        self._posed_once: list[Model] = []
        self.release()

    def command(self, name: str, mode: str, value: float, detail: Any = math.inf) -> None:
        if not math.isfinite(value):
            raise TaskError(f'joint "{name}": expected a finite {mode}, got {value}.')
        if name not in self.commands or self.commands[name][0] != mode:
            self.take(name, mode)
        self.commands[name] = mode, value, detail

    def take(self, name: str, mode: str) -> None:
        """Makes a joint the task's, at rest. Refuses one that cannot be driven in this mode."""
        by_force = mode == "force"
        if name in self.commands:
            if (self.commands[name][0] == "force") != by_force:
                # Once a joint has had a force, Gazebo ignores its velocity commands.
                raise TaskError(f'joint "{name}": drive it by force or by motion, not by both.')
            return
        if self._joints[name].axes > 1:
            raise TaskError(f'joint "{name}" has several axes. Only one axis can be driven.')
        if not by_force and name in self._held:
            raise TaskError(
                f'a plugin drives the joint "{name}", and can only step aside at the start. '
                f'Add to the Task: joints = ("{name}",)'
            )
        self.followers.pop(name, None)
        self.commands[name] = "force" if by_force else "velocity", 0.0, math.inf

    def release(self) -> None:
        """Forgets the last episode: its commands and its start."""
        for name, (mode, _, _) in self.commands.items():
            self.commands[name] = "force" if mode == "force" else "velocity", 0.0, math.inf
        self.poses.clear()
        self.joint_states.clear()

    def drive(self) -> None:
        ecm, tick_s = self._simulator.ecm, self._simulator.tick_s
        for name, (mode, value, detail) in self.commands.items():
            joint = self._joints[name]
            handle = joint.handle
            if mode == "pd":
                self._follow(name, value, detail)
                continue
            if name in self._efforts:
                del self._efforts[name]
                most = min(joint.effort, _ANY_EFFORT)
                handle.set_effort_limits(ecm, [self._span(-most, most)])
            if mode == "force":
                handle.set_force(ecm, [value])
            elif mode == "velocity":
                handle.set_velocity(ecm, [value])
            else:
                handle.set_velocity(ecm, [_approach(joint, value, detail, tick_s, ecm)])
        for name, mimic in self.followers.items():
            joint, leader = self._joints[name], self._joints[mimic.leader].handle
            if position := leader.position(ecm):  # none before the first tick
                target = mimic.multiplier * position[0] + mimic.offset
                pace = mimic.multiplier * leader.velocity(ecm)[0]
                pace += _approach(joint, target, math.inf, tick_s, ecm)
                joint.handle.set_velocity(ecm, [pace])
        while self._posed_once:
            # Physics carries out a lone pose command in two ticks running. The second is void.
            model = self._posed_once.pop()
            model.handle.set_world_pose_cmd(ecm, model.locator.world_pose(ecm))

    def known_effort(self, name: str) -> float | None:
        """What its motor applied in the latest tick, or None if only the physics engine knows."""
        mode, value, _ = self.commands.get(name, ("force", 0.0, None))
        if mode == "force":
            return _clip(value, self._joints[name].effort)
        return self._efforts[name] if mode == "pd" else None

    def start_of(self, name: str) -> JointState:
        """How a joint will start the coming episode."""
        if name in self.joint_states:
            return self.joint_states[name]
        if mimic := self.followers.get(name):
            positions, velocities = self.start_of(mimic.leader)
            factor = mimic.multiplier
            return [factor * positions[0] + mimic.offset], [factor * velocities[0]]
        joint = self._joints[name]
        return [joint.home, *[0.0] * (joint.axes - 1)], [0.0] * joint.axes

    def park(self) -> None:
        """Puts everything in a state that owes nothing to the past, in the tick before a reset.

        Physics moves a model by the difference to its old pose, which leaves a rounding error
        that depends on that pose. An unrotated pose far away is reached exactly. It also makes
        every link move, and physics reports only the links that moved.
        """
        ecm, gz_math = self._simulator.ecm, self._simulator.gz.math
        x, y, _ = (_PARKING + round(value) for value in self._entities.origin)
        for level, model in enumerate(self._to_place().values()):
            self._put(model, gz_math.Pose3d(x, y, _PARKING + 16 * level, 0, 0, 0))
        for name, joint in self._joints.items():
            # A free model is placed by its links' present layout, which must be the file's.
            owner = self._entities.models.get(name.partition("::")[0])
            position = 0.0 if owner is not None and owner.free else joint.home + _NUDGE
            joint.handle.reset_position(ecm, [position, *[0.0] * (joint.axes - 1)])
            joint.handle.reset_velocity(ecm, [0.0] * joint.axes)
        self._posed_at = self._simulator.ticks

    def place(self, *, fresh: bool = False) -> None:
        """Puts every model and joint at the episode's start, with no velocity left over.

        In a `fresh` world, whatever starts as the file has it is left alone.
        """
        ecm, tick = self._simulator.ecm, self._simulator.ticks
        for name, model in self._to_place().items():
            if not fresh or name in self.poses:
                self._put(model, self.poses.get(name, model.home))
                model.moved |= name in self.poses
                if model.free and (fresh or self._posed_at != tick - 1):
                    self._posed_once.append(model)
        self._posed_at = tick
        for name, joint in self._joints.items():
            positions, velocities = self.start_of(name)
            mode = self.commands[name][0] if name in self.commands else None
            by_motion = name in self.followers or mode not in (None, "force")
            if by_motion:
                positions = [_within(joint, positions[0])]
                joint.handle.set_velocity(ecm, velocities)
            if not fresh or any(positions) or name in self.joint_states:
                joint.handle.reset_position(ecm, positions)
            # A reset of the velocity voids the tick's command, and a motor then brakes.
            if by_motion and any(velocities) and joint.effort == math.inf:
                continue
            if not fresh or any(velocities):
                joint.handle.reset_velocity(ecm, velocities)

    def _follow(self, name: str, target: float, gains: Gains) -> None:
        """Applies PD's effort for a tick, but no further than the velocity at which that is 0.

        A plain force would overshoot that velocity on a light link, and blow up. More damping in
        the joint is no cure: DART leaves it out of contacts, so a leg would press too weakly.
        """
        handle, ecm = self._joints[name].handle, self._simulator.ecm
        kp, kd, most = gains
        pull = kp * (target - handle.position(ecm)[0])
        effort = self._efforts[name] = _clip(pull - kd * handle.velocity(ecm)[0], most)
        handle.set_velocity(ecm, [pull / kd if kd else math.copysign(_ANY_SPEED, pull)])
        span = self._span(0, effort) if effort > 0 else self._span(effort, 0)
        handle.set_effort_limits(ecm, [span])

    def _to_place(self) -> dict[str, Model]:
        models = self._entities.models.items()
        return {name: m for name, m in models if m.free or m.moved or name in self.poses}

    def _put(self, model: Model, pose: Any) -> None:
        ecm, gz = self._simulator.ecm, self._simulator.gz
        model.handle.set_world_pose_cmd(ecm, pose)
        if model.free and gz.resets_in_place:
            for link in map(self._entities.links.__getitem__, model.roots):
                link.set_linear_velocity(ecm, gz.math.Vector3d(0, 0, 0))
                link.set_angular_velocity(ecm, gz.math.Vector3d(0, 0, 0))


def _clip(effort: float, most: float) -> float:
    return most if effort > most else -most if effort < -most else effort


def _within(joint: Joint, position: float) -> float:
    return min(max(position, joint.low + _OFF_LIMIT), joint.high - _OFF_LIMIT)


def _approach(joint: Joint, target: float, speed: float, tick_s: float, ecm: Any) -> float:
    """The velocity that arrives in one tick, or else the highest from which it can still stop."""
    error = _within(joint, target) - joint.handle.position(ecm)[0]
    distance = abs(error)
    if distance and joint.braking < math.inf:
        slowing = joint.braking * tick_s  # in each tick
        speed = min(speed, math.sqrt(slowing**2 / 4 + 2 * joint.braking * distance) - slowing / 2)
    return math.copysign(min(speed, distance / tick_s), error)
