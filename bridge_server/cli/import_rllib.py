"""`bridge-server import`."""

import argparse
from pathlib import Path

from bridge_server.cli import flags
from bridge_server.plain_text import plain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="RLLIB_CHECKPOINT", type=Path, help="a directory that RLlib's PPO saved"
    )
    flags.add_output(parser, "CHECKPOINT", "a new directory")


def run(arguments: argparse.Namespace) -> int:
    from bridge_server.importing.conversion import import_checkpoint
    from bridge_server.run.terminal import Terminal

    with Terminal() as terminal:
        left_behind = import_checkpoint(arguments.source, arguments.output)
        terminal.say(f"Wrote {arguments.output}")
        if left_behind:
            terminal.say("\n  - ".join(["Not carried over:", *map(plain, left_behind)]))
    return 0
