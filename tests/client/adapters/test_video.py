"""`--video` and `--video-every`, with the real ffmpeg."""

import subprocess

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from bridge_client.adapters.video import Video
from bridge_client.cli import main

HERE = "tests.client.adapters.test_video"
# An odd size, which a video for common players cannot have.
HEIGHT, WIDTH = 9, 15

pytestmark = pytest.mark.usefixtures("ffmpeg")


class Lamp(gymnasium.Env):
    """Its picture is a grey that tells the episode and the step."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space = action_space = spaces.Discrete(2)

    def __init__(self, render_mode=None, fault=None):
        self.render_mode, self.fault, self.episode = render_mode, fault, -1

    def reset(self, *, seed=None, options=None):
        self.episode, self.steps = self.episode + 1, 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 0, 0.0, self.steps == 2, False, {}

    def render(self):
        assert self.render_mode == "rgb_array"
        picture = np.full((HEIGHT, WIDTH, 3), 40 * self.episode + 10 * self.steps, np.uint8)
        faults = {"blank": None, "float": picture / 255, "shrinking": picture[self.steps :]}
        return faults.get(self.fault, picture)


class OldLamp(Lamp):
    def __init__(self):
        super().__init__("rgb_array")

    def render(self, mode="human"):
        return super().render() if mode == "rgb_array" else None


def bare_lamp():
    return gymnasium.wrappers.TimeLimit(Lamp(), 9)


def lamps(render_mode=None):
    return gymnasium.vector.SyncVectorEnv([lambda: Lamp(render_mode)] * 2)


def frames_of(path):
    decode = ["ffmpeg", "-loglevel", "error", "-i", path, "-vf", "crop=8:8:0:0", "-f", "rawvideo"]
    decode += ["-fps_mode", "passthrough", "-pix_fmt", "gray", "-"]
    raw = subprocess.run(decode, capture_output=True, check=True)
    return np.frombuffer(raw.stdout, np.uint8).reshape(-1, 64).mean(1).tolist()


def film(server, env, path, *words):
    return main(["gym", env, "--address", server.address, "--video", str(path), *map(str, words)])


@pytest.mark.parametrize("name", ["film.gif", "-a film.MP4", "12:30.webm"])
def test_each_nth_episode_of_the_first_copy_is_filmed_whole(server, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    words = "--num-envs", 2, "--episodes", 10, "--video-every", 2
    assert film(server, f"{HERE}:Lamp", f"./{name}", *words) == 0
    expected = [40 * episode + 10 * step for episode in (0, 2, 4) for step in range(3)]
    assert frames_of(tmp_path / name) == pytest.approx(expected, abs=3)


@pytest.mark.parametrize(("form", "episodes"), [("OldLamp", 1), ("bare_lamp", 1), ("lamps", 2)])
def test_other_forms_of_environment_are_filmed(server, tmp_path, form, episodes):
    assert film(server, f"{HERE}:{form}", tmp_path / "a.gif", "--episodes", episodes) == 0
    assert frames_of(tmp_path / "a.gif") == [0, 10, 20]


def test_a_turn_based_game_has_a_frame_for_each_turn(server, tmp_path):
    game = "pettingzoo.classic.tictactoe_v3:env"
    assert film(server, game, tmp_path / "a.mp4", "--episodes", 1) == 0
    assert len(frames_of(tmp_path / "a.mp4")) == server.steps + 1


@pytest.mark.parametrize(
    ("env", "fault", "said"),
    [
        ("sims.counter:Counter", None, "Counter.render() gives no picture"),
        (f"{HERE}:Lamp", "blank", "Lamp.render() gives no picture"),
        (f"{HERE}:Lamp", "float", "got float64 of shape (9, 15, 3)"),
        (f"{HERE}:Lamp", "shrinking", "had the shape (9, 15, 3), and now (8, 15, 3)"),
    ],
)
def test_a_wrong_picture_is_explained(server, tmp_path, capsys, env, fault, said):
    words = ["--env-arg", f"fault={fault}"] if fault else []
    assert film(server, env, tmp_path / "a.gif", "--episodes", 1, *words) == 1
    assert said in capsys.readouterr().err
    assert (tmp_path / "a.gif").exists() == (fault == "shrinking")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--video", "a.avi"], "expected a file in .gif, .mp4, .webm"),
        (["--video", "absent/a.gif"], "Does its folder exist?"),
        (["--video-every", "2"], "Add --video FILE"),
    ],
)
def test_a_wrong_flag_is_explained(words, said, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["gym", "CartPole-v1", *words])
    assert said in capsys.readouterr().err


def test_a_missing_ffmpeg_is_named_before_the_server_is_dialled(server, monkeypatch, capsys):
    monkeypatch.setenv("PATH", "")
    assert film(server, f"{HERE}:Lamp", "a.gif") == 1
    assert "--video needs ffmpeg" in capsys.readouterr().err
    assert server.hub.declaration is None


def test_of_two_simulators_with_one_file_the_first_keeps_it(tmp_path, caplog):
    first, second = (Video(str(tmp_path / "a.gif"), 10) for _ in range(2))
    for video, grey in [(first, 10), (second, 99), (first, 20), (second, 99)]:
        video.add(np.full((8, 8), grey, np.uint8))
    first.close()
    second.close()
    assert frames_of(tmp_path / "a.gif") == [10, 20]
    assert caplog.text.count("Another simulator is writing") == 1


def test_a_fast_simulator_is_shown_in_real_time(tmp_path):
    video = Video(str(tmp_path / "a.gif"), 200)
    for grey in range(100):
        video.add(np.full((8, 8, 4), [grey, grey, grey, 255], np.uint8))
    video.close()
    assert np.diff(frames_of(tmp_path / "a.gif")).tolist() == [4] * 24
