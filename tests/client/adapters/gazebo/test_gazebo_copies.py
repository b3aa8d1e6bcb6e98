"""Each episode of each copy is what the world as written would do."""

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

from tests.client.adapters.gazebo.support import play_steadily, slider, system, write_world

FORCE_OF_100 = "<limit><effort>100</effort></limit>"
BOX = "<geometry><box><size>{}</size></box></geometry>"


def crate(name, y, mass=1):
    return f"""<model name="{name}"><pose>0 {y} 3 0 0 0</pose><link name="{name}">
      <inertial><mass>{mass}</mass></inertial>
      <collision name="shell">{BOX.format("0.5 0.5 0.5")}</collision></link></model>"""


def pendulum(name, y, joint=""):
    return f"""<model name="{name}"><pose>0 {y} 4 0 0 0</pose>
      <link name="rod"><inertial><pose>1 0 0 0 0 0</pose></inertial></link>{joint}</model>"""


MIMIC = """<link name="twin"/><joint name="echo" type="prismatic">
  <parent>world</parent><child>twin</child><axis><xyz>1 0 0</xyz>
  <mimic joint="rail"><multiplier>-2</multiplier><offset>0.25</offset>
  <reference>0</reference></mimic></axis></joint>"""
GRIP = "<parent_link>cube</parent_link><child_model>load</child_model><child_link>load</child_link>"
LIFT = "<entity_name>kite</entity_name><entity_type>model</entity_type><force>0 0 9.8</force>"
WATER = "<uniform_fluid_density>1000</uniform_fluid_density><enable>buoy</enable>"
SOCKET = '<joint name="socket" type="ball"><parent>world</parent><child>rod</child></joint>'
YARD = f"""
  <model name="hall"><static>true</static><pose>0 0 0.3 0 0 0</pose><link name="shell">
    <collision name="ground"><geometry><plane><size>9 9</size></plane></geometry></collision>
    <collision name="wall"><pose>1.5 0 1 0 0 0</pose>{BOX.format("1 1 1")}</collision>
    <collision name="gate"><pose>-99 2 1 0 0 0</pose>{BOX.format("1 1 1")}</collision>
  </link></model>
  <model name="flag">
    <static>true</static><pose relative_to="hall">2 0 1 0 0 0</pose><link name="pole"/>
  </model>
  {slider("blocked", 0, FORCE_OF_100)} {slider("unblocked", 2, FORCE_OF_100)}
  {slider("weak", 4, "<limit><effort>2</effort></limit>")}
  {slider("faint", 6, "<limit><effort>0.5</effort></limit>")}
  {slider("leader", 8, more=MIMIC)}
  {slider("offset", 10, "<limit><lower>1</lower><upper>2</upper></limit>")}
  {slider("crane", 12, more=system("DetachableJoint", GRIP))} {crate("load", 12)}
  {crate("kite", 14)} {system("ApplyLinkWrench", f"<persistent>{LIFT}</persistent>")}
  {crate("buoy", 16, mass=125)} {system("Buoyancy", WATER)}
  {pendulum("swing", 18)} {pendulum("twirl", 20, SOCKET)}
  <joint name="pivot" type="revolute">
    <parent>world</parent><child>swing</child><axis><xyz>0 1 0</xyz></axis>
  </joint>"""
TASK = """<act joint_velocity="blocked::rail unblocked::rail" max="1"/>
  <act joint_position="weak::rail leader::rail" max="1"/><act joint_force="faint::rail" max="3"/>"""


@pytest.fixture(scope="module", params=[1, 3])
def yard(request, gazebo, tmp_path_factory):
    world = write_world(tmp_path_factory.mktemp("yard"), TASK, YARD, horizon=30)
    readings = {n: f'world.position("{n}")[2]' for n in ("load", "kite", "buoy", "flag")}
    joints = ["pivot", "socket", "echo"]
    joints += [f"{name}::rail" for name in ("blocked", "unblocked", "weak", "offset")]
    readings |= {name.partition(":")[0]: f'world.joint_position("{name}")' for name in joints}
    act = "super().act(world, [1, 1, 1, 0.5, 0])"
    played = play_steadily(world, act, readings, copies=request.param)
    assert len(played.episodes) >= 2 * request.param, played.output
    return played


def test_the_known_kinds_need_no_slower_way(yard):
    assert "process" not in yard.output


@pytest.mark.parametrize(
    ("name", "end"),
    [
        ("buoy", 3),  # floats, after any number of resets
        ("load", 3),  # a model's plugin names it
        ("kite", 3),  # the world's plugin names it
        ("flag", 1.3),  # relative to the floor
        ("blocked", 0.8),  # by a wall that is one model with the floor
        ("unblocked", 3),  # not by a wall that stands 99 m behind its neighbour
        ("echo", -0.75),
        ("offset", 1.5),  # its limits exclude 0
    ],
)
def test_every_episode_of_every_copy_ends_as_the_file_says(yard, name, end):
    for episode in yard.episodes:
        assert episode[name][-1] == approx(end, abs=0.011)


def test_a_weak_servo_settles_and_does_not_overshoot(yard):
    for episode in yard.episodes:
        assert episode["weak"][-5:] == approx(1, abs=1e-3)
        assert episode["weak"].max() < 1.001


