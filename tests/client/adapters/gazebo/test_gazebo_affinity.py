import os
import subprocess

import psutil
import pytest

from bridge_client.adapters.gazebo.simulation.affinity import Workers
from tests.client.adapters.gazebo.support import SIMS, gazebo_process, step

CORES = os.sched_getaffinity(0)
pytestmark = pytest.mark.skipif(len(CORES) < 2, reason="it needs two cores")


@pytest.mark.parametrize(
    ("name", "action", "workers"), [("cartpole.sdf", [0], 1), ("pusher_camera.sdf", [0, 0], 2)]
)
def test_only_the_workers_of_a_tick_are_held_to_a_core(play, name, action, workers):
    """The bridge's system has one, and so has the sensors'. Rendering must keep every core."""
    env = play(SIMS / name)
    env.reset()
    step(env, *action)
    process = gazebo_process(psutil.Process(), SIMS / name)
    cores = {thread.id: os.sched_getaffinity(thread.id) for thread in process.threads()}
    held = [own for own in cores.values() if len(own) == 1]
    assert held == [held[0]] * workers
    assert cores[process.pid] == CORES


def test_a_step_goes_on_when_its_workers_are_gone():
    gone = subprocess.Popen(["true"])
    gone.wait()
    with Workers([gone.pid]).on_this_core():
        assert os.sched_getaffinity(0) == CORES
