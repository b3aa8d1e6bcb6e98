import os
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from bridge_client.adapters.gazebo.simulation.affinity import Workers, thread_ids
from tests.client.adapters.gazebo.support import SIMS, gazebo_process, step
from tests.support.processes import wait_until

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


def test_workers_that_are_replaced_in_a_step_are_followed_too():
    first, second = sorted(CORES)[:2]

    def play_a_step(core, in_it=lambda: None):
        os.sched_setaffinity(0, {core})
        with workers.on_this_core():
            found = in_it()
        os.sched_setaffinity(0, CORES)
        return found

    with ThreadPoolExecutor(1) as new, ThreadPoolExecutor(1) as old:
        former = old.submit(threading.get_native_id).result()
        workers = Workers([former])
        worker = play_a_step(first, lambda: new.submit(threading.get_native_id).result())
        old.shutdown()
        wait_until(lambda: former not in thread_ids(), "the old worker to end")
        for _ in range(2):
            play_a_step(second)
        assert os.sched_getaffinity(worker) == {second}
