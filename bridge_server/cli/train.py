"""`bridge-server train`: its arguments."""

import argparse

from bridge_server.cli.extras import require_server_extra
from bridge_server.config import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_flags(parser, "the run", [*flags.RUN, flags.RECORD])
    add_config_arguments(parser)
    flags.add_flags(parser, "stop at whichever comes first", flags.STOPPING)
    for title, group in flags.LISTENING.items():
        flags.add_flags(parser, title, group)
    flags.add_flags(parser, "other ports", flags.WEB)
    flags.add_flags(parser, "spaces, for a PolicyClient that declares none", flags.SPACES)
    flags.add_flags(parser, "more processes and machines", flags.SCALING)


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    """The arguments that `run_config.load` needs."""
    group = parser.add_argument_group("settings")
    group.add_argument(
        "--set",
        metavar="KEY=VALUE",
        action="extend",
        nargs="+",
        help="a setting of the algorithm, such as lr=3e-4; repeatable",
    )
    group.add_argument(
        "--config", metavar="FILE", help="YAML or JSON: long flags as keys, and `settings:`"
    )
    flags.add_flag(group, flags.MAX_CONFIG_BYTES)


def run(arguments: argparse.Namespace) -> int:
    require_server_extra()
    from bridge_server.run.training_run import train

    return train(arguments)