def test_a_joint_of_the_world_is_reset_and_a_ball_joint_has_three_axes(yard):
    for episode in yard.episodes:
        # 9.8 N m on 2 kg m^2, for 11 ticks.
        assert episode["pivot"][1] == approx(66 * 4.9e-4, rel=1e-2)
        assert episode["socket"][:8] == approx(np.outer(episode["pivot"][:8], [0, 1, 0]), abs=1e-3)


def test_an_action_beyond_a_joints_effort_is_named(yard):
    assert '"faint::rail" allows an effort from -0.5 to 0.5 N' in yard.output


def test_each_copy_has_its_own_lamp_and_noise_that_follows_the_seed(gazebo, tmp_path):
    white = "<material><diffuse>1 1 1 1</diffuse></material>"
    content = f"""{slider("sled", 5)}
      <scene><ambient>0 0 0 1</ambient></scene>
      <light name="bulb" type="point"><pose>1 0 1 0 0 0</pose><diffuse>1 1 1 1</diffuse></light>
      <model name="booth"><static>true</static><link name="frame">
        <visual name="screen"><pose>2.5 0 0 0 0 0</pose>{BOX.format("1 4 4")}{white}</visual>
        <sensor name="eye" type="camera">
          <camera><image><width>8</width><height>8</height></image></camera>
        </sensor>
        <sensor name="beam" type="gpu_lidar"><lidar>
          <scan><horizontal>
            <samples>200</samples><min_angle>-0.01</min_angle><max_angle>0.01</max_angle>
          </horizontal></scan>
          <range><min>0.1</min><max>9</max></range>
          <noise><type>gaussian</type><mean>0.5</mean><stddev>0.1</stddev></noise>
        </lidar></sensor>
      </link></model>"""
    world = write_world(tmp_path, '<act joint_force="rail" max="1"/>', content, horizon=2)
    readings = {"light": 'world.sensor("eye").mean()', "ranges": 'world.sensor("beam")'}
    readings["seed"] = "str(world.random.bit_generator.state)"
    played = play_steadily(world, "pass", readings, 2, 'sensors = ("eye", "beam")')
    assert "process" not in played.output
    by_seed = {}
    for episode in played.episodes:
        assert episode["light"] == approx(played.episodes[0]["light"], abs=1)
        assert episode["light"].min() > 50
        ranges = episode["ranges"]
        assert (ranges.mean(), ranges.std()) == approx((2.5, 0.1), abs=0.02)
        by_seed.setdefault(episode["seed"][0], []).append(ranges)
    (first, again, *_), (other, *_), *_ = sorted(by_seed.values(), key=len, reverse=True)
    assert again == approx(first, abs=1e-4)
    assert np.abs(other - first).max() > 0.1


def test_a_model_in_pieces_is_not_reset_in_place(gazebo, tmp_path):
    # Nothing moves its second link during the probe, but a policy might.
    content = slider("sled", 0, more='<link name="loose"><gravity>false</gravity></link>')
    world = write_world(tmp_path, '<act joint_force="rail" max="1"/>', content, horizon=2)
    played = play_steadily(world, "pass", {}, copies=2)
    assert 'a process of its own: "sled" has links that no joint connects' in played.output
    assert len(played.episodes) >= 4


def test_a_body_that_strays_into_another_copy_is_refused(gazebo, tmp_path):
    push = LIFT.replace("0 0 9.8", "10 0 9.8")
    content = slider("sled", 2) + crate("kite", 0)
    content += system("ApplyLinkWrench", f"<persistent>{push}</persistent>")
    task = '<act joint_force="rail" max="1"/><copies spacing="12">2</copies>'
    output = play_steadily(write_world(tmp_path, task, content), "pass", {}, copies=2).output
    assert '"kite" has gone so far that it can meet or see another copy, 12 m away' in output


def test_each_copy_has_its_own_gripper_gains_and_contacts(gazebo, tmp_path):
    task = """<default_pose name="rail">0.5</default_pose>
      <act pd="rail" kp="400" kd="60"/><act attach="load" to="cube" within="9"/>
      <observe contact_force="load::load"/><observe joint_effort="rail"/>"""
    floor = """<model name="floor"><static>true</static><pose>0 0 2.75 0 0 0</pose>
      <link name="ground"><collision name="plane"><geometry><plane/></geometry></collision></link>
    </model>"""
    content = floor + slider("sled", 0).replace(" 1 0 0 0<", " 4 0 0 0<") + crate("load", 2)
    # Every other episode takes hold of the load, whatever its neighbour does.
    act = """self.grips = int(world.random.bit_generator.state["state"]["state"] % 2)
        super().act(world, {"continuous": [1], "discrete": self.grips})"""
    readings = {"grips": "self.grips", "load": 'world.position("load")[0]'}
    readings |= {"rail": 'world.joint_position("rail")', "force": "super().observe(world)[:1]"}
    played = play_steadily(write_world(tmp_path, task, content), act, readings, 3, "grips = 0")
    assert "process" not in played.output
    assert {episode["grips"][-1] for episode in played.episodes} == {0, 1}, played.output
    for episode in played.episodes:
        assert episode["rail"][[0, -1]] == approx([0.5, 1.5], abs=0.03)
        assert episode["load"][[0, -1]] == approx([0, episode["grips"][-1]], abs=0.03)
        assert episode["grips"][-1] or episode["force"][-1] == approx(9.8, abs=0.01)
