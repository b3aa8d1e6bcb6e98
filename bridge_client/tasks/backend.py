"""What a simulator gives the task layer and takes from it, for N copies at once.

A backend is used in this order:

1. The layer binds each term of the task. It asks about names, and asks for a reader or a writer
   for each thing that the task needs. Nothing else will be needed later.
2. `open`, once.
3. In each pass: writers for the copies that act, `reset` for the copies that begin an episode,
   one `step` for both, and then readers.

A backend declares what it can do by overriding methods. The others refuse, and so should a method
that does not know a name: raise TaskError with the cause, and the layer adds the file and line.

Units are SI and radians. The world's z axis points up, and each copy has its own origin. A rotation
is a unit quaternion (w, x, y, z) from the body's axes to the world's. A *body* is a model, a link
or a sensor. Its pose and velocity are those of its frame's origin, not of its centre of mass.
"""

import abc
import enum
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NoReturn

import numpy as np

from bridge_client.errors import TaskError, listed, suggest

#: Gives float64 [N, k], as it is after the latest `step`. The layer never writes to the array, and
#: keeps none past the next `step`, so it may be a view. The rows of the copies that were not in
#: that step are ignored, and may hold any finite numbers.
Reader = Callable[[], np.ndarray]
#: Takes the numbers of some copies, int [n] in rising order, and their values, float64 [n, k].
#: A value holds until the next one, or until the copy's reset.
Writer = Callable[[np.ndarray, np.ndarray], None]
Use = Literal["read", "write", "start"]


@dataclass(frozen=True)
class Joint:
    """A joint that moves. The limits are those of its first axis."""

    unit: str = "rad"  #: "m" if it slides, and "" if that is unknown
    axes: int = 1
    low: float = -math.inf
    high: float = math.inf
    effort: float = math.inf
    top_speed: float = math.inf

    @property
    def home(self) -> float:
        """Where it starts by default: at 0, unless its limits exclude that."""
        if self.low <= 0 <= self.high:
            return 0.0
        middle = (self.low + self.high) / 2
        return middle if math.isfinite(middle) else min(self.low, self.high, key=abs)

    def check_position(self, name: str, position: float) -> None:
        if not self.low <= position <= self.high:
            raise TaskError(
                f'"{name}" moves from {self.low:g} to {self.high:g}, not to {position:g}.'
            )


@dataclass(frozen=True)
class Sensor:
    """`shape` is that of one copy's reading.

    imu      (9,): roll pitch yaw in the world; angular velocity and proper acceleration, own axes
    contact  (1,): 1 or 0
    lidar    (rays,): ranges, with `far` where a ray hits nothing
    camera   (height, width, 1 or 3), uint8
    depth    (height, width, 1), float32, with `far` where it sees nothing
    """

    kind: Literal["imu", "contact", "lidar", "camera", "depth"]
    shape: tuple[int, ...]
    far: float = math.inf


@dataclass(frozen=True, eq=False)
class Variable:
    """An input, an output or a parameter of the model. Its aliases share one object."""

    size: int = 1
    unit: str = ""
    kind: Literal["real", "whole", "text"] = "real"
    low: float = -math.inf
    high: float = math.inf
    items: tuple[int, ...] = ()  #: an enumeration's values, in rising order

    def whole_values(self, low: float, high: float) -> Sequence[int]:
        """What a whole variable can be, between these bounds."""
        if self.items:
            return [item for item in self.items if low <= item <= high]
        return range(int(low), int(high) + 1)


@dataclass(frozen=True, eq=False)
class Drive:
    """How an `act` entry drives its joints. Each array is [k], like a row of the written values.

    force     The values are efforts.
    velocity  They are velocities, reached within the joint's limit of effort.
    position  They are targets, approached at `speed` at most, within that limit.
    pd        They are targets. At every tick of physics, the joint gets the effort
              clip(kp * (target - position) - kd * velocity, -effort, effort).

    From a reset until the first write, a pd joint's target is its start, and other joints get 0
    effort or 0 velocity.
    """

    mode: Literal["force", "velocity", "position", "pd"]
    joints: tuple[str, ...]
    low: np.ndarray  #: no written value is below this
    high: np.ndarray
    #: What hardware is sent when it must stop. NaN stands for the joint's present position.
    safe: np.ndarray
    speed: float = math.inf
    kp: np.ndarray = field(default_factory=lambda: np.zeros(0))
    kd: np.ndarray = field(default_factory=lambda: np.zeros(0))
    #: The lower of the task's limit and the joint's own.
    effort: np.ndarray = field(default_factory=lambda: np.zeros(0))


