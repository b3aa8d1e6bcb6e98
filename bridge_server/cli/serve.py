"""`bridge-server serve`."""

import argparse
import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bridge_server import process
from bridge_server.cli import flags
from bridge_server.config.options import LISTENING, LISTENING_GROUPS, RECORD, RUN_DIR, WEB
from bridge_server.errors import CheckpointError, ConfigError, Interrupted
from bridge_server.run.stopping import Stop, watching

_POINT_EVERY_S = 1.0
_RUN_DIR = replace(RUN_DIR, help="for --record (default: a new one under runs/)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_checkpoint(parser)
    parser.add_argument("--sample", action="store_true", help="draw actions, as in training")
    flags.add_set(parser, "an episode option, in place of the run's: options.KEY=VALUE")
    flags.add_groups(
        parser, {"recording": (RECORD, _RUN_DIR), **LISTENING_GROUPS, "other ports": WEB}
    )


def run(arguments: argparse.Namespace) -> int:
    from bridge_server.run.ports import Ports
    from bridge_server.run.terminal import Terminal

    options, steps = flags.values(arguments, [*LISTENING, *WEB]), 0
    chosen = flags.episode_options(arguments)
    if arguments.run_dir is not None and not arguments.record:
        raise ConfigError("--run-dir is where --record writes. Add --record.")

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

            with (
                _recording(arguments) as record,
                watching(add_point, _POINT_EVERY_S),
                contextlib.suppress(Interrupted),
            ):
                if record:
                    terminal.say(f"Recording to {record}", "bold")
                serve(
                    arguments.checkpoint,
                    ports.listener,
                    arguments.algo,
                    options=chosen,
                    sample=arguments.sample,
                    record=record,
                )
        terminal.say(f"Stopped by {stop.reason}.")
    return 0


@contextlib.contextmanager
def _recording(arguments: argparse.Namespace) -> Iterator[Path | None]:
    from bridge_server.run.run_directory import EPISODES, RunDirectory

    if not arguments.record:
        yield None
        return
    with contextlib.closing(RunDirectory(arguments.run_dir, algo="serve", resume=True)) as home:
        try:
            yield home.path / EPISODES
        except CheckpointError:
            home.discard_if_empty()
            raise
