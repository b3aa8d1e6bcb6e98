"""Many copies at once, deployment, and the manual's own example."""

import pickle
import re
import subprocess
import sys

import numpy as np
import pytest

from bridge_client import BridgeError
from bridge_client.adapters.play import Play
from bridge_client.adapters.task_copies import play_task
from bridge_client.tasks import task_file
from bridge_client.tasks.env import TaskEnv
from tests.client.tasks.puppet import Puppet
from tests.support.processes import ROOT


class Swinging(Puppet):
    """Its state follows from what each copy was given in its own episode."""

    def reset(self, copy, start):
        self.starts[copy] = start.poses["robot"][5] + start.masses["trunk"][1]

    def step(self, acting, starting):
        for copy in acting.tolist():
            self.starts[copy] += sum(self.written["pd"][copy])
        for copies, changes in self.pushes:
            for copy, change in zip(copies, changes, strict=True):
                self.starts[copy] += change.sum()
        self.pushes.clear()
        for copy in [*acting, *starting]:
            swing = np.sin(self.starts[copy])
            values = {"contact": swing > 0, "position": 0.3 + swing / 10, "rotation": [1, 0, 0, 0]}
            for (what, _), array in self.state.items():
                array[copy] = values.get(what, swing / 10)
        return {}


@pytest.fixture
def quadruped(tmp_path):
    """The manual's, with short episodes and with delays."""
    text = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/tasks.md").read_text(), re.DOTALL)[1]
    for old, new in {
        "horizon: 400": "horizon: 55",
        "every: 200": "every: [5, 9]",
        "every: [100, 200]": "every: [5, 9]",
        "max: 4": "max: 4, delay: [0, 2]",
        "noise: 0.05": "noise: 0.05, delay: [0, 2]",
        "reward_floor: 0": "  - {progress: [trunk, box]}",
    }.items():
        assert old in text
        text = text.replace(old, new)
    (tmp_path / "task.yaml").write_text(text)
    return task_file.read(tmp_path / "task.yaml")


def play(env, seeds, pause):
    """By seed, all that its episode gave. A copy waits in the passes for which `pause` holds."""
    waiting, playing, played = list(seeds), {}, {seed: [] for seed in seeds}
    while waiting or playing:
        if acting := [copy for copy in sorted(playing) if not pause()]:
            steps = [len(played[playing[copy]]) for copy in acting]
            env.act(acting, np.sin(np.outer(steps, range(12))))
        for copy in set(range(env.count)) - set(playing):
            if waiting and not pause():
                playing[copy] = waiting.pop()
                env.reset(copy, playing[copy])
        outcome = env.step()
        for copy in outcome.copies.tolist():
            row = [*outcome.observations[""][copy], *outcome.state[copy], outcome.rewards[""][copy]]
            played[playing[copy]].append(row)
            if copy in outcome.ends:
                row += outcome.ends[copy].stats.values()
                del playing[copy]
    return {seed: np.concatenate(rows) for seed, rows in played.items()}


def test_an_episode_follows_from_its_seed_whatever_the_other_copies_do(quadruped):
    random = np.random.default_rng(0)
    alone = play(TaskEnv(quadruped, Swinging(1)), range(4), lambda: False)
    among = play(TaskEnv(quadruped, Swinging(3)), range(3, -1, -1), lambda: random.random() < 0.3)
    for seed, numbers in alone.items():
        np.testing.assert_allclose(among[seed], numbers, rtol=1e-6, atol=1e-9)
    assert not np.allclose(alone[0], alone[1])


def test_the_driver_plays_the_copies_with_their_states_and_statistics(quadruped):
    summary = play_task(TaskEnv(quadruped, Swinging(2)), Play(check=True, episodes=3, seed=0))
    assert (summary["episodes"], summary["steps"], summary["ok"]) == (3, 3 * 55, True)
    assert {"reward_speed", "reward_steps", "speed_error", "success"} < summary["stats"].keys()


def test_deployment_asks_only_for_what_a_robot_has_and_takes_the_operators_commands(quadruped):
    class Robot(Puppet):
        simulated = False

        def set_point(self, name, low, high):
            return lambda: np.full((1, 1), high / 2)

    trained, env = TaskEnv(quadruped, Puppet()), TaskEnv(quadruped, robot := Robot(), deploy=True)
    assert robot.asked == {"angular_velocity", "rotation", "joint_position", "joint_velocity"}
    for key in ("observation_signals", "action_signals", "action_space", "period_s"):
        assert env.declaration()[key] == trained.declaration()[key]
    env.reset(0, 0)
    assert env.step().observations[""][0, :9].tolist() == [0, 0, 0, 0, 0, -1, 0.5, 0.25, 0.5]
    robot.set("rotation", "trunk", [0, 1, 0, 0])
    env.act([0], np.zeros((1, 12)))
    assert env.step().ends[0] == (True, {"failure": 1})


def test_a_spec_travels_to_a_python_that_cannot_read_yaml_or_csv(make_env, tmp_path):
    (tmp_path / "day.csv").write_text("t,wanted\n0,7\n")
    spec = make_env(observe="wanted", set_point="{wanted: {file: day.csv}}").spec
    program = (
        "import pickle, sys; sys.modules.update(ruamel=None, charset_normalizer=None)\n"
        "import bridge_client.tasks.env\n"
        "spec = pickle.load(sys.stdin.buffer)\n"
        "print(spec.series['wanted'].values, spec.entries('act')[0].error('x'))"
    )
    shown = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(spec))
    assert shown.decode() == f"[7.] {tmp_path}/task.yaml:3: act: x\n"


def test_agents_have_their_own_terms_beside_the_common_ones(make_env):
    def agent(joint, reward):
        return f"{{role: leg, act: {{joint_force: {joint}, max: 1}}, reward: {reward}}}"

    agents = f"{{a: {agent('FL_hip', '{name: own, action: linear}')}, b: {agent('FR_hip', '[]')}}}"
    env = make_env(act=None, horizon="1", agent=agents, reward="{constant: 10}")
    assert env.declaration()["action_signals"] == {"leg": [("FL_hip.force | FR_hip.force", "N m")]}
    env.reset(0)
    env.step()
    env.act([0], [{"a": [0.5], "b": [1]}])
    outcome = env.step()
    assert {name: own[0] for name, own in outcome.rewards.items()} == {"a": 10.5, "b": 10}
    assert outcome.ends[0].stats == {"a_reward_own": 0.5}


def test_a_number_that_cannot_be_sent_is_named(one):
    env, puppet = one()
    env.reset()
    puppet.set("joint_position", "FL_hip", np.nan)
    with pytest.raises(
        BridgeError, match=r'observation "FL_hip\.position" in rad: expected a number'
    ):
        env.step([0])
