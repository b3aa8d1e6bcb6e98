"""SDF tasks and the Task class in Gazebo, against values worked out by hand."""

import math

import numpy as np
import pytest
from gymnasium import spaces
from pytest import approx  # noqa: PT013

from bridge_server import BridgeParallelEnv
from tests.client.adapters.gazebo.support import PACE, RAIL, edited, lab, step


def test_poses_and_velocities_in_any_frame(play, tmp_path):
    task = """
      <point name="hand" at="arm" offset="1 0 0"/>
      <point name="short" at="sled" toward="wall" distance="-0.5"/>
      <observe position="hand" axes="x y"/>
      <observe position="sled" frame="arm"/>
      <observe position="wall" from="sled" frame="arm" axes="x y" scale="10"/>
      <observe position="short" axes="x"/>
      <observe orientation="sled" frame="arm::beam" axes="yaw" encode="sin_cos"/>
      <observe linear_velocity="hand" frame="arm" axes="x y"/>
      <observe linear_velocity="wall" from="sled" axes="x"/>
      <observe angular_velocity="beam"/>
      <observe distance="sled arm" axes="x y"/>
      <observe joint_position="rail arm::shoulder"/>
      <observe joint_velocity="rail shoulder"/>
      <act joint_velocity="rail shoulder" max="10 5"/>"""
    env = play(lab(tmp_path, task))
    assert env.action_space == spaces.Box(np.float32([-10, -5]), np.float32([10, 5]))
    env.reset()
    sin, cos = math.sin(0.3), math.cos(0.3)
    expected = [cos, 3 + sin]
    expected += [0.5 * cos - 3 * sin, -0.5 * sin - 3 * cos, 1]
    expected += [20 * cos, -20 * sin, 0, -sin, cos, 0, 3, -5, 0, 0, 3, math.hypot(0.5, 3)]
    assert step(env, 5, 3)[0] == approx([*expected, 0.5, 0.3, 5, 3], abs=1e-5)
    # Gazebo itself goes on reporting the last velocity of a link that has stopped.
    assert step(env, 0, 0)[0][10:16] == approx([0] * 6)


def test_force_and_position_act_for_the_whole_step(play, tmp_path):
    task = """
      <observe joint_velocity="rail"/><observe joint_position="shoulder"/>
      <act joint_force="rail" min="0" max="4"/><act joint_position="shoulder" speed="2"/>"""
    env = play(lab(tmp_path, task))
    assert env.action_space == spaces.Box(np.float32([0, -1]), np.float32([4, 2]))
    env.reset()
    assert step(env, 3, 0.3)[0] == approx([0.3, 0.2])
    assert step(env, 1, 0.3)[0] == approx([0.4, 0.3])
    assert env.reset()[0] == approx([0, 0])
    assert step(env, 0, 0)[0] == approx([0, 0])


def test_differential_drive_moves_at_the_commanded_rates(play, tmp_path):
    env = play(edited(tmp_path, "pusher.sdf"))
    env.reset(seed=0)
    for _ in range(5):
        observation = step(env, -0.3, 1)[0]
    assert observation[-2:] / [2, 0.5] == approx([-0.3, 1], rel=0.01)


def test_rewards_and_endings(play, tmp_path):
    task = """
      <reward progress="sled wall" weight="10"/>
      <reward joint_position="rail" target="1" shape="square" weight="-2"/>
      <reward action="abs" weight="-0.1"/>
      <reward constant="7"/>
      <success joint_position="rail" above="0.9" reward="100"/>
      <success joint_velocity="rail" within="-2 2"/>
      <failure joint_position="shoulder rail" below="-0.4" reward="-50"/>"""
    env = play(lab(tmp_path, RAIL + task, pace=PACE.replace("50", "3")))
    env.reset()
    assert step(env, 5)[1:4] == (approx(5 - 0.5 - 0.5 + 7), False, False)
    assert step(env, 5)[1:4] == (approx(5 - 0 - 0.5 + 7), False, False)  # there, but too fast
    assert step(env, 0)[1:4] == (approx(107), True, False)
    env.reset()
    assert step(env, -5)[1:4] == (approx(-5 - 4.5 - 0.5 + 7 - 50), True, False)
    env.reset()
    assert [step(env, 0)[2:4] for _ in range(3)] == [(False, False)] * 2 + [(False, True)]


