"""Live training, and the ways to reset."""

import os
import pty
import select
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.client.adapters.ros.support import EFFORTS, POSITIONS, STEP_S, TRIGGER
from tests.support.harness import bench

MOTOR = """
horizon: 3
act: [{joint_force: knee, max: 2, safe: -0.25}]
observe: [{joint_position: knee}]
"""
PUSH, SAFE = [1.5], [-0.25]


def test_it_trains_live_with_local_inference_and_rests_when_the_server_ends(rig):
    rig.joints(knee=0.5)
    rig.watch(EFFORTS)
    rig.plant.serve("again", TRIGGER, {"success": True})
    task = MOTOR + "reward: [{joint_position: knee}]\nros: {timeout: 1000, reset: {service: again}}"

    def tick_until(condition):
        rig.node.wait_until(lambda: condition() or rig.plant.advance(STEP_S), "the trainer")

    soon = ("learning_starts", "rollout_fragment_length", "min_sample_timesteps_per_iteration")
    with ThreadPoolExecutor() as pool, bench("CrossQ", dict.fromkeys(soon, 4)) as made:
        rig.start(task, "--address", made.trainer.address, "--action-deadline", 100)
        training = pool.submit(made.train_until, lambda line: line["episodes"] >= 2)
        tick_until(training.done)
        assert training.result()["episode_return_mean"] == 1.5
        assert made.trainer.status()["simulators"][0]["inference_mode"] == "local"
    tick_until(lambda: rig.node.popen.poll() is not None)
    commands = rig.ends(0)
    assert rig.plant.served() >= 2
    assert len({torque for (torque,) in commands}) > 3
    assert commands[-1] == SAFE


def test_a_reset_that_fails_stops_it(rig):
    rig.joints(knee=0)
    rig.watch(EFFORTS)
    rig.plant.serve("again", TRIGGER, {"success": False, "message": "The door is open."})
    task = MOTOR + "ros: {timeout: 1, reset: {service: again}}"
    rig.start(task, "--episodes", 2, *rig.policy(PUSH, [2]))
    rig.step(3)
    assert rig.ends(1, "again has failed: The door is open.")[:4] == [PUSH, PUSH, PUSH, SAFE]


def test_the_robot_rests_until_the_operator_answers_the_prompt(rig):
    rig.joints(knee=0)
    rig.watch(EFFORTS)
    task, flags = MOTOR + "ros: {timeout: 1}", ["--episodes", 2, *rig.policy(PUSH, [2])]
    assert rig.start(task, *flags).wait() == 1
    assert "this is not a terminal" in rig.node.output

    keys, terminal = pty.openpty()
    with open(keys, "wb", 0) as keyboard, open(terminal, "rb", 0):
        rig.start(task, *flags, keyboard=os.ttyname(terminal))
        keyboard.write(b"\n")  # too early
        rig.step(3)
        rig.node.wait_for_output("press Enter")
        assert not select.select([terminal], [], [], 0)[0]
        rig.plant.advance(50)
        rested = rig.commands(6)
        assert rested == [PUSH] * 3 + [SAFE] * 3
        keyboard.write(b"\n")
        rig.commands(7)
        rig.step(3)
        assert rig.ends(0, "2 episodes, 6 steps") == rested * 2


def test_a_reset_to_the_pose_eases_there_again(rig):
    task = """
horizon: 1
default_pose: {knee: 0.5}
act: [{pd: knee, kp: 1, kd: 0}]
observe: [{joint_position: knee}]
ros: {timeout: 1, ease: 0.2, reset: pose}
"""
    rig.joints(knee=0)
    rig.watch(POSITIONS)
    rig.start(task, "--episodes", 2, *rig.policy([1], [1]))
    for before in (0, 7):
        rig.commands(before + 1)
        rig.step(4)
    assert [target for (target,) in rig.ends(0)] == pytest.approx([0, 0.25, 0.5, 1, 0, 0, 0] * 2)
