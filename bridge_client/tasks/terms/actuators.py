"""The kinds of `act` entry. Each takes some numbers from the action to the simulator."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bridge_client.tasks import names
from bridge_client.tasks.backend import Drive, Joint, Variable, Writer
from bridge_client.tasks.nodes import Node
from bridge_client.tasks.signals import elements, of_joint
from bridge_client.tasks.terms import variables
from bridge_client.tasks.terms.quantities import XYZ, Quantities, chosen_axes, lengths
from bridge_client.wire.signals import Signal

_KEYS = ("min", "max", "choices", "delay")


@dataclass
class Actuator:
    node: Node
    signals: list[Signal]
    low: np.ndarray
    high: np.ndarray
    write: Writer
    #: If it is one discrete action: a row of its numbers for each choice.
    table: np.ndarray | None = None
    #: If each of its numbers is a discrete action: the values of each.
    whole_values: Sequence[Sequence[int]] = ()
    # What it sets, and no other entry may.
    joints: Sequence[str] = ()
    inputs: dict[str, Variable] = field(default_factory=dict)
    #: What it asks of its joints beyond their limits.
    dead_ranges: Sequence[str] = ()
    #: Called with a copy whose episode begins.
    begin: Callable[[int], None] | None = None


def bind(node: Node, quantities: Quantities) -> list[Actuator]:
    kind = node.kind(_KINDS)
    with node.blamed():
        return list(_KINDS[kind](node, kind, quantities))


def _bounds(
    node: Node, size: int, default_max: float | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The lowest and the highest numbers, and the table of choices if there is one."""
    if "choices" in node.attrib:
        numbers = node.numbers("choices")
        if "min" in node.attrib or "max" in node.attrib:
            raise node.error("give choices, or min and max; not both.")
        if len(numbers) % size or len(numbers) < 2 * size or node.choice_size not in (0, size):
            wanted = "1 number" if size == 1 else f"{size} numbers"
            raise node.error(f"choices: expected two or more, each of {wanted}.")
        table = np.reshape(numbers, (-1, size))
        return table.min(axis=0), table.max(axis=0), table
    high = node.one_or_each("max", size, default_max)
    low = node.one_or_each("min", size) if "min" in node.attrib else -high
    if (low >= high).any():
        raise node.error(f"expected min below max, got {low.tolist()} and {high.tolist()}.")
    return low, high, None


def _driven(node: Node, kind: str, quantities: Quantities) -> tuple[list[str], list[Joint]]:
    named = quantities.joints(node, kind)
    joints = list(map(quantities.episodes.backend.joint, named))
    for name, joint in zip(named, joints, strict=True):
        if joint.axes > 1:
            raise node.error(f'joint "{name}" has several axes. Only one axis can be driven.')
    return named, joints


def _safe(node: Node, size: int, pose: Sequence[float] | None) -> np.ndarray:
    """`pose` is the default one, for joints whose commands are positions."""
    words = node.words("safe") if "safe" in node.attrib else ["0" if pose is None else "hold"]
    if words not in (["hold"], ["default"]):
        return node.one_or_each("safe", size, 0.0)
    if pose is None:
        raise node.error(f'safe: "{words[0]}" is for positions. Give numbers, such as 0.')
    return np.full(size, math.nan) if words == ["hold"] else np.array(pose)


def _motors(node: Node, kind: str, quantities: Quantities) -> Iterator[Actuator]:
    mode: Any = kind.removeprefix("joint_")
    node.allow(kind, *_KEYS, "safe", *(("speed",) if mode == "position" else ()))
    named, joints = _driven(node, kind, quantities)
    if mode != "position" or node.attrib.keys() & {"min", "max", "choices"}:
        low, high, table = _bounds(node, len(named))
    else:
        for name, joint in zip(named, joints, strict=True):
            if not math.isfinite(joint.high - joint.low):
                raise node.error(f'"{name}" has no limits of its own, so give a max.')
        (low, high), table = np.array([(joint.low, joint.high) for joint in joints]).T, None
    pose = list(map(quantities.default_of, named)) if mode == "position" else None
    speed = node.positive("speed", 1.0) if mode == "position" else math.inf
    efforts = np.array([joint.effort for joint in joints])
    safe = _safe(node, len(named), pose)
    drive = Drive(mode, tuple(named), low, high, safe, speed, effort=efforts)
    signals = [of_joint(name, joint, mode) for name, joint in zip(named, joints, strict=True)]
    write, dead = quantities.episodes.backend.drive(drive), list(_dead_ranges(drive, joints))
    yield Actuator(node, signals, low, high, write, table, joints=named, dead_ranges=dead)


