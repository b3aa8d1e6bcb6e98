"""`bridge-server serve`."""

import argparse
import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from bridge_server import process
from bridge_server.cli import flags
from bridge_server.config.options import LISTENING, LISTENING_GROUPS, WEB
from bridge_server.errors import ConfigError, Interrupted
from bridge_server.run.listening import open_listener
from bridge_server.run.stopping import Stop
from bridge_server.web.curves import Curves

if TYPE_CHECKING:
    from bridge_server.transport.listener import Listener

_POINT_EVERY_S = 1.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "checkpoint", metavar="CHECKPOINT", type=Path, help="such as RUN_DIR/checkpoints/best"
    )
    flags.add_flag(parser, flags.OWN_CLASSES)
    flags.add_groups(parser, {**LISTENING_GROUPS, "other ports": WEB})


def run(arguments: argparse.Namespace) -> int:
    from bridge_server.run.terminal import Terminal
    from bridge_server.run.web_ports import web_ports

    if not arguments.checkpoint.exists():
        raise ConfigError(f"There is no checkpoint at {arguments.checkpoint}.")
    options = flags.values(arguments, [*LISTENING, *WEB])
    with Stop() as stop, Terminal() as terminal:
        listener = open_listener(options)
        curves, ports = Curves(), contextlib.ExitStack()
        try:
            stop.wake_with(listener.interrupt)
            terminal.say(f"Listening on {listener.address}", "bold")
            title = str(arguments.checkpoint)
            ports.enter_context(web_ports(options, listener, curves, title, terminal))
            if options["http"]:
                ports.enter_context(_following(listener, curves))
            terminal.say("Loading the checkpoint...")
            with process.loading():
                import bridge_server.rllib.state.saved_policy  # noqa: F401 (the bulk of what serving needs)
                from bridge_server.training.serving import serve

            with contextlib.suppress(Interrupted):
                serve(arguments.checkpoint, listener, config=arguments.algo)
        finally:
            with ports:
                listener.close(finished=False)
        terminal.say(f"Stopped by {stop.reason}.")
    return 0


@contextlib.contextmanager
def _following(listener: "Listener", curves: Curves) -> Iterator[None]:
    """There are no iterations, so the curves get their points by the clock."""
    done = threading.Event()

    def follow() -> None:
        steps = 0
        while not done.wait(_POINT_EVERY_S):
            played = listener.control.status().get("evaluation", {})
            if played.get("env_steps", 0) > steps:
                steps = played["env_steps"]
                curves.add(played)

    threading.Thread(target=follow, name="curves", daemon=True).start()
    try:
        yield
    finally:
        done.set()
