"""URDF, xacro and MJCF as people write them."""

import pytest
from pytest import approx  # noqa: PT013

from bridge_client.adapters.mujoco.pictures import Display
from bridge_client.errors import TaskError
from tests.client.adapters.mujoco.robots import (
    BALL,
    TETRAHEDRON,
    G,
    Played,
    joint,
    link,
    mjcf,
    slide,
    urdf,
)

SOLID = f"<collision>{BALL}</collision>"
DROP = """
observe: [{position: ball, axes: z}]
act: [{force: ball, axes: x, max: 20}]
reset: [{model: %s, z: 0.5}]
"""
LIFT = "observe: [{joint_position: lift}]\nact: [{joint_force: lift, max: 20}]\n"
FREE_BALL = '<body name="ball"><freejoint/><geom size="0.1" mass="1"/></body>'
# Ticks of 2 ms, each of which moves with the velocity at its end.
FALL_IN_A_SECOND = G / 2 * 1.002


def mesh(kind, name):
    return f'<{kind}><geometry><mesh filename="{name}"/></geometry></{kind}>'


@pytest.mark.parametrize(
    ("world", "model"),
    [
        (urdf(link("ball", 1, SOLID)), "robot"),
        (
            urdf(link("base", 0), link("ball", 1, SOLID), joint("j", "fixed", "base", "ball")),
            "robot",
        ),
        (
            urdf(link("world", 0), link("ball", 1, SOLID), joint("j", "floating", "world", "ball")),
            "robot",
        ),
        (mjcf(FREE_BALL), "ball"),
    ],
    ids=["urdf", "massless root", "floating joint", "mjcf"],
)
def test_a_robot_alone_lands_on_a_floor_unless_the_task_wants_none(tmp_path, world, model):
    assert Played(tmp_path, world, DROP % model).hold([0], 10) == approx([0.1], abs=1e-3)
    falling = Played(tmp_path, world, DROP % model + "mujoco: {floor: false}")
    assert falling.hold([0], 10) == approx([0.5 - FALL_IN_A_SECOND])


def test_a_robot_that_would_start_in_the_floor_is_refused(tmp_path):
    with pytest.raises(TaskError, match=r"0.10 m deep in the floor.*model: robot, z: 0.11"):
        Played(tmp_path, urdf(link("ball", 1, SOLID)), (DROP % "robot").replace("z: 0.5", "x: 1"))


def test_a_world_with_its_own_ground_gets_no_floor(tmp_path):
    world = mjcf(f'<geom type="plane" size="0 0 1" pos="0 0 -1"/>{FREE_BALL}')
    assert Played(tmp_path, world, DROP % "ball").hold([0], 15) == approx([-0.9], abs=1e-3)


def test_the_task_can_fix_a_base_or_free_it(tmp_path):
    task = "observe: [{position: base, axes: z}]\nact: [{joint_force: lift, max: 1}]\n"
    arm = link("base"), link("hand"), slide("lift", "hand", "1 0 0", parent="base")
    fixed = Played(tmp_path, urdf(*arm), task + "mujoco: {base: fixed}")
    assert fixed.hold([0], 10) == approx([0])
    bolted = urdf(link("world", 0), joint("bolt", "fixed", "world", "base"), *arm)
    assert Played(tmp_path, bolted, task).hold([0], 10) == approx([0])
    freed = Played(tmp_path, bolted, task + "mujoco: {base: free}")
    assert freed.hold([0], 10) == approx([-FALL_IN_A_SECOND])


def test_a_urdf_stands_in_a_scene_and_keeps_its_friction(tmp_path):
    (tmp_path / "room.xml").write_text(mjcf('<geom type="plane" size="0 0 1" friction="0.1"/>'))
    box = '<collision><geometry><box size="1 1 0.2"/></geometry></collision>'
    robot = urdf(link("ball", 1, box), '<gazebo reference="ball"><mu1>0.3</mu1></gazebo>')
    task = DROP.replace("position: ball, axes: z", "linear_velocity: ball, axes: x") % "robot"
    played = Played(tmp_path, robot, task + "mujoco: {scene: room.xml}")
    played.hold([0], 10)
    assert played.hold([10], 10) == approx([10 - 0.3 * G], rel=0.02)


def test_links_of_one_robot_pass_through_each_other(tmp_path):
    parts = link("base", 1, SOLID), link("middle"), link("hand", 1, SOLID)
    joints = (
        joint("turn", "continuous", "base", "middle"),
        slide("lift", "hand", "1 0 0", parent="middle"),
    )
    played = Played(tmp_path, urdf(*parts, *joints), LIFT + "mujoco: {floor: false}")
    assert played.hold([0], 3) == approx([0], abs=1e-9)


