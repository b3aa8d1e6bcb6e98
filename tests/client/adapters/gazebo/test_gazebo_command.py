"""`bridge-client gazebo` as a user runs it: faults, signals, video, copies and training."""

import contextlib
import json
import os
import signal
import subprocess

import numpy as np
import psutil
import pytest

from bridge_client.adapters.gazebo import installation
from bridge_server import BridgeEnv
from tests.client.adapters.gazebo.support import (
    PACE,
    RAIL,
    SIMS,
    edited,
    gazebo_process,
    lab,
    step,
    train,
)
from tests.support.processes import Process, alive, free_address, read_metrics, run, wait_until


def fails(world, *flags, env=None):
    command = ["bridge-client", "gazebo", world, "--address", free_address(), "--timeout", 1]
    return run(*command, *flags, env=env, status=1)


@pytest.fixture
def server():
    """A server that launches no simulator."""
    with contextlib.closing(BridgeEnv({"listen": "127.0.0.1:0"})) as env:
        yield env


def client(server, world, *flags):
    return Process("bridge-client", "gazebo", world, "--address", server.address, *flags)


@pytest.mark.parametrize(
    ("flags", "env", "message"),
    [
        ([], {installation.SETTING: "no-python"}, '"no-python" is not a program'),
        (["--camera", "eye"], {}, "Add --video FILE"),
        (["--gui"], {"DISPLAY": "", "WAYLAND_DISPLAY": ""}, "--gui needs a screen"),
    ],
)
def test_a_wrong_call_is_explained(flags, env, message):
    assert message in fails(SIMS / "cartpole.sdf", *flags, env=env)


@pytest.mark.parametrize(
    ("element", "message"),
    [
        (
            '<failure position="bal" below="0"/>',
            '<failure>: no model, link or point "bal". Did you mean "ball"? The world has: sled,',
        ),
        ('<act joint_force="elbow" max="1"/>', "The world has: sled::rail, arm::shoulder."),
        (
            '<copies shared="ball">2</copies>',
            '"ball" is shared by the copies, so it must be static',
        ),
        ('<copies shared="wall">2</copies><reset model="wall" x="3"/>', "cannot move it"),
        (
            '<point name="p" at="sled" toward="wall" distance="1"/><observe linear_velocity="p"/>',
            "has no velocity",
        ),
        ('<observe sensor="bumper" touching="ball"/>', '"ball" has no <collision>'),
        ('<reward position="body"/>', '"body" could be sled::body or ball::body'),
        ('<reset model="arm" x="1"/>', 'a joint holds "arm" to the world'),
        ('<act joint_force="rail" max="1"/>', "by force or by motion, not by both"),
    ],
)
def test_a_wrong_name_is_refused_before_the_server_is_dialled(gazebo, tmp_path, element, message):
    output = fails(lab(tmp_path, RAIL + element))
    assert "lab.sdf:5: " in output
    assert message in output
    assert "Traceback" not in output


def test_a_world_that_gazebo_refuses_ends_with_gazebos_reason(gazebo, tmp_path):
    (tmp_path / "ball.urdf").write_text(
        """<robot name="ball"><link name="body">
          <inertial><mass value="1"/><inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/>
          </inertial><collision><geometry><sphere radius="1"/></geometry></collision>
        </link></robot>"""
    )
    robot = "</world>", "<include><uri>ball.urdf</uri></include></world>"
    output = fails(edited(tmp_path, "cartpole.sdf", ("<child>pole<", "<child>mast<"), robot))
    assert "mast" in output
    assert "Gazebo could not load the world" in output


def test_a_late_fault_in_python_ends_the_command_with_its_line(gazebo, server, tmp_path):
    python = """
class Custom(Task):
    def reward(self, world):
        return 1 / (3 - world.steps)
"""
    with client(server, lab(tmp_path, RAIL, python=python)) as process:
        server.reset()
        assert [step(server, 0)[1] for _ in range(2)] == [0.5, 1]
        step(server, 0)
        assert process.wait() == 1
    assert "custom.py:7: ZeroDivisionError" in process.output


def test_a_crash_of_gazebo_is_reported(gazebo, server):
    with client(server, SIMS / "cartpole.sdf") as process:
        server.reset()
        gazebo_process(psutil.Process(), SIMS / "cartpole.sdf").kill()
        assert process.wait() == 1
    assert "Gazebo was ended by SIGKILL" in process.output


@pytest.mark.parametrize("moment", ["no server", "waiting for an action", "deaf task"])
def test_ctrl_c_ends_everything(gazebo, server, tmp_path, moment):
    python = """
import signal, time
class Custom(Task):
    def __init__(self):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
        print("deaf", flush=True)
        time.sleep(1000)
"""
    world = lab(tmp_path, RAIL, python=python if moment == "deaf task" else None)
    address = free_address() if moment == "no server" else server.address
    with Process("bridge-client", "gazebo", world, "--address", address) as process:
        if moment == "waiting for an action":
            server.reset()
        else:
            process.wait_for_output("deaf" if moment == "deaf task" else address)
        tree = process.tree()
        os.killpg(process.popen.pid, signal.SIGINT)
        assert process.wait() == 130
        assert not alive(tree)
    assert "Traceback" not in process.output


