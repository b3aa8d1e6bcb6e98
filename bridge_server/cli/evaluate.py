"""`bridge-server evaluate`."""

import argparse
import contextlib
import itertools
import json
from pathlib import Path
from typing import TYPE_CHECKING

from bridge_server.cli import flags
from bridge_server.config.options import (
    EPISODES,
    EVALUATION_SEED,
    LISTENING,
    LISTENING_GROUPS,
    POLICY_SERVER,
)
from bridge_server.errors import Interrupted
from bridge_server.plain_text import one_line
from bridge_server.run.stopping import Stop

if TYPE_CHECKING:
    from bridge_server.evaluation.results import Results
    from bridge_server.run.terminal import Terminal

_OWN = (EPISODES, EVALUATION_SEED, flags.OWN_CLASSES)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    kinds = "a checkpoint, a run's directory, an ONNX file, random, or module:callable"
    add("policies", metavar="POLICY", nargs="+", help=f"{kinds}; the first is the baseline")
    for option in _OWN:
        flags.add_flag(parser, option)
    flags.add_set(parser, "an episode option, such as options.level=2 (default: the run's)")
    add("--opponent", metavar="POLICY", help="plays the other teams; the policies take every seat")
    add("--sample", action="store_true", help="draw actions, as in training")
    add("-o", "--output", metavar="DIR", type=Path, help="write episodes.csv and report.html there")
    add("--json", action="store_true", help="print the figures as JSON, in the last line")
    flags.add_groups(parser, {**LISTENING_GROUPS, "other ports": [POLICY_SERVER]})


def run(arguments: argparse.Namespace) -> int:
    from bridge_server.evaluation import files
    from bridge_server.evaluation.comparison import Comparison
    from bridge_server.run.ports import Ports
    from bridge_server.run.terminal import Terminal

    options = flags.values(arguments, [*_OWN, *LISTENING, POLICY_SERVER])
    chosen = flags.chosen_groups(arguments, "options", "team_of")
    with Terminal() as terminal, files.writable(arguments.output) as directory:
        comparison = Comparison(
            arguments.policies,
            options["episodes"],
            options["seed"],
            chosen["options"],
            arguments.sample,
            options["algo"],
            arguments.opponent,
            chosen["team_of"],
        )
        failure = None
        with Stop() as stop, contextlib.closing(Ports(options, stop)) as ports:
            terminal.say(f"Listening on {ports.listener.address}", "bold")
            ports.open_web("evaluation", terminal)
            try:
                comparison.play(ports.listener, terminal.show_progress)
                ports.finished = True
            except Interrupted:
                terminal.say(f"Stopped by {stop.reason}.", "bold")
            except Exception as error:
                failure = error  # What has been played is reported first.
            terminal.end_progress()
        if results := comparison.results():
            _show(results, terminal)
            if directory is not None:
                files.write(results, directory)
                terminal.say(f"Wrote {directory / files.REPORT} and {directory / files.EPISODES}")
            if arguments.json:
                print(json.dumps(results.summary()))
        if failure is not None:
            raise failure
    return 0 if ports.finished else 130


def _show(results: "Results", terminal: "Terminal") -> None:
    from bridge_server.evaluation.results import in_words

    several = len(results.names) > 1
    lines = [["", "mean", "95% interval", *["difference", "95% interval"] * several]]
    for heading, rows in results.table().items():
        lines.append([one_line(heading)])
        for _, name, mean, difference in rows:
            figures = in_words(mean) + in_words(difference, signed=True) * several
            lines.append([f"  {one_line(name)}", *figures])
    first, *widths = (max(map(len, own)) for own in itertools.zip_longest(*lines, fillvalue=""))
    terminal.say(results.setting())
    terminal.say("")
    for label, *cells in lines:
        text = "  ".join([label.ljust(first), *map(str.rjust, cells, widths)])
        terminal.say(text.rstrip(), "" if cells else "bold")
    terminal.say("")
    for verdict in [*results.tallies(), *results.verdicts()]:
        terminal.say(verdict, "bold")
    for note in results.notes():
        terminal.say(note, "yellow")
