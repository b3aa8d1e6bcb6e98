"""`--gui`: shows the first copy in MuJoCo's viewer, and holds the simulation to real time."""

import contextlib
import threading
import time
from collections.abc import Iterator

import mujoco.viewer
import numpy as np

from bridge_client.adapters.mujoco.pictures import Display
from bridge_client.adapters.mujoco.simulation import Simulation


@contextlib.contextmanager
def shown(simulation: Simulation) -> Iterator[None]:
    display, step_s = Display(simulation), simulation.ticks * simulation.tick_s
    others = set(threading.enumerate())
    viewer = mujoco.viewer.launch_passive(
        display.model, display.data, show_left_ui=False, show_right_ui=False
    )
    drawing, due = set(threading.enumerate()) - others, time.monotonic()

    def show(_: np.ndarray) -> None:
        nonlocal due
        if not viewer.is_running():
            raise KeyboardInterrupt  # Closing the window ends the command as Ctrl-C does.
        with viewer.lock():
            display.show(0)
        viewer.sync()
        now = time.monotonic()
        due = max(due + step_s, now)
        time.sleep(due - now)

    try:
        with viewer.lock():
            display.overview(viewer.cam)
        simulation.before_step.append(show)
        yield
    finally:
        viewer.close()
        for thread in drawing:  # If it is still drawing when Python ends, the process crashes.
            thread.join()
