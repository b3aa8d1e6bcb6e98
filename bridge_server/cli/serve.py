"""`bridge-server serve`."""

import argparse
import contextlib

from bridge_server import process
from bridge_server.cli import flags
from bridge_server.config.options import LISTENING, LISTENING_GROUPS, WEB
from bridge_server.errors import Interrupted
from bridge_server.run.stopping import Stop, watching

_POINT_EVERY_S = 1.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_checkpoint(parser)
    flags.add_groups(parser, {**LISTENING_GROUPS, "other ports": WEB})


def run(arguments: argparse.Namespace) -> int:
    from bridge_server.run.ports import Ports
    from bridge_server.run.terminal import Terminal

    options, steps = flags.values(arguments, [*LISTENING, *WEB]), 0

    def add_point() -> None:
        """There are no iterations, so the page's curves get their points by the clock."""
        nonlocal steps
        played = ports.listener.control.status().get("evaluation", {}) if options["http"] else {}
        if played.get("env_steps", 0) > steps:
            steps = played["env_steps"]
            ports.curves.add(played)

    with Stop() as stop, Terminal() as terminal:
        with contextlib.closing(Ports(options, stop)) as ports:
            terminal.say(f"Listening on {ports.listener.address}", "bold")
            ports.open_web(str(arguments.checkpoint), terminal)
            terminal.say("Loading the checkpoint...")
            with process.loading():
                import bridge_server.rllib.state.saved_policy  # noqa: F401 (the bulk of what serving needs)
                from bridge_server.training.serving import serve

            with watching(add_point, _POINT_EVERY_S), contextlib.suppress(Interrupted):
                serve(arguments.checkpoint, ports.listener, config=arguments.algo)
        terminal.say(f"Stopped by {stop.reason}.")
    return 0
