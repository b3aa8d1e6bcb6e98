"""The flags of the commands, in one table. A config file has the same names as keys."""

import argparse
import dataclasses
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bridge_client.files.scalars import resolve
from bridge_client.wire import DEFAULT_ADDRESS
from bridge_client.wire.limits import Limits
from bridge_server.config.space_text import NotASpace, parse_space

_GROUPED_DIGITS = re.compile(r"[-+]?[1-9]\d{0,2}([, '])\d{3}(\1\d{3})*")
_SIZE = re.compile(r"([\d.]+) *([kmg]i?b)", re.IGNORECASE)
_UNITS = {"kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}


class Expected(ValueError):
    """A value of the wrong kind. The message says which kind is right."""


def text(word: str) -> str:
    if not word.strip():
        raise Expected("some text")
    return word.strip()


def path(word: str) -> str:
    if not word.strip():
        raise Expected("a path")
    if re.search(r"[\x00-\x1f\x85]", word):
        raise Expected("a path with no control character (write / in place of a backslash)")
    try:
        return str(Path(word).expanduser())
    except RuntimeError:
        raise Expected("a path in a home directory that exists") from None


def address(word: str) -> str:
    match = re.fullmatch(r"(\S+):([0-9]{1,5})", word.strip())
    if not match or int(match[2]) > 65535 or "/" in word:
        raise Expected(f"HOST:PORT with a port up to 65535, such as {DEFAULT_ADDRESS}")
    return match[0]


def boolean(word: str) -> bool:
    value = resolve(word)
    if value not in (True, False):
        raise Expected("true or false")
    return bool(value)


def number(word: str) -> float:
    value = resolve(word)
    if type(value) not in (int, float) or not math.isfinite(value):
        raise Expected("a number, such as 450, 0.5 or 3e-4")
    return value


def seconds(word: str) -> float:
    value = resolve(word)
    if type(value) not in (int, float) or not 0 <= value < math.inf:
        raise Expected("a number of seconds, 0 or more")
    return value


def whole(least: int, most: int = 2**63 - 1) -> Callable[[str], int]:
    def convert(word: str) -> int:
        word = word.strip()
        if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", word):
            raise Expected("a whole number with no dot, which could mark thousands or decimals")
        value = resolve(re.sub("[, ']", "", word) if _GROUPED_DIGITS.fullmatch(word) else word)
        if type(value) is float and value.is_integer():
            value = int(value)
        if type(value) is not int or value < least:
            raise Expected(f"a whole number of {least} or more")
        if value > most:
            raise Expected(f"a whole number up to {most:,}")
        return value

    return convert


def size(word: str) -> int:
    try:
        if match := _SIZE.fullmatch(word.strip()):
            word = str(int(float(match[1]) * _UNITS[match[2].lower()]))
        return whole(1, 2**31 - 1)(word)  # gRPC counts bytes in a signed 32-bit number.
    except (ValueError, OverflowError):
        raise Expected("a size under 2 GiB, such as 1048576 or 128MiB") from None


def space(word: str) -> str:
    try:
        parse_space(word)
    except NotASpace as problem:
        raise Expected(f"a space as Gymnasium prints it ({problem})") from None
    return word.strip()


@dataclass(frozen=True)
class Flag:
    name: str
    metavar: str | None  # None for a switch.
    convert: Callable[[str], Any]
    help: str
    default: Any = None

    @property
    def spelling(self) -> str:
        return "--" + self.name.replace("_", "-")


ALGO = Flag("algo", "NAME", text, "PPO, APPO, IMPALA, DQN, SAC, ..., or module:callable")
OWN_CLASSES = Flag("algo", "module:callable", text, "supplies the checkpoint's own classes")
TLS_CA = Flag("tls_ca", "FILE", path, "admit only clients with a certificate from this authority")
TOKEN_FILE = Flag("token_file", "FILE", path, "holds the shared token (or set BRIDGE_TOKEN)")
MAX_CONFIG_BYTES = Flag("max_config_bytes", "SIZE", size, "of the config file", 2**20)

RUN = (
    ALGO,
    Flag("run_dir", "DIR", path, "for metrics and checkpoints (default: a new one under runs/)"),
    Flag("resume", None, boolean, "carry on with the run in --run-dir", False),
    Flag("seed", "N", whole(0, 2**32 - 1), "seeds the trainer and the episodes"),
    Flag("checkpoint_seconds", "S", seconds, "time between checkpoints", 60),
    Flag("return_window", "N", whole(1, 10**7), "episodes in the mean return", 100),
)
STOPPING = (
    Flag("stop_return", "R", number, "stop when the mean return of a full window reaches R"),
    Flag("stop_steps", "N", whole(1), "stop after N steps, resumes included"),
    Flag("stop_seconds", "S", seconds, "stop S seconds after the first step, or if none comes"),
)
SIMULATORS = (
    Flag("listen", "HOST:PORT", address, "port 0 picks a free one", DEFAULT_ADDRESS),
    Flag("sim", "COMMAND", text, "launch and supervise a simulator; it gets BRIDGE_ADDRESS"),
    Flag("num_sims", "N", whole(1), "copies of it, for each runner", 1),
)
SECURITY = (
    TOKEN_FILE,
    Flag("tls_cert", "FILE", path, "the server's certificate, in PEM"),
    Flag("tls_key", "FILE", path, "its private key"),
    TLS_CA,
    Flag("insecure", None, boolean, "listen beyond loopback with no token", False),
)
_LIMIT_HELP = {
    "message_bytes": "of one message",
    "space_depth": "levels of a space",
    "space_leaves": "leaves of a space",
    "open_episodes": "of one client",
    "clients": "connected at once",
}
LIMITS = tuple(
    Flag(
        f"max_{name}",
        "SIZE" if name.endswith("bytes") else "N",
        size if name.endswith("bytes") else whole(1, 2**31 - 1),
        _LIMIT_HELP[name],
        default,
    )
    for name, default in dataclasses.asdict(Limits()).items()
)
LISTENING = {"simulators": SIMULATORS, "security": SECURITY, "limits": LIMITS}
WEB = (
    Flag("http", "HOST:PORT", address, "serve a live page, and /metrics for Prometheus"),
    Flag("policy_server", "HOST:PORT", address, "also accept RLlib's own PolicyClient"),
)
RECORD = Flag("record", None, boolean, "write every episode to RUN_DIR/episodes, as Parquet", False)
SCALING = (
    Flag("runners", "N", whole(0, 10_000), "Ray actors that serve simulators and launch --sim", 0),
    Flag("ray_address", "ADDRESS", text, "HOST:PORT of the Ray cluster to join, or auto"),
    Flag("runner_port", "PORT", whole(1, 65535), "runner N, from 0, listens on PORT + N"),
)
SPACES = (
    Flag("observation_space", "SPACE", space, "such as 'Box(-inf, inf, (4,), float32)'"),
    Flag("action_space", "SPACE", space, "such as 'Discrete(2)'"),
    Flag("state_space", "SPACE", space, "with several agents, whose `roles:` are in the config"),
)
NOT_OF_A_SEARCH = (RECORD, *SCALING, *WEB, *SPACES)
TRAIN = (*RUN, *STOPPING, *SIMULATORS, *SECURITY, *LIMITS, *NOT_OF_A_SEARCH)


def add_flags(parser: argparse.ArgumentParser, title: str, flags: Iterable[Flag]) -> None:
    group = parser.add_argument_group(title)
    for flag in flags:
        add_flag(group, flag)


def add_flag(group: "argparse._ActionsContainer", flag: Flag) -> None:
    """A flag that the user leaves out parses as None, not as its default: a file may set it."""
    if flag.metavar is None:
        group.add_argument(flag.spelling, action="store_true", default=None, help=flag.help)
    else:
        default = "" if flag.default is None else f" (default: {_shown(flag)})"
        group.add_argument(
            flag.spelling, metavar=flag.metavar, type=_checked(flag), help=flag.help + default
        )


def given(arguments: argparse.Namespace, flags: Iterable[Flag]) -> dict[str, Any]:
    values = {flag.name: getattr(arguments, flag.name) for flag in flags}
    return {name: value for name, value in values.items() if value is not None}


def defaults(flags: Iterable[Flag]) -> dict[str, Any]:
    return {flag.name: flag.default for flag in flags}


def _shown(flag: Flag) -> str:
    return f"{flag.default / 2**20:g}MiB" if flag.convert is size else str(flag.default)


def _checked(flag: Flag) -> Callable[[str], Any]:
    def convert(word: str) -> Any:
        try:
            return flag.convert(word)
        except Expected as kind:
            raise argparse.ArgumentTypeError(f"expected {kind}, got {word!r}.") from None

    return convert
