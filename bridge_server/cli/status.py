"""`bridge-server status`."""

import argparse
import json

from bridge_server.cli import remote, wording
from bridge_server.cli.extras import require_server_extra
from bridge_server.cli.plain_text import one_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print all of it, as one JSON object")
    remote.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    require_server_extra()
    from bridge_server.control import fetch_status

    address = remote.address(arguments)
    status = fetch_status(address, **remote.credentials(arguments))
    if arguments.json:
        print(json.dumps({key: value for key, value in status.items() if key != "spaces"}))
        return 0
    print(f"{address}: {one_line(status.get('state', 'running'))}")
    for name, value in wording.progress(status):
        print(f"  {name:12} {value}")
    for line in [*wording.details(status), *wording.accounts(status)]:
        print(f"  {line}")
    for about in status.get("runners", ()):
        print(wording.runner(about))
    for about in status.get("simulators", ()):
        print(wording.simulator(about))
    for note in status.get("notes", ()):
        print(one_line(note, 400))
    return 0
