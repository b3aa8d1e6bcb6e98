"""LaserScan and Image, resampled to the sensor that the policy was trained with."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from bridge_client.adapters.ros.inputs.base import Input, Unusable
from bridge_client.adapters.ros.section import Entry
from bridge_client.tasks.backend import Sensor
from bridge_client.tasks.nodes import Node

# By encoding: the channels of a pixel, and where red, green and blue are among them.
_COLOURS = {
    "rgb8": (3, [0, 1, 2]),
    "bgr8": (3, [2, 1, 0]),
    "rgba8": (4, [0, 1, 2]),
    "bgra8": (4, [2, 1, 0]),
}
_GREYS = {"mono8": (1, [0, 0, 0]), "8UC1": (1, [0, 0, 0]), **_COLOURS}
_LUMA = np.array([0.299, 0.587, 0.114])
# By encoding: the type of a pixel, and its unit in metres (REP 118).
_DEPTHS = {"32FC1": ("f4", 1.0), "16UC1": ("u2", 0.001)}
_MOST_ALONG_AN_AXIS = 100_000


def _count(node: Node, key: str) -> int:
    if not (value := node.positive(key)).is_integer() or value > _MOST_ALONG_AN_AXIS:
        raise node.error(f"{key}: expected a whole number up to {_MOST_ALONG_AN_AXIS:,}.")
    return int(value)


class Scan(Input):
    kind = "sensor_msgs/msg/LaserScan"

    def __init__(self, entry: Entry) -> None:
        super().__init__([entry])
        first, last = entry.node.numbers("angles", 2)
        self._angles = np.linspace(first, last, _count(entry.node, "rays"))
        self.sensor = Sensor("lidar", self._angles.shape, entry.node.positive("far"))
        self.need("scan")

    def read(self) -> np.ndarray:
        return self.values["scan"][None]

    def decode(self, message: Any) -> Iterator[tuple[str, Any]]:
        ranges, increment = np.asarray(message.ranges, float), message.angle_increment
        if np.isnan(ranges).all():
            raise Unusable("has no ranges.")
        if not (increment and math.isfinite(increment + message.angle_min)):
            raise Unusable(f"has the angle_increment {increment}, from {message.angle_min}.")
        if not message.range_min < message.range_max:  # Every ray would read as free.
            raise Unusable(f"measures from {message.range_min:g} to {message.range_max:g} m.")
        # Lidars begin at any angle and turn either way, so rays are matched by direction.
        span, per_turn = len(ranges) - 1, 2 * math.pi / abs(increment)
        from_middle = (self._angles - message.angle_min) / increment - span / 2
        from_middle = (from_middle + per_turn / 2) % per_turn - per_turn / 2
        if (missed := np.abs(from_middle) > span / 2 + 1.5).any():
            raise Unusable(
                f"runs from {message.angle_min:.3g} to {message.angle_min + span * increment:.3g} "
                f"rad, and the task has a ray at {self._angles[missed][0]:.3g}."
            )
        ranges = ranges[np.rint(from_middle + span / 2).clip(0, span).astype(int)]
        # REP 117: -inf is too near to measure, and whatever else is out of range is no reading.
        hit = (ranges >= message.range_min) & (ranges <= message.range_max) & (ranges > 0)
        unmeasured = np.where(ranges == -math.inf, message.range_min, self.sensor.far)
        yield "scan", np.where(hit, np.minimum(ranges, self.sensor.far), unmeasured)


class Image(Input):
    kind = "sensor_msgs/msg/Image"

    def __init__(self, entry: Entry) -> None:
        super().__init__([entry])
        node = entry.node
        kind = node.choice("kind", ("rgb", "grey", "depth"), "rgb")
        shape = _count(node, "height"), _count(node, "width"), 3 if kind == "rgb" else 1
        if kind == "depth":
            self.sensor = Sensor("depth", shape, node.positive("far"))
        else:
            self.sensor = Sensor("camera", shape)
        self._encodings = list(
            _DEPTHS if kind == "depth" else _GREYS if kind == "grey" else _COLOURS
        )
        self.need("image")

    def read(self) -> np.ndarray:
        return self.values["image"][None]

    def decode(self, message: Any) -> Iterator[tuple[str, Any]]:
        if message.encoding not in self._encodings:
            known = ", ".join(self._encodings)
            raise Unusable(f'has the encoding "{message.encoding}"; expected one of {known}.')
        if self.sensor.kind == "depth":
            kind, unit = _DEPTHS[message.encoding]
            depth = unit * self._pixels(message, (">" if message.is_bigendian else "<") + kind, 1)
            seen = np.where(depth > 0, np.minimum(depth, self.sensor.far), self.sensor.far)
            yield "image", np.where(depth == -math.inf, 0, seen).astype(np.float32)
            return
        channels, order = _GREYS[message.encoding]
        image = self._pixels(message, "u1", channels)[..., order]
        if self.sensor.shape[2] == 1:
            image = np.rint(image @ _LUMA).astype(np.uint8)[..., None]
        yield "image", image

    def _pixels(self, message: Any, kind: str, channels: int) -> np.ndarray:
        """The nearest to the middle of each of the task's."""
        (rows, columns, _), height, width = self.sensor.shape, message.height, message.width
        size = np.dtype(kind).itemsize
        if not 0 < width * channels * size <= message.step or not (
            0 < height * message.step <= len(message.data)
        ):
            raise Unusable(f"has {len(message.data):,} bytes for {width} x {height} pixels.")
        if abs(width / height * rows / columns - 1) > 0.05:
            raise Unusable(
                f"has {width} x {height} pixels, which would be distorted to the task's "
                f"{columns} x {rows}. Crop it first."
            )
        strides = message.step, channels * size, size
        pixels = np.ndarray((height, width, channels), kind, message.data, strides=strides)
        return pixels[np.ix_(_middles(height, rows), _middles(width, columns))]


def _middles(given: int, wanted: int) -> np.ndarray:
    return (2 * np.arange(wanted) + 1) * given // (2 * wanted)
