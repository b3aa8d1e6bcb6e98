"""What is done to one copy's bodies before a tick: joint commands, and the placing at a reset."""

import math
from typing import Any

from bridge_client.adapters.gazebo.simulation.entities import Entities, Model
from bridge_client.errors import TaskError

_PARKING = 1.5 * 2**14  # metres; all within 8 km of it has one floating-point exponent
_NUDGE = 0.0123  # metres or radians
_AXES = {"BALL": 3, "REVOLUTE2": 2, "UNIVERSAL": 2}  # other moving joints have one


class Motors:
    """Holds each joint's command, since Gazebo forgets a command after one tick."""

    def __init__(self, entities: Entities) -> None:
        self._simulator, self._entities = entities.simulator, entities
        self._commands: dict[str, tuple[Any, str, float, float]] = {}
        self._extra_axes = {
            name: [0.0] * (_AXES.get(joint.type(self._simulator.ecm).name, 1) - 1)
            for name, joint in entities.joints.items()
        }
        self.poses: dict[str, Any] = {}  # the coming episode's start, where not as in the file
        self.joint_states: dict[str, tuple[float, float]] = {}

    def command(self, name: str, mode: str, value: float, speed: float = math.inf) -> None:
        if not math.isfinite(value):
            raise TaskError(f'joint "{name}": expected a finite {mode}, got {value}.')
        if name not in self._commands:
            if self._extra_axes[name]:
                raise TaskError(f'joint "{name}" has several axes. Only one axis can be driven.')
        elif (self._commands[name][1] == "force") != (mode == "force"):
            # Once a joint has had a force, Gazebo ignores its velocity commands.
            raise TaskError(f'joint "{name}": drive it by force or by motion, not by both.')
        self._commands[name] = self._entities.joints[name], mode, value, speed

    def release(self) -> None:
        """Forgets the last episode: its commands and its start."""
        for name, (joint, mode, _, speed) in self._commands.items():
            self._commands[name] = joint, "force" if mode == "force" else "velocity", 0.0, speed
        self.poses.clear()
        self.joint_states.clear()

    def drive(self) -> None:
        ecm = self._simulator.ecm
        for joint, mode, value, speed in self._commands.values():
            if mode == "force":
                joint.set_force(ecm, [value])
            elif mode == "velocity":
                joint.set_velocity(ecm, [value])
            else:
                # A servo: the velocity that would arrive in one tick, within the joint's limits.
                wanted = (value - joint.position(ecm)[0]) / self._simulator.tick_s
                joint.set_velocity(ecm, [max(-speed, min(speed, wanted))])

    def park(self) -> None:
        """Puts everything in a state that owes nothing to the past, in the tick before `place`.

        Physics moves a model by the difference to its old pose, which leaves a rounding error
        that depends on that pose. An unrotated pose far away is reached exactly. It also makes
        every link move, and physics reports only the links that moved.
        """
        gz_math = self._simulator.gz.math
        x, y, _ = (_PARKING + round(value) for value in self._entities.origin)
        for level, model in enumerate(self._to_place().values()):
            self._put(model, gz_math.Pose3d(x, y, _PARKING + 16 * level, 0, 0, 0))
        for name in self._entities.joints:
            # A free model is placed by its links' present layout, which must be the file's.
            free = self._entities.models[name.partition("::")[0]].free
            self._put_joint(name, 0.0 if free else _NUDGE, 0.0)

    def place(self) -> None:
        """Puts every model and joint at the episode's start, with no velocity left over."""
        for name, model in self._to_place().items():
            self._put(model, self.poses.get(name, model.home))
            model.moved |= name in self.poses
        for name in self._entities.joints:
            self._put_joint(name, *self.joint_states.get(name, (0.0, 0.0)))

    def _to_place(self) -> dict[str, Model]:
        models = self._entities.models.items()
        return {name: m for name, m in models if m.free or m.moved or name in self.poses}

    def _put(self, model: Model, pose: Any) -> None:
        ecm, gz = self._simulator.ecm, self._simulator.gz
        model.handle.set_world_pose_cmd(ecm, pose)
        if model.free and gz.resets_in_place:
            for link in model.roots:
                link.set_linear_velocity(ecm, gz.math.Vector3d(0, 0, 0))
                link.set_angular_velocity(ecm, gz.math.Vector3d(0, 0, 0))

    def _put_joint(self, name: str, position: float, velocity: float) -> None:
        ecm, joint = self._simulator.ecm, self._entities.joints[name]
        joint.reset_position(ecm, [position, *self._extra_axes[name]])
        joint.reset_velocity(ecm, [velocity, *self._extra_axes[name]])
        if name in self._commands and self._commands[name][1] != "force":
            joint.set_velocity(ecm, [velocity])