def test_gazebo_does_not_outlive_a_killed_command(gazebo, server):
    with client(server, SIMS / "cartpole.sdf") as process:
        server.reset()
        tree = process.tree()
        assert len(tree) == 2
        process.popen.kill()
        wait_until(lambda: not alive(tree), "Gazebo to end")


def test_the_copies_processes_do_not_outlive_a_killed_command(gazebo, tmp_path):
    world = lab(tmp_path, RAIL + "<reset_world>true</reset_world><copies>2</copies>")
    address = free_address()
    with Process("bridge-client", "gazebo", world, "--address", address) as process:
        process.wait_for_output(address)
        assert "each copy gets a process of its own" in process.output
        tree = process.tree()
        process.popen.kill()
        wait_until(lambda: not alive(tree), "every Gazebo to end")


def test_video_holds_one_frame_for_each_observation(gazebo, server, tmp_path):
    world = edited(tmp_path, "pusher.sdf", ("<horizon>60", "<horizon>4"))
    film = tmp_path / "film.mp4"
    with client(server, world, "--video", film, "--episodes", 1, "--json") as process:
        server.reset(seed=0)
        for _ in range(4):
            step(server, -0.5, 0)
        assert process.wait() == 0
    summary = json.loads(process.output.splitlines()[-1])
    assert (summary["steps"], summary["stats"]) == (4, {"success": 0})
    ffmpeg = installation.find_python().with_name("ffmpeg")
    decode = [ffmpeg if ffmpeg.exists() else "ffmpeg", "-i", film, "-f", "rawvideo"]
    raw = subprocess.run([*decode, "-pix_fmt", "rgb24", "-"], capture_output=True, check=True)
    frames = np.frombuffer(raw.stdout, np.uint8).reshape(5, 400, 640, 3).astype(int)
    robot = [np.nonzero(frame[..., 2] > frame[..., 0] + 60)[1].mean() for frame in frames]
    assert all(np.diff(robot) < -2)


def test_copies_are_refused_under_an_env_adapter(gazebo, server):
    with client(server, SIMS / "cartpole.sdf", "--copies", 2) as process:
        assert process.wait() == 1
    assert "Use --copies 1 with several simulators" in process.output


def test_copies_in_several_simulators_keep_to_themselves(gazebo, tmp_path):
    python = """
class Custom(Task):
    def reset(self, world):
        self.rail = world.random.uniform(0, 0.5)
        self.length = world.random.integers(1, 9)
        world.place_joint("rail", self.rail)
        world.place("ball", x=world.options["ball"])

    def act(self, world, action):
        super().act(world, action)
        self.rail += action[0] / 10

    def observe(self, world):
        assert abs(world.position("sled")[0] - self.rail) < 1e-5
        assert abs(world.position("ball")[0] - world.options["ball"]) < 1e-9
        assert abs(world.linear_velocity("ball")[2] + 0.098 + 0.98 * world.steps) < 1e-6
        assert abs(world.sensor("lidar")[1] - (2 - self.rail)) < 2e-3
        return super().observe(world)

    def success(self, world):
        return world.steps == self.length

    def stats(self, world):
        return {"ball": world.position("ball")[0]}
"""
    task = '<observe sensor="lidar"/><act joint_velocity="rail" max="1"/>'
    task += '<copies spacing="20">3</copies><option name="ball">1</option>'
    world = lab(tmp_path, task, pace=PACE, python=python)
    flags = ["--algo", "PPO", "--sim", f"bridge-client gazebo {world}", "--num-sims", 2]
    flags += ["--set", "options.ball=3", "--set", "train_batch_size=256", "--set", "num_epochs=1"]
    run_dir = tmp_path / "run"
    with Process(
        "bridge-server", "--listen", "127.0.0.1:0", "--run-dir", run_dir, *flags
    ) as server:
        server.wait_until(
            lambda: sum(line["clients"] == 2 for line in read_metrics(run_dir)) >= 2,
            "two iterations with both simulators",
        )
        assert "Error" not in server.output
    assert read_metrics(run_dir)[-1]["stats"] == pytest.approx({"success": 1, "ball": 3})


def test_the_cartpole_learns(gazebo, tmp_path):
    flags = ["--stop-return", 60, "--return-window", 20, "--stop-steps", 30_000]
    flags += ["--set", "train_batch_size=1000"]
    metrics = train(tmp_path, "cartpole.yaml", *flags)
    assert metrics[0]["episode_return_mean"] < 40
    assert metrics[-1]["episode_return_mean"] >= 60
