"""`bridge-server tune`: its arguments."""

import argparse
import dataclasses

from bridge_server.cli.extras import require_server_extra
from bridge_server.cli.train import add_config_arguments
from bridge_server.config import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    reworded = {"run_dir": "for the trials and the best checkpoint (default: a new one in runs/)"}
    about_the_run = [
        dataclasses.replace(flag, help=reworded.get(flag.name, flag.help))
        for flag in flags.RUN
        if flag.name != "resume"
    ]
    flags.add_flags(parser, "the search, which the config file's `tune:` describes", about_the_run)
    flags.add_flags(parser, "each trial stops at whichever comes first", flags.STOPPING)
    for title, group in flags.LISTENING.items():
        flags.add_flags(parser, title, group)


def run(arguments: argparse.Namespace) -> int:
    require_server_extra()
    from bridge_server.tune.tuning_run import tune

    return tune(arguments)
