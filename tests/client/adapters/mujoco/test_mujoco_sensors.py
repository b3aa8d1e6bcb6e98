"""A URDF's sensors, which are written for Gazebo, and MJCF's sites and cameras."""

import contextlib
import math

import pytest
from pytest import approx  # noqa: PT013

from tests.client.adapters.mujoco.robots import BALL, G, Played, link, mjcf, urdf

# A red wall stands 2 m ahead, and a green one 1 m to the left.
ROOM = mjcf("""
  <geom name="ground" type="plane" size="0 0 1"/>
  <geom name="ahead" type="box" size="0.5 9 9" pos="2.5 0 0" rgba="1 0 0 1"/>
  <geom type="box" size="9 0.5 9" pos="0 1.5 0" rgba="0 1 0 1"/>""")
LENS = """<camera><horizontal_fov>1.4</horizontal_fov>
  <image><width>17</width><height>9</height></image></camera>"""
SCAN = f"""<ray>
  <scan><horizontal><samples>3</samples>
    <min_angle>{-math.pi / 2}</min_angle><max_angle>{math.pi / 2}</max_angle></horizontal></scan>
  <range><min>0.2</min><max>5</max></range></ray>"""


@pytest.fixture
def read(tmp_path):
    def read(kind, inside, keys=""):
        (tmp_path / "room.xml").write_text(ROOM)
        sensor = (
            f'<gazebo reference="ball"><sensor name="own" type="{kind}">{inside}</sensor></gazebo>'
        )
        task = f"""
mujoco: {{scene: room.xml}}
observe: [{{sensor: own{keys}}}]
act: [{{force: ball, axes: z, max: 1}}]
reset: [{{model: robot, z: 0.1}}]
"""
        played = Played(
            tmp_path, urdf(link("ball", 1, f"<collision>{BALL}</collision>"), sensor), task
        )
        with contextlib.closing(played.backend):
            return played.hold([0], 2)

    return read


def test_an_imu_on_its_side_feels_the_floor(read):
    reading = read("imu", f"<pose>0 0 0 {math.pi / 2} 0 0</pose>")
    assert reading == approx([math.pi / 2, 0, 0, 0, 0, 0, 0, G, 0], abs=1e-3)


def test_a_lidar_scans_from_right_to_left(read):
    assert read("ray", f"<pose>0.05 0 0.3 0 0 0</pose>{SCAN}") == approx([5, 1.95, 1], abs=1e-4)


def test_a_contact_sensor_tells_what_it_touches(read):
    assert [read("contact", "", f", touching: {name}")[0] for name in ("ground", "ahead")] == [1, 0]


@pytest.mark.usefixtures("opengl")
def test_a_camera_looks_along_x_with_z_up(read):
    picture = read("camera", f"<pose>0 0 0.5 0 0 0</pose>{LENS}")["own"].astype(int)
    assert picture.shape == (9, 17, 3)
    assert (picture[4, 8].argmax(), picture[4, 0].argmax()) == (0, 1)
    assert len(set(picture[-1, 8])) == 1  # the grey ground


@pytest.mark.usefixtures("opengl")
def test_a_depth_camera_gives_metres(read):
    assert read("depth", f"<pose>0 0 0.5 0 0 0</pose>{LENS}")["own"][4, 8] == approx([2], abs=0.01)


def test_a_site_of_mjcf_is_an_imu(tmp_path):
    world = mjcf(
        '<body name="ball" pos="0 0 9"><freejoint/><geom size="1" mass="2"/><site name="s"/></body>'
    )
    task = "observe: [{sensor: s, axes: [ax, az]}]\nact: [{force: ball, axes: x, max: 9}]"
    assert Played(tmp_path, world, task).hold([6]) == approx([3, 0], abs=1e-6)
