"""`bridge-server compare`."""

import argparse
import dataclasses
import statistics
from typing import TYPE_CHECKING

from bridge_server.cli import flags
from bridge_server.config.options import EPISODES, EVALUATION_SEED
from bridge_server.errors import ConfigError, Interrupted
from bridge_server.plain_text import one_line
from bridge_server.run.stopping import Stop

if TYPE_CHECKING:
    from bridge_server.evaluation.divergence import Replay
    from bridge_server.run.terminal import Terminal

_OWN = (
    dataclasses.replace(EPISODES, help="in each simulator", default=5),
    EVALUATION_SEED,
    flags.OWN_CLASSES,
)
_SHOWN = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("policy", metavar="POLICY", help="as for evaluate; it plays in the first simulator")
    add("--sim", metavar="COMMAND", action="append", default=[], help="twice: first and second")
    for option in _OWN:
        flags.add_flag(parser, option)
    flags.add_set(parser, "an episode option, such as options.level=2 (default: the run's)")


def run(arguments: argparse.Namespace) -> int:
    from bridge_server.evaluation.divergence import Replay
    from bridge_server.run.terminal import Terminal
    from bridge_server.transport.listener import Listener

    if len(arguments.sim) != 2:
        raise ConfigError(
            f"--sim: expected it twice, once for each simulator; got {len(arguments.sim)}."
        )
    options = flags.values(arguments, _OWN)
    with Terminal() as terminal, Stop() as stop:
        replay = Replay(
            arguments.policy,
            options["episodes"],
            options["seed"],
            flags.episode_options(arguments),
            options["algo"],
        )
        for command, play in zip(arguments.sim, (replay.record, replay.repeat), strict=True):
            listener, finished = Listener("127.0.0.1:0", sim=command), False
            try:
                stop.wake_with(listener.hub.interrupt)
                play(listener, terminal.show_progress)
                finished = True
            except Interrupted:
                return 130
            finally:
                listener.close(finished)
                terminal.end_progress()
        _show(replay, terminal)
    return 0


def _show(replay: "Replay", terminal: "Terminal") -> None:
    first, second = (
        statistics.median(job.outcome.steps for job in jobs if job.outcome)
        for jobs in (replay.first, replay.second)
    )
    terminal.say(
        f"The median of {len(replay.first)} episodes lasts {first:,g} steps in the first "
        f"simulator, and {second:,g} in the second."
    )
    partings, count = replay.partings()
    if not partings:
        terminal.say(f"All {count} signals stay together.", "bold")
        return
    lines = [["parts at step", "first", "second", "signal"]]
    for signal, step, one, other, _ in partings[:_SHOWN]:
        name = one_line(signal.name + (f", in {signal.unit}" if signal.unit else ""))
        lines.append([f"{step:,}", f"{one:.4g}", f"{other:.4g}", name])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    terminal.say("")
    for *cells, name in lines:
        terminal.say("  ".join([*map(str.rjust, cells, widths), name]))
    terminal.say("")
    terminal.say(f"{len(partings)} of {count} signals part.", "bold")
    if partings[0].step == 0:
        terminal.say(
            "Those at step 0 differ before any action: look at the start, the units and the axes.",
            "yellow",
        )
