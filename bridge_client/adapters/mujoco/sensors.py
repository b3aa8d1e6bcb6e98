"""Contacts, IMUs, lidars and cameras: a URDF's <gazebo> sensors, and MJCF's sites and cameras."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import mujoco
import numpy as np

from bridge_client.adapters.mujoco.parts import Kind, Part
from bridge_client.adapters.mujoco.pictures import Camera, Display
from bridge_client.adapters.mujoco.simulation import Simulation
from bridge_client.adapters.mujoco.urdf import number_at
from bridge_client.errors import TaskError
from bridge_client.tasks.backend import Reader, Sensor
from bridge_client.tasks.terms.bodies import angles, matrices

Native = mujoco.mjtSensor
_LIDARS = ("gpu_lidar", "gpu_ray", "lidar", "ray")
# A contact sensor's parameters: a bit for each field, how contacts are reduced, and to how many.
# With a force beside it, the count is that of the last tick, whether or not sensors are refreshed.
_COUNT, _NET_FORCE = [0b11, 0, 1], [0b10, 3, 1]


class Sensors:
    def __init__(self, simulation: Simulation, closing: contextlib.ExitStack) -> None:
        self._simulation, self._parts, self._closing = simulation, simulation.parts, closing
        self._in_urdf = simulation.file.urdf.sensors() if simulation.file.urdf else {}
        self._updates: list[Callable[[np.ndarray], None]] = []

    def contacts(self, links: Sequence[str], touching: str | None) -> Reader:
        counts = [self._contact(link, touching, _COUNT, 4) for link in links]
        return lambda: np.minimum(np.hstack([read()[:, :1] for read in counts]), 1)

    def contact_forces(self, links: Sequence[str], touching: str | None) -> Reader:
        forces = [self._contact(link, touching, _NET_FORCE, 3) for link in links]
        return lambda: np.linalg.norm(np.stack([read() for read in forces], axis=1), axis=2)

    def describe(self, name: str) -> Sensor:
        part = self._find(name)
        _, node = self._in_urdf.get(part.name, ("", None))
        kind = "imu" if part.kind == Kind.mjOBJ_SITE else "camera"
        if (kind := kind if node is None else node.get("type", "")) in ("imu", "contact"):
            return Sensor("imu", (9,)) if kind == "imu" else Sensor("contact", (1,))
        if kind in _LIDARS:
            return Sensor("lidar", (len(_directions(node)),), number_at(node, "*/range/max", 100))
        if kind not in ("camera", "depth", "depth_camera") or part.kind != Kind.mjOBJ_CAMERA:
            raise TaskError(
                f'sensor "{name}" is of type "{kind}". A task can read: camera, contact, '
                "depth_camera, gpu_lidar, imu."
            )
        width, height = self._parts.model.cam_resolution[part.id].tolist()
        if node is None and width * height == 1:
            raise TaskError(f'camera "{name}" needs a size, as in resolution="64 64".')
        if kind != "camera":
            return Sensor("depth", (height, width, 1), number_at(node, "camera/clip/far", 100))
        is_grey = node is not None and node.findtext("camera/image/format", "").strip() == "L8"
        return Sensor("camera", (height, width, 1 if is_grey else 3))

    def reading(self, name: str, touching: str | None) -> Reader:
        part, sensor = self._find(name), self.describe(name)
        if sensor.kind == "contact":
            return self.contacts([self._in_urdf[part.name][0]], touching)
        if sensor.kind == "imu":
            return self._imu(part)
        return self._lidar(part, sensor) if sensor.kind == "lidar" else self._camera(part, sensor)

    def update(self, copies: np.ndarray) -> None:
        """Computes what MuJoCo's step does not."""
        for update in self._updates if len(copies) else ():
            update(copies)

    def _find(self, name: str) -> Part:
        return self._parts.find("sensor", name, self._parts.cameras, self._parts.sites)

    def _contact(self, link: str, touching: str | None, parameters: list[int], size: int) -> Reader:
        parts, part, other = self._parts, self._parts.link(link), {}
        if not len(parts.colliding([part.id])):
            raise TaskError(f'link "{link}" has no collision shape, so it can touch nothing.')
        if touching is not None:
            found = parts.find("body", touching, parts.models, parts.links, parts.shapes)
            # To a contact sensor, "xbody" means the body with all that hangs from it.
            is_whole = found.kind == Kind.mjOBJ_BODY and touching in parts.models
            other = {"reftype": Kind.mjOBJ_XBODY if is_whole else found.kind, "refname": found.name}
        return self._simulation.sensor(
            Native.mjSENS_CONTACT, part, size, intprm=parameters, **other
        )

    def _imu(self, site: Part) -> Reader:
        rotation = self._simulation.frame(Native.mjSENS_FRAMEQUAT, site)
        turning = self._simulation.sensor(Native.mjSENS_GYRO, site, 3)
        acceleration = self._simulation.sensor(Native.mjSENS_ACCELEROMETER, site, 3)
        return lambda: np.hstack([angles(matrices(rotation())), turning(), acceleration()])

    def _lidar(self, site: Part, sensor: Sensor) -> Reader:
        simulation, node = self._simulation, self._in_urdf[site.name][1]
        own, near = _directions(node), number_at(node, "*/range/min", 0)
        position = simulation.frame(Native.mjSENS_FRAMEPOS, site)
        rotation = simulation.frame(Native.mjSENS_FRAMEQUAT, site)
        ranges = np.full((simulation.count, len(own)), sensor.far)
        link = self._parts.model.site_bodyid[site.id]

        def update(copies: np.ndarray) -> None:
            directions = np.einsum("nij,rj->nri", matrices(rotation()[copies]), own)
            origins = position()[copies, None] + near * directions
            found = simulation.copies.ray(origins, directions, bodyexclude=link, ids=copies)[0]
            ranges[copies] = np.where(found < 0, sensor.far, np.minimum(near + found, sensor.far))

        self._updates.append(update)
        return lambda: ranges

    def _camera(self, part: Part, sensor: Sensor) -> Reader:
        height, width, channels = sensor.shape
        camera = Camera(Display(self._simulation), part.name, height, width)
        self._closing.callback(camera.close)
        kind = np.float32 if sensor.kind == "depth" else np.uint8
        pictures = np.zeros((self._simulation.count, *sensor.shape), kind)

        def update(copies: np.ndarray) -> None:
            for copy in copies.tolist():
                if sensor.kind == "depth":
                    pictures[copy] = camera.depths(copy, sensor.far)
                elif channels == 1:
                    pictures[copy, ..., 0] = camera.colours(copy) @ (0.299, 0.587, 0.114) + 0.5
                else:
                    pictures[copy] = camera.colours(copy)

        self._updates.append(update)
        return lambda: pictures


def _directions(lidar: Any) -> np.ndarray:
    """[rays, 3], along the sensor's axes. Rows run from the lowest, each from right to left."""

    def spread(way: str, samples: int) -> np.ndarray:
        low, high = (number_at(lidar, f"*/scan/{way}/{end}_angle", 0) for end in ("min", "max"))
        return np.linspace(low, high, int(number_at(lidar, f"*/scan/{way}/samples", samples)))

    yaw, pitch = (
        own.ravel() for own in np.meshgrid(spread("horizontal", 640), spread("vertical", 1))
    )
    return np.column_stack(
        [np.cos(pitch) * np.cos(yaw), np.cos(pitch) * np.sin(yaw), np.sin(pitch)]
    )
