"""Set a run up, new or resumed: its directory, its port, then its trainer."""

import argparse
import contextlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bridge_server import process
from bridge_server.checkpoints import CheckpointStore
from bridge_server.config import run_config, settings_layer
from bridge_server.config.run_config import RunConfig
from bridge_server.errors import ConfigError, Interrupted
from bridge_server.run import plot, run_directory
from bridge_server.run.ports import Ports
from bridge_server.run.run_directory import RunDirectory
from bridge_server.run.stopping import Stop
from bridge_server.run.terminal import Terminal

if TYPE_CHECKING:
    from bridge_server.training.trainer import Trainer

logger = logging.getLogger(__name__)


def train(arguments: argparse.Namespace) -> int:
    with Stop() as stop, Terminal() as terminal:
        asked = run_config.load(arguments)
        options = asked.options
        if options["resume"] and options["run_dir"] is None:
            raise ConfigError("--resume needs --run-dir, to name the run.")
        if not options["resume"] and options["algo"] is None:
            raise ConfigError("Name an algorithm, as in: bridge-server --algo PPO")
        path = Path(options["run_dir"]) if options["run_dir"] else None
        directory = RunDirectory(path, algo=options["algo"] or "", resume=options["resume"])
        with contextlib.closing(directory):
            try:
                _run(asked, arguments.max_config_bytes, directory, stop, terminal)
            except Interrupted:
                terminal.say(f"Stopped by {stop.reason}, before training began.", "bold")
            except Exception:
                directory.discard_if_empty()
                raise
    return 0


def _run(
    asked: RunConfig, max_config_bytes: int, directory: RunDirectory, stop: Stop, terminal: Terminal
) -> None:
    path = directory.path / run_directory.CONFIG
    former = run_config.read(path, max_config_bytes) if path.exists() else None
    config = asked.over(former or RunConfig())
    options = config.options
    store = CheckpointStore(directory.path / run_directory.CHECKPOINTS, options["keep_checkpoints"])
    checkpoint = store.resumable() if options["resume"] else None
    _check_algo(asked, former, directory.path, has_checkpoint=checkpoint is not None)
    settings = settings_layer.values(config.settings)
    if former is None:
        # At once, so that a run killed at any moment can resume.
        directory.write(run_directory.CONFIG, config.to_yaml(settings))

    ports = Ports(options, stop, directory.read(run_directory.ADDRESS))
    listener, curves = ports.listener, ports.curves
    with contextlib.ExitStack() as outermost, contextlib.ExitStack() as closing:
        picture = directory.path / run_directory.CURVE
        closing.callback(plot.draw, curves, directory.path.absolute().name, picture)
        closing.enter_context(contextlib.closing(ports))
        directory.write(run_directory.ADDRESS, f"{listener.address}\n")
        terminal.say(f"Listening on {listener.address}", "bold")
        terminal.say(f"Run directory: {directory.path}")
        if options["http"]:  # So that the page has the curves while RLlib loads.
            from bridge_server.run.metrics_log import MetricsLog

            curves.load(MetricsLog(directory.path).lines())
        ports.open_web(str(directory.path), terminal)
        if options["sim"]:
            where = f", on each of {options['runners']} runners" if options["runners"] > 1 else ""
            terminal.say(f"Launching {options['num_sims']} x {options['sim']}{where}")
        terminal.say("Loading RLlib...")

        algo, seed = options["algo"], options["seed"]
        keywords = {"listen": listener, "return_window": options["return_window"]}
        if options["record"]:
            keywords["record"] = directory.path / run_directory.EPISODES
        with settings_layer.locating_errors(config.settings):
            with process.loading():
                from bridge_server.run.training_loop import TrainingLoop
                from bridge_server.training.trainer import Trainer

                if checkpoint is None:
                    with run_config.locating_algo_errors(config.given["algo"]):
                        trainer = Trainer(algo, settings=settings, seed=seed, **keywords)
                    preset = trainer.resolved_settings.items()
                    settings = {k: v for k, v in preset if k not in trainer.settings} | settings
                else:
                    trainer = _restored_trainer(checkpoint, asked, former, keywords)
            with contextlib.closing(trainer):
                loop = TrainingLoop(trainer, options, directory, store, stop, terminal, curves)
                outermost.enter_context(loop.explaining_losses())
                loop.begin(checkpoint, listener.address)
                if checkpoint is not None and former is not None:
                    # The file must not claim a new setting before a checkpoint holds it.
                    loop.record_config(config.to_yaml(settings_layer.values(former.settings)))
                    loop.config_after_checkpoint = config.to_yaml(settings)
                else:
                    loop.record_config(config.to_yaml(settings))
                loop.run()
        ports.finished = not stop.by_signal
    loop.summarize()


def _check_algo(
    asked: RunConfig, former: RunConfig | None, run_dir: Path, has_checkpoint: bool
) -> None:
    new = asked.options["algo"]
    old = former.options["algo"] if former else None
    if new and old and ":" not in new + old and new.lower() != old.lower():
        raise ConfigError(f"{run_dir} holds a run of {old}, which cannot resume as {new}.")
    if new or has_checkpoint:
        return
    if old is None:
        raise ConfigError(f"{run_dir} holds no run to resume. To start one, add --algo NAME.")
    if ":" in old:
        raise ConfigError(
            f"This run was started with your own code, which is loaded only when you name it. "
            f"Add --algo {old}"
        )


def _restored_trainer(
    checkpoint: Path, asked: RunConfig, former: RunConfig | None, keywords: Mapping[str, Any]
) -> "Trainer":
    """A setting that is only repeated does not undo a live change, so one command can restart."""
    from bridge_server.training.trainer import Trainer

    before = _by_identity(settings_layer.values(former.settings if former else {}))
    given = settings_layer.values(asked.settings)
    repeated = {
        key: value
        for key, value in given.items()
        if (settings_layer.identity(key), value) in before.items()
    }
    algo = asked.options["algo"] or ""
    trainer = Trainer.restore(
        checkpoint,
        config=algo if ":" in algo else None,
        settings={key: value for key, value in given.items() if key not in repeated},
        seed=asked.options["seed"],
        **keywords,
    )
    now = _by_identity(trainer.settings)
    for key, value in _by_identity(repeated).items():
        if now.get(key, value) != value:
            logger.warning(
                "%s stays at %s, to which it was changed during the run. "
                "To go back, use: bridge-server set %s=%s",
                *(key, now[key], key, value),
            )
    return trainer


def _by_identity(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {settings_layer.identity(key): value for key, value in settings.items()}
