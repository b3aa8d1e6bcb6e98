"""`bridge-server tune`: its arguments."""

import argparse
import dataclasses

from bridge_server.cli import flags
from bridge_server.cli.train import add_config_arguments
from bridge_server.config import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    about = "for the trials and the best checkpoint (default: a new one in runs/)"
    run_dir = dataclasses.replace(options.RUN_DIR, help=about)
    of_the_run = [option for option in options.RUN if option not in options.OF_ONE_START]
    groups = {
        "the search, which the config file's `tune:` describes": [run_dir, *of_the_run],
        "each trial stops at whichever comes first": options.STOPPING,
        **options.LISTENING_GROUPS,
    }
    flags.add_groups(parser, groups)


def run(arguments: argparse.Namespace) -> int:
    from bridge_server.tune.tuning_run import tune

    return tune(arguments)
