"""Units that cannot be reset, started, stepped or loaded."""

import os

import fmpy
import psutil
import pytest

from bridge_client import BridgeError
from tests.client.adapters.fmu import units
from tests.client.checking.sound import check_command, errors

BRITTLE = """
from pythonfmu import Fmi2Causality, Fmi2Slave, Real
from pythonfmu.enums import Fmi2Status

class Brittle(Fmi2Slave):
    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.u = self.x = 0.0
        self.register_variable(Real("u", causality=Fmi2Causality.input))
        self.register_variable(Real("x", causality=Fmi2Causality.output))

    def do_step(self, now, step):
        self.x += self.u
        if self.x >= 2 and self.u > 1:
            self.log("the spring broke", Fmi2Status.error)
        return self.x < 2

    def terminate(self):
        if self.x < 0:
            raise RuntimeError("stuck")
"""


def test_an_fmi_2_unit_may_end_its_simulation_and_may_fail_to_reset(
    tmp_path, open_env, task_file, caplog
):
    (tmp_path / "brittle.py").write_text(BRITTLE)
    unit = units.build_python(tmp_path / "brittle.py", tmp_path)
    env = open_env(unit, task_file(act="{variable: u, max: 2}"))
    env.reset()
    assert [env.step([1])[1:3] for _ in range(2)] == [(1, False), (2, True)]
    env.reset()
    assert env.step([2])[4]["stats"]["solver_failure"]
    assert "with an error. It logged: the spring broke" in caplog.text
    env.reset()
    assert env.step([-1])[0] == -1
    assert env.reset()[0] == 0
    assert "each episode gets a new instance" in caplog.text


@pytest.mark.own_process
@pytest.mark.parametrize("kind", ["reset", "new instance", "pythonfmu"])
def test_descriptors_and_memory_stay_flat_over_2000_episodes(kind, request, plant_env, open_env):
    if kind == "pythonfmu":
        env = open_env(request.getfixturevalue("tanks"), units.TANKS_TASK)
    else:
        env = plant_env(reset=f"{{fault: {units.RESET_FAILS if kind == 'new instance' else 0}}}")
    process, action = psutil.Process(), env.action_space.high

    def play(episodes):
        for _ in range(episodes):
            env.reset()
            env.step(action)
        return process.num_fds(), process.memory_info().rss

    descriptors, memory = play(200)
    descriptors_after, memory_after = play(2000)
    assert descriptors_after <= descriptors
    assert memory_after - memory < 2 * 2**20  # Instances of plant.c would take 128 MiB.


def test_a_failed_step_that_a_policy_can_avoid_only_cuts_its_episode_short(plant_env, caplog):
    env = plant_env(reset="{break_at: 0.5}", reward="{constant: 1}")
    for _ in range(30):
        env.reset()
        good = env.step([2, 0])[0]
        observation, reward, terminated, truncated, info = env.step([2, 0])
        assert (observation.tolist(), reward) == (good.tolist(), 0)
        assert (terminated, truncated, info["stats"]["solver_failure"]) == (True, False, True)
    assert caplog.text.count("failed at 0.5 s, with u=2") == 1


@pytest.mark.parametrize(
    ("push", "options"), [(9, {}), (0, {"limit": -1})], ids=["any policy", "first step"]
)
def test_a_failed_step_that_no_policy_can_avoid_may_not_become_the_rule(plant_env, push, options):
    env = plant_env(option="{limit: 0.5}", reset=f"{{push: {push}, break_at: $limit}}")

    def breaks(options):
        _, info = env.reset(options=options)
        while not info:
            *_, info = env.step([0, 0])
        return info["stats"]["solver_failure"]

    assert all(breaks(options) for _ in range(9))
    assert not breaks({"limit": 99})
    assert all(breaks(options) for _ in range(9))
    with pytest.raises(BridgeError, match=r"the solver diverged.* 10 episodes in a row"):
        breaks(options)


@pytest.mark.parametrize(
    ("push", "reward"),
    [(4e38, "{constant: 1}"), (2e19, "{variable: x, target: goal, shape: square}")],
)
def test_a_number_too_large_to_send_cuts_its_episode_short(plant_env, push, reward, caplog):
    goal = {"set_point": "{goal: 0}", "observe": "[x, goal]"}
    env = plant_env(reset=f"{{push: {push}, break_at: 1e99}}", reward=reward, **goal)
    env.reset()
    good = env.step([0, 0])[0]
    observation, paid, terminated, truncated, info = env.step([0, 0])
    assert (observation.tolist(), paid, terminated, truncated) == (good.tolist(), 0, True, False)
    assert info["stats"]["solver_failure"]
    assert info["stats"].get("goal_error", push / 2) == push / 2
    assert "expected a number that fits float32" in caplog.text


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (units.START_FAILS, "could not start, with fault=3, end_at=1.0: fmi3ExitInitialization"),
        (units.STEP_FATAL, "(fatal). It logged: the licence has run out"),
        (units.ENDS_IN_ERROR, "with an error. It logged: the pipe has burst"),
        (units.STEP_NAN, '"x": expected a finite number, got ['),
    ],
)
def test_the_check_reports_a_failure_in_the_units_own_words(plant, task_file, fault, words):
    task = task_file(reset=f"{{fault: {fault}, end_at: 1}}")
    status, summary = check_command("fmu", plant, "--task", task)
    (error,) = errors(summary)
    assert status == 1
    assert words in error["message"]


def test_a_unit_that_logs_every_call_is_told_to_log_only_problems(
    plant, task_file, open_copies, caplog
):
    task = task_file(reset=f"{{fault: {units.CHATTER}, break_at: 0.5}}", horizon="999")
    model, (env,) = open_copies(plant, task)
    before = units.counter(model, "logged_calls")
    env.reset()
    for _ in range(300):
        env.step([0, 0])
    assert units.counter(model, "logged_calls") - before == 100
    env.step([2, 0])
    env.step([2, 0])
    assert "It logged: the solver diverged" in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("<CoSimulation", "<ScheduledExecution", "for co-simulation or for model exchange"),
        (fmpy.platform_tuple, "x86_64-windows", f"for {fmpy.platform_tuple}, got x86_64-windows"),
        ("modelDescription.xml", "inner/modelDescription.xml", "no modelDescription.xml at its"),
        ("</ModelVariables>", "", "not a valid FMU"),
        ('modelIdentifier="plant"', 'modelIdentifier="other"', "its library cannot be loaded"),
    ],
)
def test_a_unit_that_cannot_run_is_refused(plant, tmp_path, task_file, open_env, old, new, words):
    here = os.getcwd()
    with pytest.raises(BridgeError, match=r"plant\.fmu: ") as refusal:
        open_env(units.repacked(plant, tmp_path, old, new), task_file())
    assert words in str(refusal.value)
    assert os.getcwd() == here


@pytest.mark.parametrize(("name", "words"), [("none", "No such file"), ("task.yaml", "not a zip")])
def test_a_file_that_is_no_unit_is_refused(tmp_path, task_file, open_env, name, words):
    with pytest.raises(BridgeError, match=words):
        open_env(tmp_path / name, task_file())
