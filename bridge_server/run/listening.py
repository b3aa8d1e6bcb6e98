"""Open the port as the options say."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bridge_server.config.declared_spaces import declaration_of
from bridge_server.config.options import LISTEN, listener_keywords
from bridge_server.errors import ConfigError, ListenError, SettingError

if TYPE_CHECKING:
    from bridge_server.transport.listener import Listener

MAX_TOKEN_BYTES = 4096


def read_token(token_file: str | None) -> str | None:
    from bridge_client.files.text import decode  # Of the server extra, which -h does without.

    if token_file is None:
        return os.environ.get("BRIDGE_TOKEN", "").strip() or None
    try:
        with Path(token_file).open("rb") as file:
            data = file.read(MAX_TOKEN_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"--token-file: cannot read {token_file}: {error.strerror}.") from None
    token = (decode(data) or "").strip()
    if not token or len(data) > MAX_TOKEN_BYTES or not (token.isascii() and token.isprintable()):
        raise ConfigError(
            f"--token-file: {token_file} must hold one line of ASCII text, "
            f"of 1 to {MAX_TOKEN_BYTES:,} bytes."
        )
    return token


def open_listener(options: Mapping[str, Any], former_address: str | None = None) -> "Listener":
    """With port 0, the port of `former_address` is tried first: clients may be waiting on it."""
    from bridge_server.transport.listener import Listener

    if options["num_sims"] != 1 and options["sim"] is None:
        raise ConfigError("--num-sims counts copies of --sim, which is not given.")
    keywords = listener_keywords(options)
    keywords["token"] = read_token(options["token_file"])
    keywords["spaces"] = declaration_of(options, keywords["limits"])
    host, _, port = options["listen"].rpartition(":")
    if former_address and int(port) == 0:
        with contextlib.suppress(ListenError, SettingError):
            former_port = LISTEN.parse(former_address).rpartition(":")[2]
            return Listener(f"{host}:{former_port}", **keywords)
    return Listener(options["listen"], **keywords)
