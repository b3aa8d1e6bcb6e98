"""`bridge-server serve`."""

import argparse
import contextlib
from pathlib import Path

from bridge_server.cli import flags
from bridge_server.cli.extras import require_server_extra
from bridge_server.cli.listening import open_listener
from bridge_server.cli.stopping import Stop
from bridge_server.errors import ConfigError, Interrupted

_ALGO = flags.Flag("algo", "module:callable", flags.text, "supplies the checkpoint's own classes")
_LISTENING = [flag for group in flags.LISTENING.values() for flag in group]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "checkpoint", metavar="CHECKPOINT", type=Path, help="such as RUN_DIR/checkpoints/best"
    )
    flags.add_flag(parser, _ALGO)
    for title, group in flags.LISTENING.items():
        flags.add_flags(parser, title, group)


def run(arguments: argparse.Namespace) -> int:
    require_server_extra()
    from bridge_server.cli.terminal import Terminal

    if not arguments.checkpoint.exists():
        raise ConfigError(f"There is no checkpoint at {arguments.checkpoint}.")
    options = {**flags.defaults(_LISTENING), **flags.given(arguments, _LISTENING)}
    with Stop() as stop, Terminal() as terminal:
        listener = open_listener(options)
        try:
            stop.wake_with(listener.interrupt)
            terminal.say(f"Listening on {listener.address}", "bold")
            terminal.say("Loading the checkpoint...")
            from bridge_server.serving import serve

            with contextlib.suppress(Interrupted):
                serve(arguments.checkpoint, listener, config=arguments.algo)
        finally:
            listener.close(finished=False)
        terminal.say(f"Stopped by {stop.reason}.")
    return 0
