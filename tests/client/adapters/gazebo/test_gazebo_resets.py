"""An episode depends on its seed and actions alone."""

import pytest
from pytest import approx  # noqa: PT013

from tests.client.adapters.gazebo.support import RAIL, edited, lab, record, step

BOTH_WAYS = pytest.mark.parametrize(
    "way", ["<reset_world>true</reset_world>", "<reset_world>false</reset_world>"]
)


@BOTH_WAYS
def test_equal_seeds_and_actions_give_equal_bits_in_any_order_and_process(play, tmp_path, way):
    world = edited(tmp_path, "pusher.sdf", ("<horizon>", way + "<horizon>"))
    first = play(world)
    episodes = {seed: record(first, seed, 30) for seed in range(5)}
    assert len(set(episodes.values())) == 5
    first.close()
    second = play(world)
    for seed in (4, 2, 2, 0, 3, 1):
        assert record(second, seed, 30) == episodes[seed]


@BOTH_WAYS
def test_nothing_is_left_of_the_last_episode_even_in_a_nested_model(play, tmp_path, way):
    # Its frame is not that of its root link.
    odd = """
      <model name="odd">
        <link name="hand"><pose>1 0 0 0 0 0</pose></link>
        <model name="inner"><link name="trunk"/></model>
        <joint name="wrist" type="revolute">
          <parent>inner::trunk</parent><child>hand</child><axis><xyz>0 0 1</xyz></axis>
        </joint>
      </model>"""
    task = """
      <observe joint_velocity="rail shoulder"/><observe linear_velocity="sled" axes="x"/>
      <observe position="ball" axes="z"/><observe linear_velocity="ball" axes="z"/>
      <act joint_force="shoulder" max="9"/>
      <observe position="trunk" axes="x y"/><observe position="hand" axes="x y"/>
      <act joint_force="wrist" max="50"/><reset model="odd" x="7" yaw="1.5707963"/>"""
    world = lab(tmp_path, RAIL + way + task)
    world.write_text(world.read_text().replace("</world>", odd + "</world>"))
    env = play(world)
    for _ in range(2):
        start, after = env.reset()[0], step(env, -5, 9, 50)[0]
        # The ball has fallen for the one tick in which it was placed.
        assert start[:6] == approx([0, 0, 0, 0, 5 - 0.00098, -0.098])
        assert after[:6] == approx([-0.5, -5, 0.9, -5, 5 - 66 * 0.00098, -1.078])
        assert start[6:] == approx([7, 0, 7, 1], abs=1e-5)
        assert abs(after[6] - 7) > 0.01
