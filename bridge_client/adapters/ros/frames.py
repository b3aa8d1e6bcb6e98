"""Rigid transforms, with rotations as unit quaternions (w, x, y, z)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Transform(NamedTuple):
    """Where one frame lies in another."""

    position: np.ndarray
    rotation: np.ndarray

    @classmethod
    def of(cls, xyz: Sequence[float] = (0, 0, 0), rpy: Sequence[float] = (0, 0, 0)) -> "Transform":
        rotation = product(about(2, rpy[2]), product(about(1, rpy[1]), about(0, rpy[0])))
        return cls(np.array(xyz, float), rotation)

    def then(self, inner: "Transform") -> "Transform":
        position = self.position + rotated(self.rotation, inner.position)
        return Transform(position, product(self.rotation, inner.rotation))

    def inverse(self) -> "Transform":
        return Transform(-rotated(inverse(self.rotation), self.position), inverse(self.rotation))


def about(axis: int, angle: float) -> np.ndarray:
    rotation = np.zeros(4)
    rotation[[0, 1 + axis]] = math.cos(angle / 2), math.sin(angle / 2)
    return rotation


def product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    w, x, y, z = first.tolist()
    return np.array([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]]) @ second


def inverse(rotation: np.ndarray) -> np.ndarray:
    return rotation * (1, -1, -1, -1)


def rotated(rotation: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return product(product(rotation, np.array([0, *vector])), inverse(rotation))[1:]


def with_heading(tilted: np.ndarray, heading: np.ndarray) -> np.ndarray:
    """`tilted`, turned about the vertical to come as near to `heading` as it can."""
    w, _, _, z = product(heading, inverse(tilted))
    return product(about(2, 2 * math.atan2(z, w)), tilted)