def test_a_failure_pays_for_the_steps_that_it_cuts_off(play, tmp_path):
    task = """
      <agent name="costs">
        <act joint_velocity="rail" max="5"/>
        <reward constant="-1"/><reward action="abs" weight="-0.1"/>
        <reward joint_position="shoulder" shape="square" weight="-2"/>
      </agent>
      <agent name="mixed">
        <act joint_velocity="shoulder" max="5"/>
        <reward constant="-1"/><reward progress="sled wall" weight="10"/>
      </agent>
      <observe joint_position="rail"/>
      <failure joint_position="rail" below="-0.4" reward="-3"/>"""
    world = lab(tmp_path, task, pace=PACE.replace("50", "4"))
    env = play(world, BridgeParallelEnv)
    for _ in range(2):
        env.reset()
        env.step({"costs": np.float32([0]), "mixed": np.float32([0])})
        _, rewards, *_ = env.step({"costs": np.float32([-5]), "mixed": np.float32([0])})
        expected = {"costs": -1.5 - 2 * (1 + 0.5 + 2) * 102, "mixed": -6 - 2 * 1 * 102}
        assert rewards == approx(expected, abs=1e-3)


def test_a_task_overrides_everything(play, tmp_path):
    python = """
class Custom(Task):
    action_space = spaces.Discrete(3)
    sensors = ("bumper",)

    def reset(self, world):
        world.place_joint("rail", world.options["start"] if world.options else 0)

    def observe(self, world):
        return {"gap": world.distance("sled", "wall"), "bump": world.sensor("bumper")}

    def act(self, world, action):
        world.set_joint_velocity("rail", 4 * (action - 1))

    def reward(self, world):
        return -world.distance("sled", "wall")

    def failure(self, world):
        return world.sensor("bumper", touching="wall")[0]
"""
    env = play(lab(tmp_path, "", python=python))
    assert env.action_space == spaces.Discrete(3)
    assert {key: box.shape for key, box in env.observation_space.items()} == {
        "gap": (),
        "bump": (1,),
    }
    assert env.reset(options={"start": 1.5})[0]["gap"] == approx(1)
    assert env.step(2)[1:3] == (approx(-0.6), False)
    assert env.step(2)[2]


def test_several_robots_are_agents(play, tmp_path):
    pytest.importorskip("pettingzoo")
    task = f"""
      <agent name="sled">{RAIL}<reward joint_position="rail"/></agent>
      <agent name="arm"><observe joint_position="shoulder"/>
        <observe position="sled" frame="arm" axes="z"/><act joint_velocity="shoulder" max="1"/>
      </agent>
      <reward constant="10"/>
      <success joint_position="rail" above="0.3" reward="100"/>"""
    env = play(lab(tmp_path, task), BridgeParallelEnv)
    env.reset()
    actions = {"sled": np.float32([2]), "arm": np.float32([1])}
    observations, rewards, *_ = env.step(actions)
    assert observations == {"sled": approx([0.2]), "arm": approx([0.1, 1])}
    assert rewards == approx({"sled": 10.2, "arm": 10})
    _, rewards, terminated, *_ = env.step(actions)
    assert rewards == approx({"sled": 110.4, "arm": 110})
    assert terminated == {"sled": True, "arm": True}


def test_a_task_overrides_some_parts_and_the_sdf_gives_the_rest(play, tmp_path):
    task = """
      <observe joint_position="rail"/><act joint_velocity="rail" max="10"/>
      <reset joint="rail" position="0.5"/><reset joint="rail" velocity="0"/>
      <reward action="square" weight="-1"/><success joint_position="rail" above="9" reward="5"/>"""
    python = """
class Custom(Task):
    def act(self, world, action):
        world.set_joint_velocity("rail", action[0])

    def success(self, world):
        return world.steps == 2
"""
    env = play(lab(tmp_path, task, python=python))
    assert env.reset()[0] == approx([0.5])
    assert [step(env, 3)[1:3] for _ in range(2)] == [(-9, False), (-4, True)]


def test_nested_links_have_velocities_and_odd_ticks_keep_sensors_in_step(play, tmp_path):
    world = lab(
        tmp_path, RAIL + '<observe linear_velocity="ball" axes="z"/><observe sensor="imu"/>'
    )
    text = world.read_text().replace(">0.01<", f">{1 / 240}<")
    world.write_text(
        text.replace('<link name="body"/>', '<model name="core"><link name="body"/></model>')
    )
    env = play(world)
    falling = env.reset()[0][1]
    assert step(env, 0)[0][1] - falling == approx(-0.98, abs=0.01)
