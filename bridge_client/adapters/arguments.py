"""Command-line arguments that several adapters take."""

import argparse
import contextlib
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from bridge_client.files.scalars import parse_word

Number = TypeVar("Number", int, float)


def add_num_envs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--num-envs",
        type=whole_number(1),
        default=1,
        metavar="N",
        help="environments that share each message (default: 1)",
    )


def number(
    kind: type[Number], is_valid: Callable[[Number], bool], expected: str
) -> Callable[[str], Number]:
    """An argparse type. `expected` begins the error's sentence, up to "got"."""

    def parse(text: str) -> Number:
        with contextlib.suppress(ValueError):
            if is_valid(value := kind(text)):
                return value
        raise argparse.ArgumentTypeError(f'expected {expected} got "{text}"')

    return parse


def whole_number(least: int) -> Callable[[str], int]:
    return number(int, lambda value: value >= least, f"a whole number from {least},")


def key_value(text: str) -> tuple[str, Any]:
    """An argparse type for KEY=VALUE. The value is read as the server reads one of `--set`."""
    key, _, value = (part.strip() for part in text.partition("="))
    if not key or not value:
        raise argparse.ArgumentTypeError(f'expected KEY=VALUE, such as size=5, got "{text}"')
    try:
        return key, parse_word(value)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{key}: {error}") from None


def nested(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A dot in a key leads into a mapping. Of two values for one key, the later wins."""
    whole: dict[str, Any] = {}
    for key, value in pairs:
        *parents, last = key.split(".")
        inner = whole
        for parent in parents:
            if not isinstance(inner.get(parent), dict):
                inner[parent] = {}
            inner = inner[parent]
        inner[last] = value
    return whole
