"""Set a search up: its config, its directory and its address, then its trials."""

import argparse
import contextlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bridge_client.errors import BridgeError
from bridge_server import process
from bridge_server.config import run_config, settings_layer
from bridge_server.config.options import NOT_OF_A_SEARCH, OF_ONE_START, defaults
from bridge_server.config.run_config import RunConfig
from bridge_server.errors import ConfigError
from bridge_server.run import status_text
from bridge_server.run.listening import open_listener
from bridge_server.run.run_directory import ADDRESS, CONFIG, RunDirectory
from bridge_server.run.stopping import Stop
from bridge_server.run.terminal import Terminal
from bridge_server.transport.launcher import check_command
from bridge_server.tune.ranking import SUMMARY, TRIALS, Ranking
from bridge_server.tune.section import TuneSection, read_section

_ONLY_OF_TRAIN = {"roles": None, **defaults(NOT_OF_A_SEARCH)}


def tune(arguments: argparse.Namespace) -> int:
    with Stop() as stop, Terminal() as terminal:
        config = run_config.load(arguments, sections=["tune"])
        section, options = read_section(config), config.options
        if options["resume"]:
            raise ConfigError(f"{config.given['resume'].origin}: a search cannot resume.")
        for name, default in _ONLY_OF_TRAIN.items():
            if options[name] != default:
                raise ConfigError(
                    f"{config.given[name].origin}: {name} is for bridge-server train. "
                    "A search does not take it."
                )
        if options["algo"] is None and "algo" not in section.search:
            raise ConfigError("Name an algorithm, with a line such as `algo: PPO`.")
        with contextlib.closing(_new_directory(options)) as directory:
            try:
                _run(config, section, directory, stop, terminal)
            except Exception:
                _discard_if_untrained(directory)
                raise
    return 0


def _run(
    config: RunConfig, section: TuneSection, directory: RunDirectory, stop: Stop, terminal: Terminal
) -> None:
    left_out = (*defaults(OF_ONE_START), *_ONLY_OF_TRAIN)
    options = {k: v for k, v in config.options.items() if k not in left_out}
    directory.write(CONFIG, config.to_yaml(settings_layer.values(config.settings)))
    terminal.say(f"Run directory: {directory.path}")
    if options["sim"] is None:
        options["listen"] = _try_address(options)
        directory.write(ADDRESS, f"{options['listen']}\n")
        terminal.say(f"The trials take turns on {options['listen']}", "bold")
        terminal.say(f"Start simulators with: bridge-client ... --address {options['listen']}")
    else:
        check_command(options["sim"])
        any_port = options["listen"].rpartition(":")[0] + ":0"
        _try_address(options | {"listen": any_port, "sim": None, "num_sims": 1})
    terminal.say("Loading RLlib...")

    process.prepare_search()
    from bridge_server.tune import search
    from bridge_server.tune.plan import Plan

    plan = Plan(config, section)
    ranking = Ranking(plan.trials, plan.varied, section, options, directory, terminal)
    if stop.reason is None:
        goal = f"{'highest' if section.mode == 'max' else 'lowest'} {section.metric}"
        trials = status_text.count(len(plan.trials), "trial")
        pace = f"{plan.concurrency} at a time"
        terminal.say(f"Starting Ray for {trials}, {pace}, to find the {goal}.")
        with contextlib.closing(ranking):
            search.search(options, plan, ranking, stop)
    if stop.reason is not None:
        terminal.say(f"Stopped by {stop.reason}.", "bold")
    if not ranking.has_results:
        if stop.reason is None:
            raise BridgeError("No trial finished an iteration.")
        _discard_if_untrained(directory)
    elif not ranking.summarize() and stop.reason is None:
        raise BridgeError(f"No trial left a checkpoint with {section.metric}, so none is the best.")


def _new_directory(options: Mapping[str, Any]) -> RunDirectory:
    path = Path(options["run_dir"]) if options["run_dir"] else None
    taken = ConfigError(f"{path} already holds a run. Choose another --run-dir.")
    if path and any(os.path.lexists(path / name) for name in (TRIALS, SUMMARY)):
        raise taken
    try:
        return RunDirectory(path, algo="tune", resume=False)
    except ConfigError as error:
        raise (taken if "--resume" in str(error) else error) from None


def _discard_if_untrained(directory: RunDirectory) -> None:
    """So that the corrected call can run. The failures have been shown."""
    if not any((directory.path / TRIALS).glob("*/metrics.jsonl")):
        shutil.rmtree(directory.path / TRIALS, ignore_errors=True)
        (directory.path / SUMMARY).unlink(missing_ok=True)
        directory.discard_if_empty()


def _try_address(options: Mapping[str, Any]) -> str:
    """Meets a used port or a wrong certificate before any trial does, and resolves port 0."""
    listener = open_listener(options)
    listener.close(finished=False)
    return listener.address
