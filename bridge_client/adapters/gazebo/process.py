"""The process that holds Gazebo. `command` starts it, under a Python that has the bindings."""

import contextlib
import json
import logging
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from bridge_client.adapters.driver import drive
from bridge_client.adapters.filming import filmed
from bridge_client.adapters.gazebo import planning, workers
from bridge_client.adapters.gazebo.loading import Loaded
from bridge_client.adapters.gazebo.prepared_world import Launch, Reset, prepare
from bridge_client.adapters.gazebo.separate_copies import SeparateCopies
from bridge_client.adapters.gazebo.task_class.task import named_in
from bridge_client.adapters.play import Play
from bridge_client.adapters.task_copies import Playable, TaskCopies

GRACE_S = 5.0  # from a request to stop, until the process is ended by force
_MANY_TICKS = 50


def main(folder: Path, parent_pipe: int) -> None:
    """Reads `folder`/launch.pickle, plays it, and writes `folder`/result.json."""
    logging.basicConfig(format="%(message)s")
    result: dict[str, Any] = {}
    launch, play = pickle.loads((folder / "launch.pickle").read_bytes())
    try:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, _interrupt)
        threading.Thread(target=_follow_parent, args=(parent_pipe,), daemon=True).start()
        _run(launch, play, folder)
    except KeyboardInterrupt:
        result["interrupted"] = True
    except (Exception, SystemExit) as error:
        result["error"] = workers.describe(error)
    _ignore_signals()
    if play.clients:
        result["summary"] = play.clients[-1].summary()
    with contextlib.suppress(OSError):  # the parent may be gone
        (folder / "result.json").write_text(json.dumps(result))
        sys.stdout.flush()
    # Gazebo's threads call into Python, and can crash or hang an interpreter that shuts down.
    os._exit(0)


def _run(launch: Launch, play: Play, folder: Path) -> None:
    tempfile.tempdir = str(folder)  # The parent removes it, and this process runs no exit hooks.
    plan = planning.choose(launch, folder)
    prepared = prepare(launch, folder, plan, task_class := named_in(launch.spec))
    for note in dict.fromkeys(prepared.notes):
        print(note, file=sys.stderr)
    if play.check and prepared.ticks >= _MANY_TICKS and prepared.tick_s < 0.004:
        print(
            f"{launch.world}: a step takes {prepared.ticks} ticks of {prepared.tick_s:g} s. "
            "If the robot behaves the same with a longer tick, it trains far faster.",
            file=sys.stderr,
        )
    env: Playable
    if prepared.count > len(prepared.sites) or plan.reset is Reset.NEW_PROCESS:
        others = range(1, prepared.count)
        worlds = [prepare(launch, folder, plan, task_class, first_copy=own) for own in others]
        env = SeparateCopies([prepared, *worlds])
        declaration, frame = env.trial_step(), env.frame
    else:
        loaded = Loaded(prepared, prepared.new_tasks())
        env, declaration, frame = loaded.env, loaded.trial_step(), loaded.backend.running.frame
    with (
        play.connect(**declaration) as client,
        filmed(TaskCopies(env), play, frame, 1 / launch.spec.step_s) as copies,
    ):
        drive(client, copies, play)


def _ignore_signals() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: None)


def _interrupt(number: int, frame: object) -> None:
    # Ctrl-C reaches both processes, so the request to stop comes twice.
    _ignore_signals()
    raise KeyboardInterrupt


def _follow_parent(parent_pipe: int) -> None:
    """The parent holds the pipe's other end, and closes it to say stop, or by dying."""
    os.read(parent_pipe, 1)
    main_thread = threading.main_thread().ident
    assert main_thread is not None
    deadline = time.monotonic() + GRACE_S
    while time.monotonic() < deadline:
        # Repeated, because Gazebo holds the signal handlers while it loads a world.
        signal.pthread_kill(main_thread, signal.SIGTERM)
        time.sleep(0.2)
    os._exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