def _pd(node: Node, kind: str, quantities: Quantities) -> Iterator[Actuator]:
    node.allow(kind, *_KEYS, "kp", "kd", "effort", "scale", "safe")
    named, joints = _driven(node, kind, quantities)
    size, pose = len(named), np.array(list(map(quantities.default_of, named)))
    low, high, table = _bounds(node, size, 1.0)
    given = {"default": pose, "scale": node.one_or_each("scale", size, 1.0)}
    given |= {key: node.one_or_each(key, size) for key in ("kp", "kd")}
    if "effort" in node.attrib:
        given["effort"] = node.one_or_each("effort", size)
    for key, values in given.items():
        if key != "default" and (values.min() < 0 or (key != "kd" and values.min() == 0)):
            least = "from" if key == "kd" else "above"
            raise node.error(f"{key}: expected numbers {least} 0, got {values.min():g}.")
    scale = given["scale"]
    drive = Drive(
        "pd",
        tuple(named),
        pose + scale * low,
        pose + scale * high,
        _safe(node, size, pose.tolist()),
        kp=given["kp"],
        kd=given["kd"],
        effort=np.minimum(given.get("effort", math.inf), [joint.effort for joint in joints]),
    )
    write = quantities.episodes.backend.drive(drive)
    signals = [
        Signal(f"{name}.pd({', '.join(f'{key}={each[index]:.9g}' for key, each in given.items())})")
        for index, name in enumerate(named)
    ]
    yield Actuator(
        node,
        signals,
        low,
        high,
        lambda copies, values: write(copies, pose + scale * values),
        table,
        joints=named,
        dead_ranges=list(_dead_ranges(drive, joints)),
    )


def _diff_drive(node: Node, kind: str, quantities: Quantities) -> Iterator[Actuator]:
    node.allow(kind, *_KEYS, "radius", "separation", "safe")
    if len(node.names(kind)) % 2:
        raise node.error("diff_drive: expected pairs of wheel joints: left, then right.")
    radius, separation = node.positive("radius"), node.positive("separation")
    low, high, table = _bounds(node, 2)
    named, joints = _driven(node, kind, quantities)
    drive = Drive("velocity", tuple(named), low, high, _safe(node, 2, None))
    write = quantities.episodes.backend.diff_drive(drive, radius, separation)
    forward, turn = np.maximum(-low, high)
    fastest = np.full(len(named), max(forward, turn * separation / 2) / radius)
    dead = list(_dead_ranges(Drive("velocity", drive.joints, -fastest, fastest, fastest), joints))
    wheels = f"diff_drive({', '.join(named)})"
    signals = [Signal(f"{wheels}.speed", "m/s"), Signal(f"{wheels}.turn", "rad/s")]
    yield Actuator(node, signals, low, high, write, table, joints=named, dead_ranges=dead)


def _dead_ranges(drive: Drive, joints: Sequence[Joint]) -> Iterator[str]:
    for name, joint, low, high in zip(drive.joints, joints, drive.low, drive.high, strict=True):
        what, least, most, unit = "a speed", -joint.top_speed, joint.top_speed, ""
        if drive.mode == "force":
            what, least, most = "an effort", -joint.effort, joint.effort
            unit = f" {of_joint(name, joint, 'force').unit}"
        elif drive.mode == "position":
            what, least, most = "a position", joint.low, joint.high
        if joint.effort == 0:
            yield f'"{name}" allows an effort of 0, so no action can move it.'
        # A PD target beyond a limit still asks for more effort.
        elif drive.mode != "pd" and (low < least or high > most):
            yield (
                f'"{name}" allows {what} from {least:g} to {most:g}{unit}, but the action asks '
                f"for {low:g} to {high:g}. What lies beyond does nothing more: narrow min and "
                "max, or raise the joint's <limit>."
            )


