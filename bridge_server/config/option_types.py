"""The types of options: how each is read from text, and what Python code may give for it."""

import math
import numbers
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bridge_client.files.scalars import resolve
from bridge_client.wire import DEFAULT_ADDRESS
from bridge_server.config.space_text import NotASpace, parse_space
from bridge_server.errors import suggest

_GROUPED_DIGITS = re.compile(r"[-+]?[1-9]\d{0,2}([, '])\d{3}(\1\d{3})*")
_SIZE = re.compile(r"([\d.]+) *([kmg]i?b)", re.IGNORECASE)
_UNITS = {"kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}


class Refused(ValueError):
    """A wrong value. It may say more exactly than its type what was expected, and add a hint."""

    def __init__(self, expected: str = "", hint: str = "") -> None:
        self.expected, self.hint = expected, hint


@dataclass(frozen=True)
class OptionType:
    metavar: str | None  # None for a switch.
    expected: str
    parse: Callable[[str], Any]  # Raises Refused.
    # Python objects that are checked by their text, and those that are taken as they are.
    spelled: tuple[type, ...] = (str,)
    verbatim: tuple[type, ...] = ()


def _text(word: str) -> str:
    if not word.strip():
        raise Refused
    return word.strip()


def _path(word: str) -> str:
    if not word.strip():
        raise Refused
    if re.search(r"[\x00-\x1f\x85]", word):
        raise Refused("a path with no control character (write / in place of a backslash)")
    try:
        return str(Path(word).expanduser())
    except RuntimeError:
        raise Refused("a path in a home directory that exists") from None


def _address(word: str) -> str:
    match = re.fullmatch(r"(\S+):([0-9]{1,5})", word.strip())
    if not match or int(match[2]) > 65535 or "/" in word:
        raise Refused
    return match[0]


def _boolean(word: str) -> bool:
    if (value := resolve(word)) not in (True, False):
        raise Refused
    return bool(value)


def _size(word: str) -> int:
    try:
        if match := _SIZE.fullmatch(word.strip()):
            word = str(int(float(match[1]) * _UNITS[match[2].lower()]))
        return whole(1, 2**31 - 1).parse(word)  # gRPC counts bytes in a signed 32-bit number.
    except (ValueError, OverflowError):
        raise Refused from None


def _space(word: str) -> str:
    try:
        parse_space(word)
    except NotASpace as problem:
        raise Refused(f"a space as Gymnasium prints it ({problem})") from None
    return word.strip()


def _metric(word: str) -> str:
    pattern = r"episode_(return|len)_mean|elo|stats\..+|policies\..+\.return_mean"
    if not re.fullmatch(pattern, word.strip()):
        raise Refused
    return word.strip()


def text(metavar: str, verbatim: tuple[type, ...] = ()) -> OptionType:
    return OptionType(metavar, "some text", _text, verbatim=verbatim)


def path(metavar: str) -> OptionType:
    return OptionType(metavar, "a path", _path, (str, os.PathLike))


def real(metavar: str, expected: str, accepts: Callable[[float], bool]) -> OptionType:
    def parse(word: str) -> float:
        value = resolve(word)
        if type(value) not in (int, float) or not accepts(value):
            raise Refused
        return value

    return OptionType(metavar, expected, parse, (numbers.Real,))


def whole(least: int, most: int = 2**63 - 1, metavar: str = "N") -> OptionType:
    def parse(word: str) -> int:
        word = word.strip()
        if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", word):
            raise Refused("a whole number with no dot, which could mark thousands or decimals")
        value = resolve(re.sub("[, ']", "", word) if _GROUPED_DIGITS.fullmatch(word) else word)
        if type(value) is float and value.is_integer():
            value = int(value)
        if type(value) is not int or value < least:
            raise Refused
        if value > most:
            raise Refused(f"a whole number up to {most:,}")
        return value

    return OptionType(metavar, f"a whole number of {least} or more", parse, (numbers.Real,))


def one_of(*choices: str) -> OptionType:
    def parse(word: str) -> str:
        if word.lower() not in choices:
            raise Refused(hint=suggest(word, choices))
        return word.lower()

    return OptionType("NAME", " or ".join(choices), parse)


FILE = path("FILE")
METRIC = OptionType(
    "METRIC",
    "episode_return_mean, episode_len_mean, elo, stats.NAME or policies.NAME.return_mean",
    _metric,
)
ADDRESS = OptionType(
    "HOST:PORT", f"HOST:PORT with a port up to 65535, such as {DEFAULT_ADDRESS}", _address
)
COMMAND = OptionType(
    "COMMAND", "a command, as text or as a list of words", _text, verbatim=(list, tuple)
)
SWITCH = OptionType(None, "true or false", _boolean, (numbers.Integral, np.bool_))
SECONDS = real("S", "a number of seconds, 0 or more", lambda value: 0 <= value < math.inf)
SIZE = OptionType("SIZE", "a size under 2 GiB, such as 1048576 or 128MiB", _size, (numbers.Real,))
SPACE = OptionType("SPACE", "a space as Gymnasium prints it, as text", _space)
