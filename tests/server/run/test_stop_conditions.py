"""When a run stops."""

import pytest

from bridge_server.run.stopping import TimeLimit, condition_met, logged_steps_done

OPTIONS = {"stop_return": -200, "stop_steps": 1000, "return_window": 10}


@pytest.mark.parametrize(
    ("mean", "episodes", "steps", "reason"),
    [
        (None, 0, 999, None),
        (-100, 9, 999, None),
        (-201, 10, 999, None),
        (-200, 10, 999, "the mean return reached -200"),
        (None, 0, 1000, "1,000 steps are done"),
    ],
)
def test_the_return_needs_a_full_window(mean, episodes, steps, reason):
    result = {"episode_return_mean": mean, "episodes_in_window": episodes, "env_steps": steps}
    assert condition_met(OPTIONS, result) == reason


def test_start_up_costs_none_of_the_time_and_a_silent_simulator_does_not_stretch_it():
    limit = TimeLimit(10, env_steps=500, now=0)
    assert limit.passed({"state": "waiting", "env_steps": 500, "clients": 0}, now=9) is None
    assert limit.passed({"state": "waiting", "env_steps": 500, "clients": 1}, now=15) is None
    assert limit.passed({"state": "building", "env_steps": 500}, now=30) is None
    assert limit.passed({"state": "sampling", "env_steps": 501}, now=35) is None
    assert limit.passed({"state": "sampling", "env_steps": 900}, now=44) is None
    assert limit.passed({"state": "sampling", "env_steps": 900}, now=45) == "10 s have passed"


@pytest.mark.parametrize(
    ("logged", "trained", "queued", "stops"),
    [
        (99, 0, 0, False),
        (100, 0, 0, True),
        (90, 0, 10, True),
        (0, 0, 100, False),
        (0, 100, 0, False),
        (10, 0, 90, False),
        (10, 90, 0, False),
    ],
)
def test_only_an_iteration_of_mostly_logged_steps_is_cut_short(logged, trained, queued, stops):
    before = {"steps": {"trained": 300, "queued": 0, "dropped": {"logged": 600}}}
    steps = {"trained": 300 + trained, "queued": queued, "dropped": {"logged": 600 + logged}}
    status = {"env_steps": 900 + logged + trained + queued, "steps": steps}
    assert logged_steps_done(OPTIONS, before, status) == ("1,000 steps are done" if stops else None)
