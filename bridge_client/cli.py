"""The bridge-client command."""

import argparse
import contextlib
import importlib
import json
import logging
import sys
from collections.abc import Sequence
from typing import Any

from bridge_client.adapters.driver import whole_number
from bridge_client.adapters.play import Play
from bridge_client.client import DEFAULT_TIMEOUT_S
from bridge_client.errors import BridgeError

# Each has add_arguments(parser) and run(arguments, play), and imports without its simulator.
_ADAPTERS = {
    "gym": ("bridge_client.adapters.gym", "play a Gymnasium environment"),
    "pettingzoo": ("bridge_client.adapters.pettingzoo", "play a PettingZoo environment"),
    "gazebo": ("bridge_client.adapters.gazebo.command", "play the task in a Gazebo world"),
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else list(argv)
    arguments = _parser(argv[0] if argv else "").parse_args(argv)
    logging.basicConfig(format="%(message)s")
    play = Play(
        arguments.address,
        arguments.episodes,
        arguments.seed,
        not arguments.no_train,
        arguments.timeout,
        arguments.tls_ca,
        arguments.tls_cert,
        arguments.tls_key,
    )
    status = 0
    try:
        summary = arguments.run(arguments, play)
    except BridgeError as error:
        print(f"bridge-client: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        status = 130
        if not play.clients:
            return status
        summary = play.clients[-1].summary()
    print(json.dumps(summary) if arguments.json else _describe(summary))
    return status


def _parser(chosen: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bridge-client", description="Connect a simulator to bridge-server."
    )
    commands = parser.add_subparsers(required=True, metavar="SIMULATOR")
    for name, (module, summary) in _ADAPTERS.items():
        # An abbreviation that works today would break when a flag is added.
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:
            adapter = importlib.import_module(module)
            adapter.add_arguments(command)
            _add_shared_arguments(command)
            command.set_defaults(run=adapter.run)
    return parser


def _add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--address", metavar="HOST:PORT", help="default: BRIDGE_ADDRESS, then 127.0.0.1:9900")
    add("--episodes", type=whole_number(1), metavar="N", help="stop after N episodes")
    add("--seed", type=whole_number(0), metavar="N", help="episode k gets the seed N + k")
    add("--no-train", action="store_true", help="play greedily; nothing is trained on")
    add("--json", action="store_true", help="print the closing summary as JSON")
    add(
        "--timeout",
        type=_seconds,
        default=DEFAULT_TIMEOUT_S,
        metavar="S",
        help="seconds to wait for a server (default: %(default)g)",
    )
    add("--tls-ca", metavar="FILE", help="use TLS, and trust this certificate")
    add("--tls-cert", metavar="FILE", help="this client's certificate")
    add("--tls-key", metavar="FILE", help="its private key")


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise argparse.ArgumentTypeError(f'expected seconds from 0, or inf; got "{text}"')


def _describe(summary: dict[str, Any]) -> str:
    parts = [f"{summary['episodes']:,} episodes", f"{summary['steps']:,} steps"]
    if summary["return_mean"] is not None:
        parts.append(f"mean return {summary['return_mean']:.2f}")
    parts += [f"{name} {mean:.3g}" for name, mean in summary["stats"].items()]
    return ", ".join([*parts, f"{summary['steps_per_s']:,.0f} steps/s"])
