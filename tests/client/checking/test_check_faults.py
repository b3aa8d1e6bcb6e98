"""Each fault that the check knows is caught, and nothing else is reported with it."""

import numpy as np
import pytest

import bridge_client
from bridge_client.checking import plan, session
from tests.client.checking import faulty
from tests.client.checking.catalogue import FAULTS, examine, found
from tests.client.checking.faulty import acting, observing


@pytest.mark.parametrize(("make", "verdict", "words"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_caught_alone(make, verdict, words, monkeypatch):
    monkeypatch.setattr(plan, "_ENOUGH_STEPS", 300)  # For speed. `make acceptance` plays in full.
    report = examine(make)
    (finding,) = found(report)
    assert f"{finding.severity} {finding.fault}" == verdict
    assert words in finding.message
    assert report.ok == (finding.severity == "warning")
    assert " ".join(finding.cure.split()) in " ".join(str(report).split())


@pytest.mark.parametrize(
    "make", [faulty.Cart, faulty.Camera, faulty.Deadline, faulty.StraysAtAPrice, faulty.Ranging]
)
def test_a_sound_simulator_is_examined_in_full_and_passes(make):
    report = examine(make)
    assert (found(report), report.skipped, report.ok) == ([], [], True)


def test_a_clock_that_a_large_observation_may_hold_is_no_error():
    (finding,) = found(examine(faulty.DeadlineAmongMany))
    assert (finding.severity, finding.fault) == ("warning", "time-limit")
    assert "right only if observation shows the time" in finding.message


@pytest.mark.parametrize(
    ("make", "verdict", "words"),
    [
        (faulty.Frozen, "error constant", "the observation was the same"),
        (faulty.OnlyCosts, "warning no-effect", "changes the reward, but never an observation"),
        (acting(lambda cart, a: 0 * a + 1, faulty.Gusts), "warning no-effect", "be played again"),
    ],
)
def test_a_fault_is_caught_beside_others(make, verdict, words):
    findings = {f"{each.severity} {each.fault}": each.message for each in found(examine(make))}
    assert words in findings[verdict]


def test_a_slow_simulator_is_reported_with_its_rate():
    report = examine(faulty.Slow, episodes=1)
    assert [finding.fault for finding in report.findings] == ["slow"]
    assert 0 < report.steps_per_s < 1 / 0.011
    assert (report.episodes, report.steps) == (1, faulty.STEPS)


def test_an_endless_episode_ends_the_check_and_what_was_missed_is_said(monkeypatch):
    monkeypatch.setattr(session, "MAX_CALLS", 1100)
    report = examine(faulty.Endless)
    assert [(each.fault, each.severity) for each in found(report)] == [("time-limit", "warning")]
    assert "No episode ended within 1,099 steps" in found(report)[0].message
    assert [each.split(",")[0] for each in report.skipped] == [
        "the seed and leftover state",
        "the time limit",
    ]


def test_a_loop_may_evaluate_and_log_actions_of_its_own():
    def demonstrate(env, client):
        for _ in range(5):
            with client.start_episode(train=False) as episode:
                episode.act(env.reset(seed=episode.seed)[0])
            with client.start_episode() as episode:
                episode.log_action(env.reset(seed=episode.seed)[0], np.zeros(2))
                episode.end(np.full(4, 11.0), terminated=True)

    report = examine(faulty.Cart, demonstrate)
    assert [each.fault for each in report.findings if each.severity == "error"] == ["outside-space"]
    assert "the loop chose actions itself" in report.skipped[0]


def test_a_reward_that_follows_no_action_is_reported():
    def stale(env, client):
        for _ in range(2):
            with client.start_episode() as episode:
                episode.act(env.reset(seed=episode.seed)[0], 2.5)
                episode.end(env.observe(), terminated=False)

    (finding,) = found(examine(faulty.Cart, stale))
    assert (finding.fault, "the reward 2.5," in finding.message) == ("first-reward", True)


def test_a_loop_that_plays_nothing_does_not_pass():
    assert not examine(faulty.Cart, lambda env, client: None).ok


def test_the_simulators_own_exception_keeps_its_traceback():
    with pytest.raises(ZeroDivisionError):
        examine(observing(lambda cart, seen: 1 // 0))


@pytest.mark.parametrize("wrong", [{"seed": -1}, {"episodes": 0}, {"episodes": 1.5}])
def test_a_wrong_argument_is_named(wrong):
    with pytest.raises(bridge_client.InvalidData, match=f"{next(iter(wrong))}: expected a whole"):
        examine(faulty.Cart, **wrong)
