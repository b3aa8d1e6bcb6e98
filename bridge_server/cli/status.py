"""`bridge-server status`."""

import argparse
import json

from bridge_server.cli import remote
from bridge_server.plain_text import one_line
from bridge_server.run import status_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print all of it, as one JSON object")
    remote.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from bridge_server.transport.control import fetch_status

    address = remote.address(arguments)
    status = fetch_status(address, **remote.credentials(arguments))
    if arguments.json:
        print(json.dumps({key: value for key, value in status.items() if key != "spaces"}))
        return 0
    print(f"{address}: {one_line(status.get('state', 'running'))}")
    print(*status_text.report(status), sep="\n")
    for about in status.get("runners", ()):
        print(status_text.runner(about))
    for about in status.get("simulators", ()):
        print(status_text.simulator(about))
    for about in status.get("departed", ()):
        print(status_text.departure(about))
    for note in status.get("notes", ()):
        print(one_line(note, 400))
    return 0
