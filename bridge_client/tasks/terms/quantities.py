"""The things that a task can measure. Observations, rewards and endings all draw on these."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bridge_client.tasks import names
from bridge_client.tasks.backend import Reader, Sensor
from bridge_client.tasks.episodes import Episodes
from bridge_client.tasks.nodes import Node
from bridge_client.tasks.signals import elements, minus, of_joint
from bridge_client.tasks.terms import variables
from bridge_client.tasks.terms.bodies import Bodies
from bridge_client.tasks.terms.functions import Function
from bridge_client.tasks.terms.set_points import SetPoint
from bridge_client.wire.signals import Signal

XYZ = ("x", "y", "z")
_ANGLES = ("roll", "pitch", "yaw")
_IMU = (*_ANGLES, "wx", "wy", "wz", "ax", "ay", "az")
_IMU_UNITS = ["rad"] * 3 + ["rad/s"] * 3 + ["m/s^2"] * 3
_VECTORS = {"position": "m", "linear_velocity": "m/s", "angular_velocity": "rad/s"}
_NUMBER = re.compile(r"[+-]?\.?\d[\d.eE+-]*")

#: For each quantity, the keys that refine it.
KINDS = {
    "position": ("frame", "axes"),
    "orientation": ("frame", "axes"),
    "linear_velocity": ("frame", "axes"),
    "angular_velocity": ("frame", "axes"),
    "gravity": ("axes",),
    "tilt": (),
    "distance": ("axes",),
    "joint_position": (),
    "joint_velocity": (),
    "joint_effort": (),
    "beyond_limits": ("margin",),
    "contact": ("touching",),
    "contact_force": ("touching",),
    "slip": ("touching",),
    "sensor": ("touching", "axes", "rays"),
    "variable": (),
    "python": (),
}


@dataclass(frozen=True)
class Quantity:
    read: Reader
    signals: Sequence[Signal]  # none for an image
    image: Sensor | None = None
    #: The columns that are a roll, a pitch or a yaw, and so the same after a full turn.
    angles: Sequence[int] = ()

    @property
    def size(self) -> int:
        return len(self.signals)


def row_sums(values: np.ndarray) -> np.ndarray:
    # Over short rows, `sum` takes several times as long.
    if (size := values.shape[1]) == 1:
        return values[:, 0]
    return values[:, 0] + values[:, 1] if size == 2 else np.einsum("nk->n", values)


def lengths(values: np.ndarray) -> np.ndarray:
    """Of each row."""
    return np.sqrt(row_sums(values * values))


def chosen_axes(node: Node, known: Sequence[str]) -> list[int]:
    chosen = node.words("axes") if "axes" in node.attrib else known
    if not set(chosen) <= set(known) or len(set(chosen)) < len(chosen):
        raise node.error(f'axes: expected some of "{" ".join(known)}", got "{" ".join(chosen)}".')
    return [known.index(axis) for axis in chosen]


class Quantities:
    """Binds a task's names to a simulator."""

    def __init__(self, episodes: Episodes) -> None:
        self.episodes, self.bodies = episodes, Bodies(episodes)
        self._backend, self._spec = episodes.backend, episodes.spec
        self.set_points: dict[str, SetPoint] = {}
        for name, node in self._spec.named("set_point").items():
            with node.blamed():
                self.set_points[name] = SetPoint(node, name, episodes)
        self.default_pose: dict[str, float] = {}
        for node in self._spec.entries("default_pose"):
            with node.blamed():
                self._read_default_pose(node)
        #: The names that some entry reads.
        self.used: set[str] = set()
        self._nodes = self._spec.named("quantity")
        for name, node in self._nodes.items():
            if name in (*self.set_points, *self._backend.variables("read"), "time", "action"):
                raise node.error(f'the name "{name}" is taken already.')
        self._binding: list[str] = []

    def measure(self, node: Node, also: Sequence[str], action: Quantity | None = None) -> Quantity:
        """The quantity that `node` names, less its target. It may have the keys `also`."""
        kind = node.kind(KINDS)
        node.allow(kind, *KINDS[kind], "from", "target", *also)
        with node.blamed():
            quantity = self._plain(node, kind, action)
            for key in ("target",) if kind in _VECTORS else ("from", "target"):
                if key in node.attrib:
                    quantity = self._less(node, key, _numbers(node, quantity))
        return quantity

    def numbers(self, node: Node, also: Sequence[str], action: Quantity | None = None) -> Quantity:
        """The same, for what cannot be an image."""
        return _numbers(node, self.measure(node, also, action))

    def named(self, node: Node, key: str) -> Quantity:
        """The set points, named quantities and variables under `key`, side by side."""
        parts = [self._by_name(node, name) for name in node.names(key)]
        if len(parts) == 1:
            return parts[0]
        readers = [part.read for part in parts]
        signals: list[Signal] = []
        angles: list[int] = []
        for part in parts:
            angles += [len(signals) + column for column in part.angles]
            signals += part.signals
        return Quantity(
            lambda: np.concatenate([read() for read in readers], axis=1), signals, angles=angles
        )

    def check_named(self) -> None:
        """Finds the faults of the named quantities that no entry reads."""
        for name in self._nodes:
            if name not in self.used:
                self._named_quantity(name)

    def joints(self, node: Node, key: str) -> list[str]:
        return names.matching(node, key, self._backend.joint_names)

    def default_of(self, joint: str) -> float:
        given = [value for name, value in self.default_pose.items() if names.same(name, joint)]
        return given[-1] if given else self._backend.joint(joint).home

    def distance(self, node: Node, key: str) -> Quantity:
        ends = node.names(key, 2)
        first, second = map(self.bodies.position, ends)
        axes = chosen_axes(node, XYZ)
        along = "" if len(axes) == len(XYZ) else "." + "".join(sorted(XYZ[axis] for axis in axes))
        signal = Signal(f"distance({', '.join(sorted(ends))}){along}", "m")
        way = _columns(lambda: first() - second(), axes)
        return Quantity(lambda: lengths(way())[:, None], [signal])

    def contacts(self, node: Node, key: str) -> tuple[list[str], Reader]:
        """The links, and whether each touches."""
        links = names.matching(node, key, self._backend.link_names)
        touching = node.optional("touching")
        return links, self.episodes.shared(
            ("contacts", *links, touching), lambda: self._backend.contacts(links, touching)
        )

    def _read_default_pose(self, node: Node) -> None:
        node.allow("name", "value", text=True)
        value = node.number(node.value_key)
        for name in self.joints(node, "name"):
            self._backend.joint(name).check_position(name, value)
            self.default_pose.pop(name, None)  # so that the latest entry comes last
            self.default_pose[name] = value

    def _plain(self, node: Node, kind: str, action: Quantity | None) -> Quantity:
        if kind in _VECTORS or kind == "orientation":
            return self._of_body(node, kind)
        if kind == "python":
            return self._function(node, action)
        by_kind: dict[str, Callable[[Node, str], Quantity]] = {
            **dict.fromkeys(("gravity", "tilt"), self._of_gravity),
            **dict.fromkeys(("joint_position", "joint_velocity", "joint_effort"), self._of_joints),
            **dict.fromkeys(("contact", "contact_force", "slip"), self._of_contacts),
            "beyond_limits": self._beyond_limits,
            "distance": self.distance,
            "sensor": self._of_sensor,
            "variable": self.named,
        }
        return by_kind[kind](node, kind)

    def _less(self, node: Node, key: str, quantity: Quantity) -> Quantity:
        size = quantity.size
        if len({bool(_NUMBER.fullmatch(word)) for word in node.names(key)}) > 1:
            raise node.error(
                f'{key}: expected only numbers, or only names; got "{node.get(key)}". '
                "A number can be named as a set point."
            )
        if node.words(key) == ["default"] and "joint_position" in node.attrib:
            joints = self.joints(node, "joint_position")
            if len(joints) != size:
                raise node.error(f"{key}: a joint with several axes has no default.")
            offsets = np.array([self.default_of(joint) for joint in joints])
        elif node.words(key)[0][0] in "+-.0123456789":
            offsets = node.one_or_each(key, size)
        else:
            other = self.named(node, key)
            if other.size not in (1, size):
                raise node.error(
                    f'{key}: "{node.get(key)}" has {other.size} numbers; expected {size}.'
                )
            origins = [signal.name for signal in other.signals] * (size // other.size)
            signals = list(map(minus, quantity.signals, origins))
            return _difference(quantity, other.read, signals)
        signals = list(map(minus, quantity.signals, offsets.tolist()))
        return _difference(quantity, lambda: offsets, signals)

    def _by_name(self, node: Node, name: str) -> Quantity:
        backend, episodes = self._backend, self.episodes
        self.used.add(name)
        if (point := self.set_points.get(name)) is not None:
            signals = elements(name, point.variable.size, point.variable.unit)
            return Quantity(lambda: point.values, signals)
        if name in self._nodes:
            return self._named_quantity(name)
        if name in backend.time_names:
            known = backend.variables("read").get(name)
            read = episodes.shared(
                "time", lambda: backend.time() or (lambda: episodes.time()[:, None])
            )
            return Quantity(read, [Signal(name, "s" if known is None else known.unit)])
        own = [*self.set_points, *self._nodes, *backend.time_names]
        variable = variables.find(node, backend, name, "read", own)
        read = episodes.shared(("variable", name), lambda: backend.values(name))
        return Quantity(read, elements(name, variable.size, variable.unit))

    def _named_quantity(self, name: str) -> Quantity:
        node = self._nodes[name]
        if name in self._binding:
            raise node.error(f'"{name}" is computed from itself.')
        self._binding.append(name)
        quantity = self.numbers(node, ("name",))
        self._binding.pop()
        return quantity

    def _function(self, node: Node, action: Quantity | None) -> Quantity:
        def find(name: str) -> tuple[Reader, int]:
            found = action if name == "action" and action else self._by_name(node, name)
            return found.read, found.size

        function = Function(node, self._spec.folder, self.episodes.count, find)
        return Quantity(function, elements(function.reference, function.size))

    def _of_body(self, node: Node, kind: str) -> Quantity:
        (name,), frame = node.names(kind, 1), node.optional("frame")
        bind = getattr(self.bodies, kind)
        read = own = bind(name, frame)
        how = ["frame"]
        if kind in _VECTORS and "from" in node.attrib:
            other, how = bind(node.word("from"), frame), ["from", "frame"]
            read = lambda: own() - other()  # noqa: E731
        known, unit = (XYZ, _VECTORS[kind]) if kind in _VECTORS else (_ANGLES, "rad")
        axes, ending = chosen_axes(node, known), _refinements(node, how)
        signals = [Signal(f"{name}.{kind}.{known[axis]}{ending}", unit) for axis in axes]
        angles = () if kind in _VECTORS else range(len(axes))
        return Quantity(_columns(read, axes), signals, angles=angles)

    def _of_gravity(self, node: Node, kind: str) -> Quantity:
        (name,) = node.names(kind, 1)
        axes = self.bodies.axes(name)
        if kind == "tilt":
            signals = [Signal(f"{name}.tilt", "rad")]
            return Quantity(lambda: np.arccos(axes()[:, 2, 2:].clip(-1, 1)), signals)
        chosen = chosen_axes(node, XYZ)
        signals = [Signal(f"{name}.gravity.{XYZ[axis]}") for axis in chosen]
        return Quantity(_columns(lambda: -axes()[:, 2], chosen), signals)

    def _of_joints(self, node: Node, kind: str) -> Quantity:
        joints = self.joints(node, kind)
        what = "force" if kind == "joint_effort" else kind.removeprefix("joint_")
        signals = []
        for name in joints:
            joint = self._backend.joint(name)
            own = of_joint(name, joint, what)
            signals += elements(own.name, 1 if what == "force" else joint.axes, own.unit)
        return Quantity(self._joint_reader(what, joints), signals)

    def _joint_reader(self, what: str, joints: Sequence[str]) -> Reader:
        backend = self._backend
        bind = {
            "position": backend.joint_positions,
            "velocity": backend.joint_velocities,
            "force": backend.joint_efforts,
        }[what]
        return self.episodes.shared(("joints", what, *joints), lambda: bind(joints))

    def _beyond_limits(self, node: Node, kind: str) -> Quantity:
        margin = node.number("margin", 0.05)
        if not 0 <= margin < 0.5:
            raise node.error(f"margin: expected a share from 0 to under 0.5, got {margin:g}.")
        joints = {name: self._backend.joint(name) for name in self.joints(node, kind)}
        if any(joint.axes > 1 for joint in joints.values()):
            raise node.error(f"{kind}: expected joints with one axis.")
        low, high = np.array([(joint.low, joint.high) for joint in joints.values()]).T
        inset = margin * np.where(np.isfinite(high - low), high - low, 0)
        low, high, read = low + inset, high - inset, self._joint_reader("position", list(joints))
        return Quantity(
            lambda: np.maximum(np.maximum(low - read(), read() - high), 0),
            [Signal(f"{name}.{kind}({margin:g})", joint.unit) for name, joint in joints.items()],
        )

    def _of_contacts(self, node: Node, kind: str) -> Quantity:
        if kind == "contact_force":
            links = names.matching(node, kind, self._backend.link_names)
            read = self._backend.contact_forces(links, node.optional("touching"))
        else:
            links, read = self.contacts(node, kind)
        if kind == "slip":
            touches, velocities = read, [self.bodies.linear_velocity(link) for link in links]

            def read() -> np.ndarray:
                each = np.array([velocity() for velocity in velocities])
                return np.sqrt(each[..., 0] ** 2 + each[..., 1] ** 2).T * touches()

        unit = {"contact": "", "contact_force": "N", "slip": "m/s"}[kind]
        ending = _refinements(node, ["touching"])
        return Quantity(read, [Signal(f"{link}.{kind}{ending}", unit) for link in links])

    def _of_sensor(self, node: Node, kind: str) -> Quantity:
        (name,), touching = node.names(kind, 1), node.optional("touching")
        sensor = self._backend.sensor(name)
        if touching is not None and sensor.kind != "contact":
            raise node.error(f'"{name}" is not a contact sensor, so it touches nothing.')
        if "axes" in node.attrib and sensor.kind != "imu":
            raise node.error("among sensors, only an IMU has axes.")
        if "rays" in node.attrib and sensor.kind != "lidar":
            raise node.error("among sensors, only a lidar has rays.")
        read = self.episodes.shared(
            (kind, name, touching), lambda: self._backend.reading(name, touching)
        )
        if len(sensor.shape) > 1:
            return Quantity(read, (), sensor)
        if sensor.kind == "imu":
            axes = chosen_axes(node, _IMU)
            signals = [Signal(f"{name}.{_IMU[axis]}", _IMU_UNITS[axis]) for axis in axes]
            angles = [column for column, axis in enumerate(axes) if _IMU[axis] in _ANGLES]
            return Quantity(_columns(read, axes), signals, angles=angles)
        label = name + _refinements(node, ["touching", "rays"])
        size = math.prod(sensor.shape)
        whole = Quantity(read, elements(label, size, "m" if sensor.kind == "lidar" else ""))
        return _sectors(node, whole) if "rays" in node.attrib else whole


def _numbers(node: Node, quantity: Quantity) -> Quantity:
    if quantity.image is not None:
        raise node.error("an image can only be observed. Use a Python Task to compute with it.")
    return quantity


def _difference(quantity: Quantity, origin: Reader, signals: Sequence[Signal]) -> Quantity:
    """An angle's is taken the short way round."""
    read, angles = quantity.read, list(quantity.angles)

    def difference() -> np.ndarray:
        values = read() - origin()
        if angles:
            values[:, angles] -= math.tau * np.round(values[:, angles] / math.tau)
        return values

    return Quantity(difference, signals, angles=angles)


def _sectors(node: Node, scan: Quantity) -> Quantity:
    count = node.positive("rays")
    if not count.is_integer() or count > scan.size:
        raise node.error(f"rays: expected a whole number up to {scan.size}, got {count:g}.")
    firsts = np.arange(int(count)) * scan.size // int(count)
    return replace(
        scan,
        read=lambda: np.minimum.reduceat(scan.read(), firsts, axis=1),
        signals=scan.signals[: int(count)],
    )


def _refinements(node: Node, keys: Sequence[str]) -> str:
    how = [f"{key} {node.word(key)}" for key in keys if key in node.attrib]
    return f" ({', '.join(how)})" if how else ""


def _columns(read: Reader, chosen: list[int]) -> Reader:
    in_a_row = chosen == list(range(chosen[0], chosen[-1] + 1))
    index = slice(chosen[0], chosen[-1] + 1) if in_a_row else np.array(chosen)
    return lambda: read()[:, index]
