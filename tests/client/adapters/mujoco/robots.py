"""Small robots and worlds, and a task played on them in this process."""

import numpy as np

from bridge_client.adapters.mujoco import settings
from bridge_client.adapters.mujoco.backend import MujocoBackend
from bridge_client.tasks import task_file
from bridge_client.tasks.env import TaskEnv

G = 9.81
BALL = '<geometry><sphere radius="0.1"/></geometry>'
TETRAHEDRON = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def link(name, mass=1, inside=""):
    inertia = '<inertia ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/>'
    inertial = f'<inertial><mass value="{mass}"/>{inertia}</inertial>' if mass else ""
    return f'<link name="{name}">{inertial}{inside}</link>\n'


def joint(name, kind, parent, child, inside=""):
    ends = f'<parent link="{parent}"/><child link="{child}"/>'
    return f'<joint name="{name}" type="{kind}">{ends}{inside}</joint>\n'


def slide(name, child, axis="0 0 1", effort=100, limits=(-5, 5), more="", parent="world"):
    limit = f'<limit lower="{limits[0]}" upper="{limits[1]}" effort="{effort}" velocity="3"/>'
    return joint(name, "prismatic", parent, child, f'<axis xyz="{axis}"/>{limit}{more}')


def urdf(*parts):
    return '<robot name="own">\n' + "".join(parts) + "</robot>\n"


def mjcf(bodies, more=""):
    return f"<mujoco>{more}<worldbody>{bodies}</worldbody></mujoco>"


class Played:
    """Each copy is at the start of the episode whose seed is its number. A step is 0.1 s."""

    def __init__(self, folder, world, task, copies=1, threads=1, name="world.xml"):
        (path := folder / name).write_bytes(world if isinstance(world, bytes) else world.encode())
        (folder / "task.yaml").write_text(f"control_rate: 10\nhorizon: 1000\n{task}")
        spec = task_file.read(folder / "task.yaml")
        self.backend = MujocoBackend(path, settings.read(spec), copies, threads)
        self.env = TaskEnv(spec, self.backend)
        self.reset()

    def reset(self):
        for copy in range(self.env.count):
            self.env.reset(copy, copy)
        self.outcome = self.env.step()
        return self.seen

    def hold(self, action, steps=1):
        copies = np.arange(self.env.count)
        for _ in range(steps):
            self.env.act(copies, [np.array(action)] * len(copies))
            self.outcome = self.env.step()
        return self.seen

    @property
    def seen(self):
        rows = self.outcome.observations[""]
        return rows[0] if self.env.count == 1 else rows.copy()