def _wrench(node: Node, kind: str, quantities: Quantities) -> Iterator[Actuator]:
    node.allow(kind, *_KEYS, "axes", "frame")
    (link,), frame = node.names(kind, 1), node.optional("frame")
    if frame not in (None, link):
        raise node.error(f'frame: expected "{link}" itself, or no frame for the world\'s axes.')
    axes = chosen_axes(node, XYZ)
    low, high, table = _bounds(node, len(axes))
    write = quantities.episodes.backend.wrench(link, own_axes=frame is not None)
    placing = np.eye(6)[np.add(axes, 3 if kind == "torque" else 0)]
    ending, unit = f" (frame {link})" if frame else "", "N m" if kind == "torque" else "N"
    signals = [Signal(f"{link}.{kind}.{XYZ[axis]}{ending}", unit) for axis in axes]
    yield Actuator(node, signals, low, high, lambda to, values: write(to, values @ placing), table)


def _gripper(node: Node, kind: str, quantities: Quantities) -> Iterator[Actuator]:
    node.allow(kind, "to", "within", "delay")
    backend, bodies = quantities.episodes.backend, quantities.bodies
    models, (holder,) = names.matching(node, kind, backend.model_names), node.names("to", 1)
    reach, hand = node.positive("within"), bodies.position(holder)
    while holder in bodies.points:
        holder = bodies.points[holder].at
    places = list(map(bodies.position, models))
    writers = [backend.attachment(holder, model) for model in models]
    held = np.full(backend.count, -1)

    def write(copies: np.ndarray, closed: np.ndarray) -> None:
        distances = np.array([lengths(place() - hand()) for place in places])[:, copies]
        nearest = np.where(distances.min(axis=0) <= reach, distances.argmin(axis=0), -1)
        kept = np.where(held[copies] < 0, nearest, held[copies])
        held[copies] = np.where(closed[:, 0] > 0, kept, -1)
        for index, attach in enumerate(writers):
            attach(copies, (held[copies, None] == index).astype(float))

    signals = [Signal(f"{node.get('to')}.attach({', '.join(models)})")]
    low, high = np.zeros(1), np.ones(1)
    yield Actuator(
        node, signals, low, high, write, whole_values=[(0, 1)], begin=lambda c: held.put(c, -1)
    )


def _inputs(node: Node, kind: str, quantities: Quantities) -> Iterator[Actuator]:
    node.allow(kind, *_KEYS)
    backend = quantities.episodes.backend
    named = [(name, variables.find(node, backend, name, "write")) for name in node.names(kind)]
    variables.refuse_double_setting((node, *pair) for pair in named)
    low, high = np.array([(v.low, v.high) for _, v in named for _ in range(v.size)], float).T
    table = None
    if "choices" in node.attrib:
        low, high, table = _bounds(node, len(low))
    if "max" in node.attrib:
        high = node.one_or_each("max", len(high))
        low = np.maximum(low, -high)
    if "min" in node.attrib:
        low = node.one_or_each("min", len(low))
    parts, size = [], 0
    for name, variable in named:
        own = slice(size, size := size + variable.size)
        if table is None:
            _check_limits(node, name, low[own], high[own])
        values = [*low[own], *high[own]] if table is None else table[:, own].flat
        variables.check_values(node, name, variable, values)
        signals = elements(name, variable.size, variable.unit)
        part = Actuator(node, signals, low[own], high[own], backend.inputs(name))
        part.inputs = {name: variable}
        if variable.kind == "whole" and table is None:
            bounds = zip(part.low, part.high, strict=True)
            part.whole_values = [variables.choices(node, name, variable, *pair) for pair in bounds]
        parts.append((part, own))
    if table is None:
        yield from (part for part, _ in parts)
        return

    def write(copies: np.ndarray, values: np.ndarray) -> None:
        for part, own in parts:
            part.write(copies, values[:, own])

    signals = [signal for part, _ in parts for signal in part.signals]
    yield Actuator(node, signals, low, high, write, table, inputs=dict(named))


def _check_limits(node: Node, name: str, low: np.ndarray, high: np.ndarray) -> None:
    if not np.isfinite([low, high]).all():
        raise node.error(f'"{name}" has no limits of its own, so give a min and a max.')
    if (low >= high).any():
        raise node.error(
            f'"{name}": expected min below max, got {low.tolist()} and {high.tolist()}.'
        )


_KINDS: dict[str, Callable[[Node, str, Quantities], Iterator[Actuator]]] = {
    "joint_force": _motors,
    "joint_velocity": _motors,
    "joint_position": _motors,
    "pd": _pd,
    "diff_drive": _diff_drive,
    "force": _wrench,
    "torque": _wrench,
    "attach": _gripper,
    "variable": _inputs,
}
