"""What the commands that talk to a running server share."""

import argparse
import os
from typing import Any

from bridge_client.wire import DEFAULT_ADDRESS
from bridge_server.config import flags
from bridge_server.errors import ConfigError
from bridge_server.run.listening import read_token

_ADDRESS_HELP = f"of the server (default: BRIDGE_ADDRESS, then {DEFAULT_ADDRESS})"
_FLAGS = (
    flags.Flag("address", "HOST:PORT", flags.address, _ADDRESS_HELP),
    flags.TOKEN_FILE,
    flags.Flag("tls_ca", "FILE", flags.path, "use TLS, and trust this authority"),
    flags.Flag("tls_cert", "FILE", flags.path, "a client certificate, if the server wants one"),
    flags.Flag("tls_key", "FILE", flags.path, "its private key"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_flags(parser, "the server", _FLAGS)


def address(arguments: argparse.Namespace) -> str:
    word = arguments.address or os.environ.get("BRIDGE_ADDRESS") or DEFAULT_ADDRESS
    try:
        return flags.address(word)
    except flags.Expected as kind:
        raise ConfigError(f"BRIDGE_ADDRESS: expected {kind}, got {word!r}.") from None


def credentials(arguments: argparse.Namespace) -> dict[str, Any]:
    files = {name: getattr(arguments, name) for name in ("tls_ca", "tls_cert", "tls_key")}
    return {"token": read_token(arguments.token_file), **files}