def test_xacro_takes_arguments_and_finds_packages(tmp_path):
    (tmp_path / "package.xml").write_text("<package><name>own_description</name></package>")
    (tmp_path / "part.obj").write_text(TETRAHEDRON)
    shape = mesh("collision", "package://own_description/part.obj")
    robot = urdf(
        '<xacro:arg name="mass" default="1"/>',
        link("world", 0),
        link("hand", "$(arg mass)", shape),
        slide("lift", "hand", "1 0 0"),
    ).replace("<robot", '<robot xmlns:xacro="http://www.ros.org/wiki/xacro"')
    task = LIFT + "mujoco: {floor: false, args: {mass: 4}}"
    assert Played(tmp_path, robot, task, name="own.xacro").hold([8], 10) == approx([1.002])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("kind", ["urdf", "mjcf"])
def test_a_file_may_be_saved_on_windows(tmp_path, encoding, kind):
    world, model = (
        (urdf(link("ball", 1, SOLID)), "robot") if kind == "urdf" else (mjcf(FREE_BALL), "ball")
    )
    saved = f"<!-- é -->\n{world}".replace("\n", "\r\n").encode(encoding)
    played = Played(tmp_path, saved, DROP % model, name=f"my robot.{kind.upper()}")
    assert played.hold([0], 10) == approx([0.1], abs=1e-3)


def test_a_mimic_joint_starts_and_stays_in_step(tmp_path):
    follows = '<mimic joint="lift" multiplier="-2" offset="0.1"/>'
    slides = (
        slide("lift", "a", "1 0 0", limits=(0.5, 1.5)),
        slide("other", "b", "1 0 0", more=follows),
    )
    task = "observe: [{joint_position: [lift, other]}]\nact: [{joint_position: lift}]"
    played = Played(tmp_path, urdf(link("world", 0), link("a"), link("b"), *slides), task)
    assert played.seen == approx([1, -1.9])
    assert played.hold([0.7], 10) == approx([0.7, -1.3], abs=1e-3)


def test_an_mjcf_files_own_actuators_and_sensors_are_variables(tmp_path):
    cart = '<body><joint name="rail" type="slide" axis="1 0 0"/><geom size="1" mass="2"/></body>'
    own = """
      <default><general gear="7" dyntype="filter"/></default>
      <actuator>
        <general name="thrust" joint="rail" gear="4" dyntype="none" ctrlrange="-1 1"/>
      </actuator>
      <sensor><jointvel name="speed" joint="rail"/></sensor>
      <keyframe><key qpos="1" ctrl="1"/></keyframe>"""
    task = "observe: [speed]\nact: [%s]"
    played = Played(tmp_path, mjcf(cart, own), task % "{variable: thrust}")
    assert played.hold([0.5], 10) == approx([1])
    # The actuator gives up a joint that the task drives, and its range is the joint's limit.
    played = Played(tmp_path, mjcf(cart, own), task % "{pd: rail, kp: 1000, kd: 0, scale: 50}")
    assert played.hold([1], 10) == approx([2])
    with pytest.raises(TaskError, match='"thrust", and drives its joint too'):
        Played(tmp_path, mjcf(cart, own), task % "{variable: thrust}, {joint_force: rail, max: 1}")


def test_a_visual_that_mujoco_cannot_read_does_not_stop_the_robot(tmp_path):
    (tmp_path / "skin.dae").write_text("<COLLADA/>")
    robot = urdf(link("ball", 1, SOLID + mesh("visual", "skin.dae") + mesh("visual", "lost.stl")))
    played = Played(tmp_path, robot, DROP % "robot")
    assert Display(played.backend.simulation).model.ngeom == 2


@pytest.mark.parametrize(
    ("world", "more", "message"),
    [
        ("<sdf/>", "", "`bridge-client gazebo` plays SDF"),
        (
            urdf(link("a"), link("b")),
            "",
            "one link that is no joint's child, and this one has a, b",
        ),
        (urdf(link("ball", 0, SOLID)), "", "ball.*Give each link that moves an <inertial>"),
        (urdf(link("ball", "1,5")), "", 'world.xml:2: <mass>: value: expected finite.*"1,5"'),
        (urdf(link("ball", 1, mesh("collision", "task.yaml"))), "", "cannot read task.yaml"),
        (urdf(link("bowl")), "", 'task.yaml:.*no (body|link) "ball". Did you mean "bowl"'),
        (urdf(link("ball")), "mujoco: {tick: 0.03}", "no whole number of ticks.*Try 0.025"),
        (urdf(link("ball")), "mujoco: {tik: 0.01}", 'Did you mean "tick"'),
        (urdf(link("ball")), "mujoco: {scene: lost.xml}", "there is no file"),
        (urdf(link("ball")), "mujoco: {args: {mass: 2}}", "has no macros"),
        (urdf(link("ball")), "mujoco: {base: fixed}", "fixed to the world"),
        (urdf(link("ball")), "failure: [{contact: ball, above: 0}]", "has no collision shape"),
        (urdf(link("ball")), "randomize: [{mass: ball, add: -2}]", "has 1 kg, and drew -1 kg"),
        (mjcf(FREE_BALL), "mujoco: {base: fixed}", "is MJCF"),
        (mjcf('\n<geom sise="1"/>'), "", "cannot load it.*sise.*line 2"),
    ],
)
def test_a_fault_is_named(tmp_path, world, more, message):
    with pytest.raises(TaskError, match=message):
        Played(tmp_path, world, DROP % "robot" + more)
