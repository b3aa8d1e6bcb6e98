"""The check over several seeds: it catches each fault, and finds no error in sound simulators."""

import pytest

from tests.client.adapters.gazebo.support import SIMS, require_gazebo
from tests.client.checking import sound
from tests.client.checking.catalogue import FAULTS, examine, found
from tests.client.checking.sound import check_command, errors

SEEDS = (0, 1000, 2000)
WORLDS = ["cartpole.sdf", "cartpole.sdf --copies 16", "pusher.sdf", "pusher_camera.sdf"]


def false_errors(words):
    summaries = [check_command(*words, "--seed", seed)[1] for seed in SEEDS]
    return [error for summary in summaries for error in errors(summary)]


def test_each_fault_is_caught(report):
    missed = [
        (name, seed)
        for name, (make, verdict, _) in FAULTS.items()
        for seed in SEEDS
        if verdict not in {f"{f.severity} {f.fault}" for f in found(examine(make, seed=seed))}
    ]
    runs = len(FAULTS) * len(SEEDS)
    report("--check catches seeded faults", f"{runs - len(missed)} of {runs}", "all")
    assert missed == []


@pytest.mark.parametrize("simulator", [*sound.CLASSIC_CONTROL, *sound.OURS])
def test_no_false_error(report, simulator):
    wrong = false_errors(simulator.split())
    report(f"--check, {simulator}", f"{len(wrong)} errors in {len(SEEDS)} seeds", "0")
    assert wrong == []


@pytest.mark.parametrize("world", WORLDS)
def test_no_false_error_in_gazebo(report, world):
    require_gazebo()
    name, *flags = world.split()
    wrong = false_errors(["gazebo", SIMS / name, *flags])
    report(f"--check, gazebo {world}", f"{len(wrong)} errors in {len(SEEDS)} seeds", "0")
    assert wrong == []