@dataclass
class Start:
    """How one copy's episode begins. Whatever is left out is as in the model's file, at rest.

    Names are as the task wrote them, or as a pattern matched them.
    """

    seed: int | None = None  #: the episode's, for the simulator's own noise
    time_s: float = 0.0
    #: By model: x y z roll pitch yaw. The rotation is Rz(yaw) Ry(pitch) Rx(roll).
    poses: dict[str, list[float]] = field(default_factory=dict)
    #: By joint, with a number for each axis.
    joint_positions: dict[str, list[float]] = field(default_factory=dict)
    joint_velocities: dict[str, list[float]] = field(default_factory=dict)
    variables: dict[str, list[Any]] = field(default_factory=dict)
    #: By pd joint: factors for its Drive's gains.
    kp_scales: dict[str, float] = field(default_factory=dict)
    kd_scales: dict[str, float] = field(default_factory=dict)
    #: By link: (scale, add). Its mass is scale x the file's + add, and its inertia is in step.
    masses: dict[str, tuple[float, float]] = field(default_factory=dict)
    #: By link: the coefficient of friction between it and whatever it touches.
    frictions: dict[str, float] = field(default_factory=dict)


class Stop(enum.Enum):
    """Why a simulator cannot go on with a copy's episode."""

    ENDED = enum.auto()  #: the model has ended its own simulation, and can still be read
    BROKE = enum.auto()  #: the step failed; the episode ends at its last good observation


