"""`bridge-server set`."""

import argparse
import json

from bridge_server.cli import remote
from bridge_server.plain_text import one_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("settings", metavar="KEY=VALUE", nargs="+", help="all apply, or none does")
    remote.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from bridge_server.config import settings_layer
    from bridge_server.transport.control import change_settings

    settings = settings_layer.values(settings_layer.from_words(arguments.settings, "set"))
    changed = change_settings(remote.address(arguments), settings, **remote.credentials(arguments))
    for key, value in changed.items():
        print(f"{one_line(key)} = {json.dumps(value)}")
    if not changed:
        print("Nothing changed: the server already has these values.")
    return 0
