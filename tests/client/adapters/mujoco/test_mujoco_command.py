"""`bridge-client mujoco`, on the quadruped and its trained policy."""

import json
import subprocess

import numpy as np
import pytest

from bridge_client.cli import main
from sims.robots.demo import FOLDER, QUADRUPED

WALK = ["mujoco", str(QUADRUPED.robot), "--policy", str(FOLDER / "policy.onnx"), "--seed", "7"]


def test_the_quadrupeds_policy_follows_commands_with_an_imu_and_encoders_alone(capsys):
    flags = ["--task", str(QUADRUPED.task), "--copies", "8", "--episodes", "8", "--json"]
    assert main([*WALK, *flags]) == 0
    out, err = capsys.readouterr()
    assert (json.loads(out)["stats"]["success"], err) == (1, "")


@pytest.mark.usefixtures("ffmpeg", "opengl")
def test_a_film_follows_the_robot(tmp_path):
    text = (
        QUADRUPED.task.read_text().partition("\nsuccess:")[0].replace("horizon: 400", "horizon: 2")
    )
    (task := tmp_path / "task.yaml").write_text(
        text.replace("{model: robot,", "{model: robot, x: 30,")
    )
    film = tmp_path / "walk.mp4"
    assert main([*WALK, "--task", str(task), "--episodes", "1", "--video", str(film)]) == 0
    decode = [
        "ffmpeg",
        "-loglevel",
        "error",
        "-i",
        film,
        "-f",
        "rawvideo",
        "-pix_fmt",
        "rgb24",
        "-",
    ]
    raw = subprocess.run(decode, check=True, capture_output=True).stdout
    frames = np.frombuffer(raw, np.uint8).reshape(-1, 360, 640, 3).astype(int)
    assert len(frames) == 3
    rows, columns = np.nonzero(frames[-1, ..., 0] - frames[-1, ..., 2] > 80)  # the orange trunk
    assert len(rows) > 1000
    assert (rows.mean(), columns.mean()) == pytest.approx((180, 320), abs=30)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--gui"], "--gui needs a screen"),
        (["--camera", "front"], "Add --video FILE"),
        (["--camera", "front", "--video", "walk.mp4"], 'there is no camera "front"'),
    ],
)
def test_a_flag_that_cannot_work_is_refused(tmp_path, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(tmp_path)
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    assert main([*WALK, "--task", str(QUADRUPED.task), *flags]) == 1
    assert message in capsys.readouterr().err
