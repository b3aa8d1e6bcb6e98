"""What the commands that talk to a running server share."""

import argparse
import os
from typing import Any

from bridge_client.wire import DEFAULT_ADDRESS
from bridge_server.cli import flags
from bridge_server.config.option_types import ADDRESS, FILE
from bridge_server.config.options import TOKEN_FILE, Option
from bridge_server.run.listening import read_token

_ADDRESS_HELP = f"of the server (default: BRIDGE_ADDRESS, then {DEFAULT_ADDRESS})"
_TLS = (
    Option("tls_ca", FILE, "use TLS, and trust this authority"),
    Option("tls_cert", FILE, "a client certificate, if the server wants one"),
    Option("tls_key", FILE, "its private key"),
)
_OPTIONS = (Option("address", ADDRESS, _ADDRESS_HELP), TOKEN_FILE, *_TLS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_groups(parser, {"the server": _OPTIONS})


def address(arguments: argparse.Namespace) -> str:
    word = os.environ.get("BRIDGE_ADDRESS") or DEFAULT_ADDRESS
    return arguments.address or Option("BRIDGE_ADDRESS", ADDRESS, "").parse(word)


def credentials(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"token": read_token(arguments.token_file), **flags.values(arguments, _TLS)}
