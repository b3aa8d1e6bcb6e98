"""Picks the subcommand, and turns errors into exit statuses."""

import argparse
import importlib
import re
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import NoReturn

from bridge_client.errors import BridgeError
from bridge_server.errors import ConfigError, suggest
from bridge_server.plain_text import plain
from bridge_server.process import tune_process

# Each has a module with `add_arguments(parser)` and `run(arguments) -> int`, which must import
# with no extra installed.
COMMANDS = {
    "train": ("train", "train on the simulators that connect (the default)"),
    "serve": ("serve", "answer with a checkpoint's greedy actions, with no training"),
    "evaluate": ("evaluate", "compare policies and controllers on the same seeds"),
    "compare": ("compare", "find the signals in which two simulators part first"),
    "export": ("export", "write a checkpoint's policy as one ONNX file"),
    "status": ("status", "show what a running server is doing"),
    "set": ("set_settings", "change settings of a running server"),
    "adapt": ("adapt", "fit a MAML checkpoint to a new simulator"),
    "tune": ("tune", "search for the best settings, with Ray Tune"),
    "import": ("import_rllib", "turn a checkpoint of RLlib's own into one of ours"),
}
# Looked up before anything imports them, to tell a missing extra from a bug.
_SERVER_EXTRA = (
    "ray",
    "torch",
    "charset_normalizer",
    "grpc_health",
    "grpc_reflection",
    "jinja2",
    "matplotlib",
    "onnx",
    "PIL",
    "prometheus_client",
    "pyarrow",
    "pydantic",
    "rich",
    "ruamel",
    "safetensors",
    "scipy",
    "tensorboardX",
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message.removeprefix('argument ').rstrip('.')}. See {self.prog} -h.")


def dispatch(argv: Sequence[str] | None = None) -> int:
    tune_process()
    try:
        return _run(list(sys.argv[1:] if argv is None else argv))
    except BridgeError as error:
        print(f"bridge-server: {plain(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1


def _run(words: list[str]) -> int:
    named = bool(words) and not words[0].startswith("-")
    command = words.pop(0) if named else "train"
    if command not in COMMANDS:
        raise ConfigError(
            f'Unknown command "{command}".{suggest(command, COMMANDS)} '
            f"The commands are {', '.join(COMMANDS)}. To train, write --algo NAME."
        )
    module_name, summary = COMMANDS[command]
    module = importlib.import_module(f"{__package__}.{module_name}")
    others = "\n".join(f"  {name:10}{about}" for name, (_, about) in COMMANDS.items())
    parser = _Parser(
        prog=f"bridge-server {command}" if named else "bridge-server",
        description=summary if named else f"commands, each with its own -h:\n{others}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # A later flag would break a script that abbreviates.
    )
    module.add_arguments(parser)
    arguments, unknown = parser.parse_known_args(_attach_negative_numbers(words))
    if unknown:
        word = unknown[0].partition("=")[0]
        if word.startswith("-"):
            hint = suggest(word, _flags_of(parser)) or f" See {parser.prog} -h."
            raise ConfigError(f"Unknown flag {word}.{hint}")
        parser.error(f'Unexpected word "{word}". Put quotes around a value that holds spaces')
    if missing := [name for name in _SERVER_EXTRA if find_spec(name) is None]:
        raise BridgeError(
            f"This command needs the server extra, rllib-bridge[server] "
            f"(missing: {', '.join(missing)}). "
            'In a clone of the project, run: pip install ".[server]"'
        )
    if "checkpoint" in arguments and not arguments.checkpoint.exists():
        raise ConfigError(f"There is no checkpoint at {arguments.checkpoint}.")
    return module.run(arguments)


def _flags_of(parser: argparse.ArgumentParser) -> list[str]:
    return re.findall(r"^ +(?:-\w[^,\n]*, )?(--[\w-]+)", parser.format_help(), re.MULTILINE)


def _attach_negative_numbers(words: list[str]) -> list[str]:
    """argparse takes -200 for a value, but -2e2 for a flag."""
    joined: list[str] = []
    for word in words:
        if joined and re.fullmatch(r"--[\w-]+", joined[-1]) and re.match(r"-\.?\d", word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined
