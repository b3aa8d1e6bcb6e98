"""Each reading belongs to exactly its step, from the first observation of an episode on."""

import numpy as np
import pytest
from gymnasium import spaces
from pytest import approx  # noqa: PT013

from tests.client.adapters.gazebo.support import PACE, RAIL, edited, lab, record, step


@pytest.mark.parametrize("rate", [10, 100])
def test_lidar_and_depth_agree_with_the_joint_at_every_step(play, tmp_path, rate):
    task = RAIL + '<observe sensor="lidar"/><observe sensor="depth"/>'
    task += '<reset joint="rail" position="0.2 0.8"/>'
    env = play(lab(tmp_path, task, pace=PACE.replace("10", str(rate))))
    assert env.observation_space["depth"] == spaces.Box(0, 6, (16, 32, 1), np.float32)
    for seed in range(4):
        seen = [env.reset(seed=seed)[0]]
        seen += [step(env, speed)[0] for speed in (4, -3, 3, -4, 5)[:seed]]
        for observation in seen:
            rail, *ranges = observation["vector"]
            assert ranges == approx([8, 2 - rail, 8], abs=2e-3)
            assert observation["depth"][8, [0, 16], 0] == approx([6, 2 - rail], abs=2e-3)


def test_imu_reads_this_steps_motion_and_its_noise_follows_the_seed(play, tmp_path):
    task = """
      <observe sensor="tip" axes="yaw wz ax az"/><observe sensor="noisy_imu" axes="wx"/>
      <act joint_velocity="shoulder" max="3"/><reset joint="shoulder" position="0.5"/>"""
    env = play(lab(tmp_path, task))
    for _ in range(2):
        assert env.reset()[0][:4] == approx([0.5, 0, 0, 9.8], abs=1e-4)
        assert step(env, 2)[0][:4] == approx([0.7, 2, -4, 9.8], abs=1e-4)
        assert step(env, -3)[0][:4] == approx([0.4, -3, -9, 9.8], abs=1e-4)
    assert record(env, 1, 5) == record(env, 1, 5)
    assert env.reset(seed=1)[0][4] != env.reset(seed=2)[0][4]


def test_contact_is_felt_in_its_own_step_and_not_after_a_reset(play, tmp_path):
    task = '<observe sensor="bumper"/><observe sensor="bumper" touching="wall"/>'
    task += '<observe sensor="bumper" touching="sled"/><reset joint="rail" position="1.715"/>'
    env = play(lab(tmp_path, RAIL + task))
    for _ in range(50):
        assert list(env.reset()[0][1:]) == [0, 0, 0]
        assert list(step(env, 1)[0][1:]) == [0, 0, 0]
        # The sled enters the wall in the last tick but one, so the last tick finds the contact.
        assert list(step(env, 2.2)[0][1:]) == [1, 1, 0]


def test_the_camera_pushers_frames_are_in_lockstep(play, tmp_path):
    sensor = '<observe sensor="robot::base::camera"/>'
    truth = '<observe position="box" frame="robot::base::camera"/>'
    env = play(edited(tmp_path, "pusher_camera.sdf", (sensor, sensor + truth)))
    assert env.observation_space["camera"] == spaces.Box(0, 255, (64, 64, 3), np.uint8)
    focal_length = 32 / np.tan(1.5 / 2)
    seen, expected = [], []
    for seed in range(5):
        observations = [env.reset(seed=seed)[0]]
        observations += [step(env, 0, turn)[0] for turn in (2, -2, -2, 2) * 3]
        for observation in observations:
            red, green, _ = np.moveaxis(observation["camera"].astype(int), -1, 0)
            seen.append(np.nonzero(red > green + 40)[1].mean() + 0.5)
            ahead, left, _ = observation["vector"][:3]
            expected.append(32 - focal_length * left / ahead)
    assert seen == approx(expected, abs=1.5)
    # The box moves so far in a step that a frame one step late would have failed.
    assert np.median(np.abs(np.diff(expected))) > 3
    assert record(env, 3, 10) == record(env, 3, 10)
