"""The command line of the conformance suite."""

import argparse
import sys
import textwrap
from collections import Counter
from collections.abc import Sequence

from bridge_client.errors import suggest
from bridge_server.conformance.harness import run_scenario
from bridge_server.conformance.scenarios import SCENARIOS

_SHOWN_LINES = 10


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m bridge_server.conformance",
        usage="%(prog)s [flags] -- COMMAND [ARGUMENT ...]",
        description="Tests a client against the protocol. COMMAND runs once for each scenario, "
        "and plays the simulator of docs/conformance.md.",
        allow_abbrev=False,
    )
    parser.add_argument("command", nargs="*", help=argparse.SUPPRESS)
    parser.add_argument("--list", action="store_true", help="show the scenarios")
    for flag, about in (("--only", "play only these"), ("--skip", "leave these out")):
        parser.add_argument(
            flag, type=_names, action="extend", default=[], metavar="NAME,...", help=about
        )
    parser.add_argument(
        "--timeout",
        type=_seconds,
        default=30.0,
        metavar="S",
        help="how long the client may be silent (default: %(default)g)",
    )
    arguments = parser.parse_args(argv)
    if arguments.list:
        for name, scenario in SCENARIOS.items():
            print(f"{name:18}{scenario.play.name:12}{scenario.__doc__}")
        return 0
    if not arguments.command:
        parser.error("the client's command is missing. Put it after --.")
    names = [name for name in arguments.only or SCENARIOS if name not in arguments.skip]
    try:
        return _play(names, arguments.command, arguments.timeout)
    except OSError as error:
        parser.error(f'cannot run "{arguments.command[0]}": {error.strerror}.')
    except KeyboardInterrupt:
        return 130


def _play(names: Sequence[str], command: Sequence[str], patience_s: float) -> int:
    counts: Counter[str] = Counter()
    for name in names:
        outcome, reason, output = run_scenario(SCENARIOS[name](), command, patience_s)
        counts[outcome] += 1
        print(f"{outcome:9}{name}{': ' * bool(reason)}{reason}", flush=True)
        if shown := output.splitlines()[-_SHOWN_LINES:]:
            print(textwrap.indent("\n".join(shown), " " * 9 + "| "), flush=True)
    print(", ".join(f"{counts[each]} {each}" for each in ("passed", "failed", "skipped")))
    return 0 if counts["passed"] and not counts["failed"] else 1


def _names(text: str) -> list[str]:
    names = text.split(",")
    for name in names:
        if name not in SCENARIOS:
            hint = suggest(name, SCENARIOS) or " See --list."
            raise argparse.ArgumentTypeError(f'there is no scenario "{name}".{hint}')
    return names


def _seconds(text: str) -> float:
    try:
        if float(text) > 0:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f'expected seconds above 0, got "{text}".')


if __name__ == "__main__":
    sys.exit(main())
