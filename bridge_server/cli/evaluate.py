"""`bridge-server evaluate`."""

import argparse
import contextlib
import json
from pathlib import Path
from typing import TYPE_CHECKING

from bridge_client.errors import BridgeError
from bridge_server.cli import flags
from bridge_server.config.options import EPISODES, EVALUATION_SEED, LISTENING, LISTENING_GROUPS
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
    add("--sample", action="store_true", help="draw actions, as in training")
    add("-o", "--output", metavar="DIR", type=Path, help="write episodes.csv and report.html there")
    add("--json", action="store_true", help="print the figures as JSON, in the last line")
    flags.add_groups(parser, LISTENING_GROUPS)


def run(arguments: argparse.Namespace) -> int:
    from bridge_server.evaluation import files
    from bridge_server.evaluation.comparison import Comparison
    from bridge_server.run.ports import Ports
    from bridge_server.run.terminal import Terminal

    options, chosen = flags.values(arguments, [*_OWN, *LISTENING]), flags.episode_options(arguments)
    with Terminal() as terminal, files.writable(arguments.output) as directory:
        comparison = Comparison(
            arguments.policies,
            options["episodes"],
            options["seed"],
            chosen,
            arguments.sample,
            options["algo"],
        )
        failure = None
        with Stop() as stop, contextlib.closing(Ports(options, stop)) as ports:
            terminal.say(f"Listening on {ports.listener.address}", "bold")
            try:
                comparison.play(ports.listener, terminal.show_progress)
                ports.finished = True
            except Interrupted:
                terminal.say(f"Stopped by {stop.reason}.", "bold")
            except BridgeError as error:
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

    several, rows = len(results.names) > 1, []
    for heading, measure in results.measures.items():
        rows.append([heading, "mean", "95% interval", *["difference", "95% interval"] * several])
        for name, mean, gap in zip(results.names, measure.means, measure.differences, strict=True):
            rows.append([f"  {name}", *in_words(mean), *in_words(gap, signed=True) * several])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    terminal.say(results.setting())
    for name, *cells in rows:
        is_heading = cells[0] == "mean"
        figures = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
        label = ("" if is_heading else "  ") + one_line(name)
        if is_heading:
            terminal.say("")
        terminal.say("  ".join([label.ljust(widths[0]), *figures]).rstrip(), "bold" * is_heading)
    terminal.say("")
    for verdict in results.verdicts():
        terminal.say(verdict, "bold")
    for note in results.notes():
        terminal.say(note, "yellow")