class Backend(abc.ABC):
    #: What messages call it.
    name: str
    #: N.
    count: int
    #: True if `step` moves all copies, so that none can wait for its action while others step.
    shared_clock = False
    #: False for a live system. It gets no noise, delay, push or randomisation, and no model of
    #: it is placed. `Start.joint_positions` is then a pose that it may move to.
    simulated = True
    #: True if `step` can return Stop.BROKE. Episodes then have the statistic `solver_failure`.
    may_break = False
    #: True if its command runs the class that a task names under `python`.
    runs_task_class = False
    #: The default of `Start.time_s`.
    start_time_s = 0.0
    #: What a task calls the episode's time.
    time_names: Collection[str] = ("time",)

    def open(self) -> None:  # noqa: B027
        """Called when every reader and writer has been asked for, and before any is used."""

    @abc.abstractmethod
    def reset(self, copy: int, start: Start) -> None:
        """Begins an episode, now or in the coming `step`. Nothing may be left of the last one."""

    @abc.abstractmethod
    def step(self, acting: np.ndarray, starting: np.ndarray) -> Mapping[int, Stop]:
        """Moves the copies `acting` on by one control step. Returns those that cannot go on.

        The copies `starting` have just been reset, and afterwards must read as at their start.
        Both are int arrays in rising order, and either may be empty. Any other copy is between
        episodes or, without a shared clock, waits for its action and must stay as it is.
        """

    def diverged(self, copy: int, message: str) -> None:
        """Hears that a step gave numbers that cannot be sent. If it returns, that is Stop.BROKE."""
        raise TaskError(message)

    def usual_cost(self) -> float | None:
        """What a step costs a simple policy, if the simulator can measure that."""
        return None

    # Names

    def joint_names(self) -> Sequence[str]:
        """The moving joints, for patterns. In any order, and scoped with "::" or not."""
        self._lacks("joints")

    def link_names(self) -> Sequence[str]:
        self._lacks("links")

    def model_names(self) -> Sequence[str]:
        """What stands directly in the world, and can be placed or avoided as a whole."""
        self._lacks("models")

    def joint(self, name: str) -> Joint:
        self._lacks("joints")

    def sensor(self, name: str) -> Sensor:
        self._lacks("sensors")

    def variables(self, use: Use) -> Mapping[str, Variable]:
        """Those that can be read, written between steps, or set in a Start."""
        return {}

    def explain_variable(self, name: str, use: Use, own: Sequence[str]) -> str:
        """Says why `name` is neither among `variables(use)` nor among the task's `own` names."""
        known = [*self.variables(use), *own]
        return (
            f'no variable "{name}".{suggest(name, known)} Expected: {listed(known, 20) or "none"}.'
        )

    # Readers

    def position(self, body: str) -> Reader:
        """[N, 3]"""
        self._lacks("positions of bodies")

    def rotation(self, body: str) -> Reader:
        """[N, 4]"""
        self._lacks("rotations of bodies")

    def linear_velocity(self, body: str) -> Reader:
        """[N, 3], along the world's axes."""
        self._lacks("linear velocities")

    def angular_velocity(self, body: str) -> Reader:
        """[N, 3], along the world's axes."""
        self._lacks("angular velocities")

    def joint_positions(self, joints: Sequence[str]) -> Reader:
        """[N, their axes]. A ball joint gives a rotation vector."""
        self._lacks("joints")

    def joint_velocities(self, joints: Sequence[str]) -> Reader:
        """[N, their axes]"""
        self._lacks("joints")

    def joint_efforts(self, joints: Sequence[str]) -> Reader:
        """[N, joints]: what each one's motor applied in the step's last tick."""
        self._lacks("efforts of joints")

    def contacts(self, links: Sequence[str], touching: str | None) -> Reader:
        """[N, links]: 1 if the link touches anything, or the body `touching`, and otherwise 0."""
        self._lacks("contacts")

    def contact_forces(self, links: Sequence[str], touching: str | None) -> Reader:
        """[N, links]: the size of the sum of those contacts' forces, in the step's last tick."""
        self._lacks("contact forces")

    def reading(self, sensor: str, touching: str | None) -> Reader:
        """[N, *Sensor.shape]. Only a contact sensor is asked with `touching`."""
        self._lacks("sensors")

    def values(self, variable: str) -> Reader:
        """[N, Variable.size]"""
        self._lacks("variables")

    def time(self) -> Reader | None:
        """[N, 1]: the episode's time, if a step may end before its full length."""
        return None

    def set_point(self, name: str, low: float, high: float) -> Reader | None:
        """[N, 1], if an operator gives this set point. The task's own lie from `low` to `high`."""
        return None

    # Writers

    def drive(self, drive: Drive) -> Writer:
        """[n, joints]"""
        self._lacks("joints")

    def diff_drive(self, drive: Drive, radius: float, separation: float) -> Writer:
        """[n, 2]: forward speed and turn rate, as the Drive's arrays are.

        Its joints are pairs of a left and a right wheel.
        """
        sides = np.tile([-1.0, 1.0], len(drive.joints) // 2)

        def wheels(values: np.ndarray) -> np.ndarray:
            return (values[:, :1] + sides * (values[:, 1:] * separation / 2)) / radius

        forward, turn = np.maximum(-drive.low, drive.high)
        fastest = np.full(len(sides), (forward + turn * separation / 2) / radius)
        write = self.drive(
            replace(drive, low=-fastest, high=fastest, safe=wheels(drive.safe[None])[0])
        )
        return lambda copies, values: write(copies, wheels(values))

    def wrench(self, link: str, *, own_axes: bool) -> Writer:
        """[n, 6]: a force at the link's centre of mass and a torque, applied at every tick.

        They are along the world's axes or the link's own. Several writers' wrenches add up.
        """
        self._lacks("forces on bodies")

    def push(self, body: str) -> Writer:
        """[n, 3]: a change of the whole model's linear velocity, along the world's axes.

        It does not hold: it is made once, at the start of the coming step or spread over it.
        """
        self._lacks("pushes")

    def attachment(self, holder: str, model: str) -> Writer:
        """[n, 1]: from a 1 until a 0, the model is fixed to the link `holder`, as it then lay."""
        self._lacks("attachments")

    def inputs(self, variable: str) -> Writer:
        """[n, Variable.size]"""
        self._lacks("variables")

    # What a Start may hold

    def home(self, model: str) -> Sequence[float]:
        """The model's x y z roll pitch yaw in the file."""
        self._lacks("models")

    def footprint(self, model: str) -> np.ndarray:
        """[k, 5]: rectangles that cover its collision shapes, seen from above, in its own frame.

        Each is x, y, yaw, half its length along its x, and half along its y. Planes are left out.
        """
        self._lacks("shapes of models")

    def will_set(self, what: Literal["pose", "mass", "friction"], name: str) -> None:
        """Hears that Starts will hold this for a model or a link. Refuses what cannot be done."""
        self._lacks(f"way to set a {what}")

    def _lacks(self, what: str) -> NoReturn:
        raise TaskError(f"{self.name} has no {what}.")
