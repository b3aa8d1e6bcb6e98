"""A backend with no physics. A test sets what it reads, and sees what it was given."""

from collections import defaultdict

import numpy as np

from bridge_client.errors import TaskError
from bridge_client.tasks.backend import Backend, Joint, Sensor

LEGS = ("RR", "FL", "RL", "FR")  # in no order, as a simulator may have them
JOINTS = [f"{leg}_{part}" for leg in LEGS for part in ("hip", "thigh", "calf")]
MODELS = {"robot": [0, 0, 0.3, 0, 0, 0], "wall": [2, 0, 0, 0, 0, np.pi / 2], "box": [0] * 6}
LINKS = ["trunk", *(f"{leg}_foot" for leg in LEGS)]
SENSORS = {"lidar": Sensor("lidar", (7,), 10), "eye": Sensor("camera", (2, 2, 3))}


class Puppet(Backend):
    name = "The puppet"

    def __init__(self, count=1):
        self.count = count
        self.state = {}  # by (what, name), [count, k]
        self.written = defaultdict(dict)  # by what, and by copy
        self.starts, self.drives, self.pushes = {}, [], []
        self.asked = set()

    def set(self, what, name, values):
        self.state[what, name][:] = values

    def reset(self, copy, start):
        self.starts[copy] = start

    def step(self, acting, starting):
        return {}

    def joint_names(self):
        return [f"robot::{name}" for name in JOINTS]

    def link_names(self):
        return [f"robot::{name}" for name in LINKS]

    def model_names(self):
        return list(MODELS)

    def joint(self, name):
        if name.removeprefix("robot::") not in JOINTS:
            raise TaskError(f'no joint "{name}".')
        return Joint(low=-2, high=2, effort=20)

    def sensor(self, name):
        return SENSORS[name]

    def position(self, body):
        return self._reader("position", [body], [0.0] * 3)

    def rotation(self, body):
        return self._reader("rotation", [body], [1.0, 0, 0, 0])

    def linear_velocity(self, body):
        return self._reader("linear_velocity", [body], [0.0] * 3)

    def angular_velocity(self, body):
        return self._reader("angular_velocity", [body], [0.0] * 3)

    def joint_positions(self, joints):
        return self._reader("joint_position", joints, [0.0])

    def joint_velocities(self, joints):
        return self._reader("joint_velocity", joints, [0.0])

    def joint_efforts(self, joints):
        return self._reader("joint_effort", joints, [0.0])

    def contacts(self, links, touching):
        return self._reader("contact", links, [0.0])

    def reading(self, sensor, touching):
        dtype = np.uint8 if sensor == "eye" else float
        return self._reader("sensor", [sensor], np.zeros(SENSORS[sensor].shape, dtype))

    def drive(self, drive):
        self.drives.append(drive)
        return self._writer(drive.mode)

    def wrench(self, link, *, own_axes):
        return self._writer(f"wrench {link} {own_axes}")

    def attachment(self, holder, model):
        return self._writer(f"attach {holder} {model}")

    def push(self, body):
        return lambda copies, values: self.pushes.append((copies.tolist(), values))

    def home(self, model):
        return MODELS[model]

    def footprint(self, model):
        # The wall is 4 m long and 0.2 m thick. Its home turns it to lie along y.
        return np.array([[0, 0, 0, 2, 0.1]]) if model == "wall" else np.zeros((0, 5))

    def will_set(self, what, name):
        self.asked.add(what)

    def _reader(self, what, names, value):
        self.asked.add(what)
        arrays = [self.state.setdefault((what, n), np.array([value] * self.count)) for n in names]
        return lambda: np.concatenate(arrays, axis=1)

    def _writer(self, what):
        def write(copies, values):
            self.written[what].update(zip(copies.tolist(), values.tolist(), strict=True))

        return write
