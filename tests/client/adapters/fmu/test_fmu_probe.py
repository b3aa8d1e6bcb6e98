"""Units that keep state where they should not, or that have a fixed step."""

import fmpy.fmi1
import numpy as np
import pytest

from bridge_client import BridgeError
from tests.client.adapters.fmu import units
from tests.client.checking.sound import check_command


def play_in_turn(envs):
    """What each copy sees in an episode. All have the same seed and actions."""
    seen = [[env.reset(seed=7)[0] for env in envs]]
    seen += [[env.step([1, -1])[0] for env in envs] for _ in range(4)]
    return np.swapaxes(seen, 0, 1).tolist()


@pytest.mark.parametrize(
    ("fault", "first", "cure"),
    [
        (0, [0, 0.5, 1, 1.5, 2], None),
        (units.RESET_FAILS, [0, 0.5, 1, 1.5, 2], "It logged: reset is not built in"),
        (units.RESET_FORGETS, [0, 0.5, 1, 1.5, 2], "start. So each episode gets a new instance."),
        (units.GLOBAL_STATE, [0, 1, 2, 3, 4], "step 2. So each copy gets a library of its own."),
        (units.GLOBAL_HISTORY, [0, 1.5, 4, 7.5, 12], "library is loaded again for each episode."),
    ],
)
def test_every_episode_of_every_copy_is_that_of_a_new_unit(
    plant, task_file, open_copies, caplog, fault, first, cure
):
    _, envs = open_copies(plant, task_file(reset=f"{{fault: {fault}}}"), 3)
    expected = [[x, -0.5 * step] for step, x in enumerate(first)]
    for _ in range(3):
        assert play_in_turn(envs) == [expected] * 3
    assert [cure in message for message in caplog.messages] == ([True] if cure else [])


@pytest.mark.parametrize(
    ("changes", "instances"),
    [({}, 1), ({"new_instance": "true"}, 3), ({"reset": f"{{fault: {units.NOISE}}}"}, 3)],
)
def test_one_instance_serves_every_episode_if_its_reset_is_known_to_work(
    plant, task_file, open_copies, caplog, changes, instances
):
    model, (env,) = open_copies(plant, task_file(**changes))
    before = units.counter(model, "instances")
    for _ in range(3):
        env.reset()
    assert units.counter(model, "instances") - before == instances
    assert ("does not repeat an episode" in caplog.text) == ("reset" in changes)


def test_copies_that_cannot_be_compared_share_no_library(plant, task_file, open_copies):
    model, envs = open_copies(plant, task_file(reset=f"{{fault: {units.NOISE}}}"), 2)
    before = units.counter(model, "instances")
    play_in_turn(envs)
    assert units.counter(model, "instances") == before


def test_a_lone_copy_has_no_second_instance_beside_it(plant, task_file, open_copies):
    model, (env,) = open_copies(plant, task_file(failure="{variable: x, above: 0}"))
    for _ in range(2):
        env.reset()
        assert env.step([1, 1])[4]["stats"]["failure"]
    assert units.counter(model, "most_at_once") == 1


def test_a_start_that_only_some_draws_fail_is_not_taken_for_kept_state(plant_env):
    env = plant_env(reset="{fault: [0, 7]}")
    env.reset(seed=0)
    with pytest.raises(BridgeError, match=f"could not start, with fault={units.START_FAILS}"):
        env.reset(seed=1)


def test_a_unit_whose_state_nothing_clears_is_refused(plant_env, monkeypatch):
    # So it is with many libraries in C++, which the system does not unload.
    monkeypatch.setattr(fmpy.fmi1, "freeLibrary", lambda handle: None)
    with pytest.raises(BridgeError, match=r'"x" differs at step 1\. Not even loading it again'):
        plant_env(reset=f"{{fault: {units.GLOBAL_HISTORY}}}")


def test_a_reset_is_tested_even_if_the_probes_steps_fail(plant_env, caplog):
    plant_env(reset=f"{{fault: {units.RESET_FORGETS}, push: 3, break_at: 0}}")
    assert "So each episode gets a new instance" in caplog.text


def test_a_unit_whose_reset_forgets_passes_the_check(plant, task_file):
    task = task_file(reset=f"{{fault: {units.RESET_FORGETS}, push: [0, 1]}}", horizon="30")
    assert check_command("fmu", plant, "--task", task)[0] == 0


def test_a_unit_for_one_instance_only_gets_a_library_for_each(
    plant, tmp_path, task_file, open_copies, caplog
):
    only_once = '<CoSimulation canBeInstantiatedOnlyOncePerProcess="true"'
    unit = units.repacked(plant, tmp_path, "<CoSimulation", only_once)
    _, envs = open_copies(unit, task_file(reset=f"{{fault: {units.GLOBAL_STATE}}}"), 2)
    assert [seen[-1] for seen in play_in_turn(envs)] == [[4, -2]] * 2
    assert not caplog.messages


DECLARED = ("<CoSimulation", '<CoSimulation fixedInternalStepSize="0.1"')
NO_CLOCK = ('causality="independent"', 'causality="local"')
UNCHANGED = ("plant", "plant")


@pytest.mark.parametrize(
    ("edit", "step", "words"),
    [
        (DECLARED, "0.03", "a fixed step of 0.1 s, so give a whole number of those; got 0.03."),
        (DECLARED, "0.15", "a fixed step of 0.1 s"),
        (UNCHANGED, "0.03", "its clock moves by 0 s in some steps and by 0.1 s in others"),
        (UNCHANGED, "0.15", "its clock moves by 0.1 s in some steps and by 0.2 s in others"),
        (NO_CLOCK, "0.03", "moves only about every 0.099 s, and ignores the actions in between"),
    ],
)
def test_a_step_must_fit_the_units_own(plant, tmp_path, task_file, open_env, edit, step, words):
    unit = units.repacked(plant, tmp_path, *edit)
    task = {"reset": f"{{fault: {units.FIXED_STEP}}}", "horizon": "50"}
    with pytest.raises(BridgeError, match=r"task\.yaml:1: step: the unit") as refusal:
        open_env(unit, task_file(step=step, **task))
    assert words in str(refusal.value)
    env = open_env(unit, task_file(step="0.3", **task))
    env.reset()
    assert env.step([1, 2])[0] == pytest.approx([0.3, 0.6])
