"""`bridge-server train`: its arguments."""

import argparse

from bridge_server.cli import flags
from bridge_server.config import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_groups(parser, {"the run": [*options.RUN, *options.KEEPING, options.RECORD]})
    add_config_arguments(parser)
    groups = {
        "stop at whichever comes first": options.STOPPING,
        **options.LISTENING_GROUPS,
        "other ports": options.WEB,
        "spaces, for a PolicyClient that declares none": options.SPACES,
        "more processes and machines": options.SCALING,
    }
    flags.add_groups(parser, groups)


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    """The arguments that `run_config.load` needs."""
    group = parser.add_argument_group("settings")
    flags.add_set(group, "a setting of the algorithm, such as lr=3e-4")
    group.add_argument(
        "--config", metavar="FILE", help="YAML or JSON: long flags as keys, and `settings:`"
    )
    flags.add_flag(group, options.MAX_CONFIG_BYTES)
    parser.set_defaults(max_config_bytes=options.MAX_CONFIG_BYTES.default)


def run(arguments: argparse.Namespace) -> int:
    from bridge_server.run.training_run import train

    return train(arguments)
