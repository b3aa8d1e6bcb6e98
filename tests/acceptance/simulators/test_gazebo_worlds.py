"""Gazebo's own example worlds, under the bridge and in plain Gazebo."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from bridge_client.adapters.gazebo import installation
from tests.client.adapters.gazebo.support import play_steadily, require_gazebo

STEPS, STEP_S, COPIES = 20, 0.1, 3
TOLERANCE_M = 1e-3
# For each world, a model, a joint of its and a force to hold on that, if it needs one to move.
WORLDS = {
    "ackermann_steering": ("vehicle_blue", "rear_left_wheel_joint", 50),
    "apply_link_wrench": (),
    "buoyancy": ("submarine", "propeller_joint", 5),
    "detachable_joint": ("vehicle_blue", "rear_left_wheel_joint", 50),
    "diff_drive": ("vehicle_blue", "left_wheel_joint", 2),
    "fluid_added_mass": (),
    "graded_buoyancy": (),
    "joint_controller": (),
    "joint_trajectory_controller": (),
    "lift_drag": ("lift_drag_demo_model", "rod_1_joint", 1),
    "linear_battery_demo": ("vehicle_blue", "left_wheel_joint_blue", 2),
    "trajectory_follower": (),
    "trisphere_cycle_wheel_slip": (),
    "velocity_control": (),
    "world_joint": (),
}
# A link's origin and a point off its axes, so that a turn counts as a distance.
WHERE = """def where(self, world, name):
        from gz.math import Quaterniond, Vector3d
        tip = Quaterniond(*world.orientation(name)).rotate_vector(Vector3d(1, 1, 1))
        origin = world.position(name)
        return [*origin, *(origin + [tip.x(), tip.y(), tip.z()])]
    action_space = __import__("gymnasium").spaces.Discrete(2)"""


def plain_trajectory(world, ticks, push):
    python = installation.find_python()
    script = Path(__file__).with_name("plain_gazebo.py")
    command = [python, script, world, STEPS, ticks, *push]
    variables = installation.environment(python, world, world.parent)
    done = subprocess.run(list(map(str, command)), env=variables, check=True, capture_output=True)
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("name", WORLDS)
def test_the_second_episode_of_each_copy_matches_plain_gazebo(name, tmp_path, report):
    require_gazebo()
    shipped = installation.find_python().parents[1] / "share" / "gz" / "gz-sim" / "worlds"
    text, push = (shipped / f"{name}.sdf").read_text(), WORLDS[name]
    world = tmp_path / f"{name}.sdf"
    world.write_text(text)
    tick = re.search(r"<max_step_size>(.*?)<", text)
    plain = plain_trajectory(world, round(STEP_S / float(tick[1] if tick else 0.001)), push)
    expected = {link: np.array([step[link] for step in plain]) for link in plain[0]}
    moved = max(np.abs(path - path[0]).max() for path in expected.values())

    pace = f"<control_rate>{1 / STEP_S}</control_rate><horizon>{STEPS}</horizon>"
    world.write_text(text.replace("</world>", f"<bridge:task>{pace}</bridge:task></world>"))
    act = "world.set_joint_force('{}::{}', {})".format(*push) if push else "pass"
    readings = {link: f"self.where(world, {link!r})" for link in expected}
    played = play_steadily(world, act, readings, COPIES, WHERE)
    assert len(played.episodes) >= 2 * COPIES, played.output
    gap = max(np.abs(seen[n] - expected[n]).max() for seen in played.episodes for n in expected)

    way = "a process each" if "each copy gets" in played.output else "one Gazebo"
    way = "a process each episode" if "each episode gets" in played.output else way
    measured = f"off by {gap:.0e} m where links move {moved:.2g} m; {way}"
    report(f"Gazebo's {name}.sdf", measured, f"{TOLERANCE_M:g} m")
    print(played.output)
    assert gap < TOLERANCE_M
    assert moved > 10 * TOLERANCE_M
