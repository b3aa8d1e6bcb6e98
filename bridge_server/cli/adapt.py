"""`bridge-server adapt`."""

import argparse
import contextlib
from pathlib import Path

from bridge_server.cli import flags
from bridge_server.config.option_types import whole
from bridge_server.config.options import LISTENING, LISTENING_GROUPS, Option
from bridge_server.errors import ConfigError, Interrupted
from bridge_server.run.stopping import Stop

_STEPS = Option("steps", whole(1), "gradient steps, each on new episodes", 1)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_checkpoint(parser, "one of MAML")
    flags.add_output(parser, "CHECKPOINT", "a new directory")
    flags.add_set(parser, "a setting, such as episodes_per_task=10 or options.goal=[0.3,0.1]")
    flags.add_flag(parser, _STEPS)
    flags.add_groups(parser, LISTENING_GROUPS)


def run(arguments: argparse.Namespace) -> int:
    from bridge_server.config import settings_layer
    from bridge_server.run.ports import Ports
    from bridge_server.run.terminal import Terminal
    from bridge_server.training.trainer import Trainer

    options = flags.values(arguments, [_STEPS, *LISTENING])
    settings = settings_layer.from_words(arguments.set or ())
    _check_paths(arguments.checkpoint, arguments.output)
    with Stop() as stop, Terminal() as terminal, contextlib.closing(Ports(options, stop)) as ports:
        terminal.say(f"Listening on {ports.listener.address}", "bold")
        try:
            with settings_layer.locating_errors(settings):
                trainer = Trainer.restore(
                    arguments.checkpoint,
                    config=arguments.algo,
                    settings=settings_layer.values(settings),
                    listen=ports.listener,
                )
            with contextlib.closing(trainer):
                for step in range(1, options["steps"] + 1):
                    mean = trainer.algorithm.adapt()
                    # After each, so that a signal loses no step that has been paid for.
                    trainer.save(arguments.output)
                    terminal.say(f"Step {step}, from a return of {mean:.4g}: {arguments.output}")
            ports.finished = True
        except Interrupted:
            terminal.say(f"Stopped by {stop.reason}.")
    return 0


def _check_paths(checkpoint: Path, output: Path) -> None:
    from bridge_server.checkpoints import read_checkpoint

    if (name := read_checkpoint(checkpoint, ()).content["algorithm"]) != "MAML":
        raise ConfigError(
            f"{checkpoint} was trained with {name}, and only MAML learns to adapt. To train on "
            "from it, use --set start_from=CHECKPOINT."
        )
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise ConfigError(f"--output: {output} exists already. Name a new directory.")
