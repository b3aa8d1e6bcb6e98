"""What reaches the simulator for an action."""

import numpy as np
from gymnasium import spaces
from pytest import approx  # noqa: PT013


def test_pd_targets_lie_around_the_default_pose_and_their_names_carry_the_gains(one):
    act = "{pd: [FL_thigh, FL_hip], kp: [25, 30], kd: 0.5, effort: [24, 10], scale: 0.25, max: 4}"
    env, puppet = one(act=act, default_pose="{'*thigh': 0.8}")
    env.reset()
    env.step([2, -9])
    assert puppet.written["pd"][0] == approx([1.3, -1])
    (drive,) = puppet.drives
    assert [drive.kp.tolist(), drive.kd.tolist(), drive.effort.tolist()] == [
        [25, 30],
        [0.5, 0.5],
        [20, 10],
    ]
    assert np.isnan(drive.safe).all()
    assert puppet.starts[0].joint_positions["RR_thigh"] == [0.8]
    assert env.action_space == spaces.Box(-4, 4, (2,))
    name = "FL_thigh.pd(default=0.8, scale=0.25, kp=25, kd=0.5, effort=24)"
    assert (env.declared["action_signals"][0].name, env.declared["period_s"]) == (name, 0.1)


def test_choices_and_forces_make_one_action(one):
    wheels = "diff_drive: [FL_hip, FR_hip], radius: 0.5, separation: 2"
    thrust = "{force: trunk, frame: trunk, axes: z, min: 0, max: 9}"
    twist = "{torque: box, axes: y, max: 1}"
    env, puppet = one(
        act=f"[{{{wheels}, choices: [[1, 0], [0, 3]]}}, {thrust}, {twist}]",
        observe="{action: last}",
    )
    assert env.action_space["discrete"] == spaces.Discrete(2)
    env.reset()
    assert env.step({"discrete": 1, "continuous": [5, -1]})[0].tolist() == [0, 3, 5, -1]
    assert {what: rows[0] for what, rows in puppet.written.items()} == {
        "velocity": [-6, 6],
        "wrench trunk True": [0, 0, 5, 0, 0, 0],
        "wrench box False": [0, 0, 0, 0, -1, 0],
    }


def test_a_delay_is_drawn_for_each_episode(one):
    env, puppet = one(act="{joint_force: FL_hip, max: 9, delay: [0, 2]}")
    played = set()
    for seed in range(12):
        env.reset(seed)
        played.add(tuple(env.step([n]) and puppet.written["force"][0][0] for n in (1, 2, 3, 4)))
    assert played == {(1, 2, 3, 4), (1, 1, 2, 3), (1, 1, 1, 2)}


def test_a_gripper_takes_the_nearest_model_in_reach_and_keeps_it(one):
    env, puppet = one(act="{attach: [box, wall], to: trunk, within: 0.5}", horizon="9")

    def held(action, box, wall):
        puppet.set("position", "box", [box, 0, 0])
        puppet.set("position", "wall", [wall, 0, 0])
        env.step(action)
        env.step(action)
        return [puppet.written[f"attach trunk {name}"][0][0] for name in ("box", "wall")]

    puppet.set("position", "box", 9)
    puppet.set("position", "wall", 9)
    env.reset()
    assert held(1, 0.6, 0.7) == [0, 0]
    assert held(1, 0.4, 0.3) == [0, 1]
    assert held(1, 0.1, 0.9) == [0, 1]
    env.reset()
    assert held(1, 0.1, 0.9) == [1, 0]
    assert held(0, 0.1, 0.9) == [0, 0]


def test_the_name_of_a_choice_among_poses_keeps_every_joints_gains(one):
    env, _ = one(act=f"{{pd: '*', kp: 25, kd: 0.5, choices: {[[0] * 12, [-0.5] * 12]}}}")
    ((name, _),) = env.declared["action_signals"]
    assert name.count(".pd(default=0, scale=1, kp=25, kd=0.5)") == 12
    assert name.endswith("0 |" + " -0.5" * 12)
