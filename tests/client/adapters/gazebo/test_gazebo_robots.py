"""URDF and xacro, as a ROS package ships them."""

import pytest
from pytest import approx  # noqa: PT013

from bridge_client.adapters.gazebo import installation
from bridge_client.adapters.gazebo.world_file.scene import Scene
from bridge_client.adapters.robot_files import packages
from bridge_client.errors import TaskError
from tests.client.adapters.gazebo.support import play_steadily, write_world

MACROS = """<robot xmlns:xacro="http://www.ros.org/wiki/xacro">
  <xacro:macro name="mass"><inertial>
    <mass value="1"/><inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/>
  </inertial></xacro:macro>
</robot>"""
# A ram on a post. Its pad is a mesh, on a fixed joint, `reach` ahead and a quarter turn round.
RAM = """<robot name="ram" xmlns:xacro="http://www.ros.org/wiki/xacro">
  <xacro:include filename="$(find parts)/mass.xacro"/>
  <xacro:arg name="reach" default="0.5"/>
  <link name="post"><xacro:mass/></link>
  <link name="piston"><xacro:mass/></link>
  <link name="pad">
    <collision name="rubber">
      <geometry><mesh filename="package://ram_description/meshes/pad.obj"/></geometry>
    </collision>
    <visual><geometry><mesh filename="package://paints/pad.dae"/></geometry></visual>
  </link>
  <link name="tip"/>
  <joint name="stroke" type="prismatic"><parent link="post"/><child link="piston"/>
    <axis xyz="1 0 0"/><limit lower="0" upper="2" effort="50" velocity="1"/></joint>
  <joint name="glue" type="fixed"><parent link="piston"/><child link="pad"/>
    <origin xyz="$(arg reach) 0 0" rpy="0 0 ${pi/2}"/></joint>
  <joint name="mark" type="fixed"><parent link="pad"/><child link="tip"/>
    <origin xyz="0.25 0 0"/></joint>
  <gazebo reference="pad">
    <sensor name="skin" type="contact"><contact><collision>rubber</collision></contact></sensor>
  </gazebo>
  <gazebo reference="tip"><sensor name="imu" type="imu"/></gazebo>
  <gazebo><plugin name="old" filename="libgazebo_ros_control.so"/></gazebo>
</robot>"""
CORNERS = ("0.1 0.1 0.1", "-0.1 -0.1 0.1", "-0.1 0.1 -0.1", "0.1 -0.1 -0.1")
TETRAHEDRON = "".join(f"v {corner}\nvn {corner}\n" for corner in CORNERS) + "".join(
    f"f {a}//{a} {b}//{b} {c}//{c}\n" for a, b, c in ("132", "124", "143", "234")
)
URI = "<uri>src/ram-main/urdf/ram.urdf.xacro</uri>"


@pytest.fixture
def ram(tmp_path):
    """A workspace with two packages, of which one is in a folder of another name."""
    files = {
        "ram-main/package.xml": "<package><name>ram_description</name></package>",
        "ram-main/urdf/ram.urdf.xacro": RAM,
        "ram-main/meshes/pad.obj": TETRAHEDRON,
        "common/parts/package.xml": "<package><name>parts</name></package>",
        "common/parts/mass.xacro": MACROS,
    }
    for name, text in files.items():
        (tmp_path / "src" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "src" / name).write_text(text)
    return tmp_path / "src" / "ram-main" / "urdf" / "ram.urdf.xacro"


def test_a_xacro_plays_by_its_own_names_on_a_fixed_and_on_a_free_base(gazebo, ram, tmp_path):
    content = f"""
      <include>{URI}
        <bridge:base>fixed</bridge:base><bridge:arg name="reach">1</bridge:arg>
      </include>
      <include>{URI}<name>loose</name><pose>0 5 0 0 0 0</pose></include>
      <model name="anvil"><static>true</static><pose>2 0 0 0 0 0</pose><link name="block">
        <collision name="face"><geometry><box><size>1 1 1</size></box></geometry></collision>
      </link></model>"""
    world = write_world(tmp_path, '<act joint_velocity="ram::stroke" max="1"/>', content)
    readings = {
        "tip": 'world.position("ram::tip")',
        "pace": 'world.linear_velocity("ram::tip", "ram::pad")',
        "yaw": 'world.sensor("ram::tip::imu")[2]',
        "touch": 'world.sensor("ram::pad::skin", touching="anvil")[0]',
        "loose": 'world.position("loose::pad")',
    }
    members = 'sensors = ("ram::tip::imu", "ram::pad::skin")'
    played = play_steadily(world, "super().act(world, [0.5])", readings, 2, members)
    assert len(played.episodes) >= 4, played.output
    assert "left out libgazebo_ros_control.so" in played.output
    assert 'cannot find the package "paints"' in played.output
    assert "process" not in played.output
    for episode in played.episodes:
        assert episode["tip"][[0, -1]].ravel() == approx([1, 0.25, 0, 1.4, 0.25, 0], abs=0.01)
        assert episode["pace"][2] == approx([0, -0.5, 0], abs=1e-6)
        assert episode["yaw"] == approx(1.5708, abs=1e-3)
        assert list(episode["touch"][[0, 5, -1]]) == [0, 0, 1]
        assert episode["loose"][10] == approx([0.5, 5, -5], abs=0.1)


@pytest.mark.parametrize(
    ("change", "choice", "message"),
    [
        (("pad.obj", "pat.obj"), "", 'cannot find "package://ram_description/meshes/pat.obj"'),
        (("find parts", "find spares"), "", 'cannot find the package "spares"'),
        (("pi/2", "pie/2"), "", "name 'pie' is not defined"),
        (('"piston"><xacro:mass/>', '"piston">'), "", "conversion leaves out stroke"),
        (('<child link="tip"/>', '<child link="top"/>'), "", "Gazebo cannot convert this URDF"),
        (("", ""), "<bridge:base>bolted</bridge:base>", 'expected fixed or free, got "bolted"'),
    ],
)
def test_a_broken_robot_is_refused_with_its_cause(gazebo, ram, tmp_path, change, choice, message):
    ram.write_text(RAM.replace(*change))
    world = write_world(tmp_path, "", f"<include>{URI}{choice}</include>")
    variables = installation.environment(installation.find_python(), world, tmp_path)
    with pytest.raises(TaskError) as refusal:
        Scene(world, tmp_path / "staged", variables)
    assert message in str(refusal.value)


def test_a_package_with_no_manifest_is_the_folder_of_its_name(tmp_path):
    (tmp_path / "arm" / "meshes").mkdir(parents=True)
    robot = tmp_path / "arm" / "arm.urdf"
    for start in ("package://", "package://arm/", "", "file://$(find arm)/"):
        assert (
            packages.locate(f"{start}meshes/a.obj", robot) == tmp_path / "arm" / "meshes" / "a.obj"
        )
