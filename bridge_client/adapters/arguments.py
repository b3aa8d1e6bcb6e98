"""Command-line arguments that several adapters take."""

import argparse
import contextlib
from collections.abc import Callable
from typing import TypeVar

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
