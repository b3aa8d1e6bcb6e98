"""`--check` through each adapter, and the examples of docs/checking.md."""

import re
import shlex
import subprocess

import numpy as np
import pytest

from bridge_client import cli
from sims import crowd, image_vector
from tests.client.adapters.gazebo import support as gazebo
from tests.client.checking.sound import check_command, errors, no_time_limit
from tests.support.processes import ROOT

MANUAL = (ROOT / "docs" / "checking.md").read_text()
HERE = "tests.client.checking.test_check_command"


class DeafDrones(crowd.Crowd):
    def step(self, actions):
        self._check(actions)
        fixed = {a: self._masks[a].argmax() for a in actions if a.startswith("drone")}
        return super().step({**actions, **fixed})


class WrongState(crowd.Crowd):
    def __init__(self):
        super().__init__()
        self.state_space = crowd.spaces.Box(0, 1, (1,))

    def state(self):
        return np.array([self._tick])


class UnseededTeam(image_vector.ImageVectorTeam):
    def reset(self, seed=None, options=None):
        self.resets = getattr(self, "resets", 0) + 1
        return super().reset(self.resets, options)


# `make acceptance` tries them all, with several seeds.
@pytest.mark.parametrize(
    "simulator",
    [
        "gym CartPole-v1",
        "gym Pendulum-v1 --num-envs 4",
        "gym sims.rounding:make",
        "pettingzoo sims.two_step:parallel_env",
    ],
)
def test_a_sound_simulator_raises_no_error(simulator):
    status, summary = check_command(*simulator.split())
    assert (status, errors(summary), summary["skipped"], summary["ok"]) == (0, [], [], True)
    assert summary["steps"] > 0
    assert summary["steps_per_s"] > 0


@pytest.mark.parametrize(
    ("simulator", "fault", "words"),
    [
        ("gym tests.client.checking.faulty:Nan --num-envs 3", "not-finite", "observation[2]"),
        ("gym tests.client.checking.faulty:Deaf --num-envs 8", "no-effect", "the action"),
        ("gym tests.client.checking.faulty:Unseeded --num-envs 8", "ignored-seed", "at the start"),
        # It counts its episodes in its observation, which is what it is for.
        ("gym sims.counter:Counter", "leftover-state", "observation[1]"),
        (f"pettingzoo {HERE}:DeafDrones --num-envs 4", "no-effect", 'role "drone": the action'),
        (f"pettingzoo {HERE}:WrongState --episodes 1", "outside-space", "state[0] left"),
        (f"pettingzoo {HERE}:UnseededTeam --episodes 20", "ignored-seed", 'observation["image"]'),
    ],
)
def test_an_error_is_in_the_last_line_and_the_exit_status(simulator, fault, words):
    status, summary = check_command(*simulator.split())
    (error,) = errors(summary)
    assert (status, summary["ok"], error["fault"]) == (1, False, fault)
    assert words in error["message"]


def test_the_report_is_printed_for_people(capsys):
    assert cli.main(["gym", "tests.client.checking.faulty:Nan", "--check", "--seed", "7"]) == 1
    text = " ".join(capsys.readouterr().out.split())
    assert text.startswith("error [not-finite]: observation[2]")
    assert "after 5 actions, with seed 7. Cure: " in text
    assert re.search(r"1 error and 0 warnings in 0 episodes and 4 steps, at .* steps/s\.$", text)


def test_a_gazebo_task_is_examined_in_gazebos_process(tmp_path):
    gazebo.require_gazebo()
    task = f'{gazebo.RAIL}<reward constant="1"/>'
    python = "class Custom(Task):\n    def failure(self, world):\n        return world.steps == 10"
    world = gazebo.lab(tmp_path, task, python=python)
    status, summary = check_command("gazebo", world, "--episodes", 20, "--copies", 1)
    assert (status, [error["fault"] for error in errors(summary)]) == (1, ["time-limit"])


def test_the_manuals_loop_shows_what_the_manual_says(capsys):
    ((example, shown),) = re.findall(r"```python\n(.*?)```\n\n```\n(.*?)```", MANUAL, re.DOTALL)
    with no_time_limit():
        exec(example, {})
    findings, _ = shown.rstrip().rsplit("\n", 1)
    assert capsys.readouterr().out.startswith(findings)


def test_the_manuals_command_runs():
    (command,) = re.findall(r"^bridge-client gym .*", MANUAL, re.MULTILINE)
    done = subprocess.run(shlex.split(command), capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1].startswith("0 errors and ")
