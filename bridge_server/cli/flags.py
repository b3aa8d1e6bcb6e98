"""Options as flags of a command."""

import argparse
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from bridge_server.config.option_types import SIZE, text
from bridge_server.config.options import Option, defaults, given
from bridge_server.errors import ConfigError, SettingError

OWN_CLASSES = Option("algo", text("module:callable"), "supplies the checkpoint's own classes")


def add_groups(parser: argparse.ArgumentParser, groups: Mapping[str, Iterable[Option]]) -> None:
    for title, options in groups.items():
        group = parser.add_argument_group(title)
        for option in options:
            add_flag(group, option)


def add_flag(group: "argparse._ActionsContainer", option: Option) -> None:
    """A flag that the user leaves out parses as None, not as its default: a file may set it."""

    def parse(word: str) -> Any:
        try:
            return option.parse(word)
        except SettingError as error:
            raise argparse.ArgumentTypeError(error.args[1]) from None

    if option.type.metavar is None:
        group.add_argument(option.flag, action="store_true", default=None, help=option.help)
        return
    default = f"{option.default / 2**20:g}MiB" if option.type is SIZE else option.default
    about = option.help + ("" if default is None else f" (default: {default})")
    group.add_argument(option.flag, metavar=option.type.metavar, type=parse, help=about)


def add_checkpoint(
    parser: argparse.ArgumentParser, about: str = "such as RUN_DIR/checkpoints/best"
) -> None:
    parser.add_argument("checkpoint", metavar="CHECKPOINT", type=Path, help=about)
    add_flag(parser, OWN_CLASSES)


def add_output(parser: argparse.ArgumentParser, metavar: str, about: str) -> None:
    parser.add_argument("-o", "--output", metavar=metavar, type=Path, required=True, help=about)


def add_set(group: "argparse._ActionsContainer", about: str) -> None:
    about = f"{about}; repeatable"
    group.add_argument("--set", metavar="KEY=VALUE", action="extend", nargs="+", help=about)


def episode_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return chosen_groups(arguments, "options")["options"]


def chosen_groups(arguments: argparse.Namespace, *groups: str) -> dict[str, dict[str, Any]]:
    """What `--set` gives a command that trains nothing, and so takes no other setting."""
    from bridge_server.config import settings, settings_layer

    chosen = settings_layer.values(settings_layer.from_words(arguments.set or ()))
    for key in chosen:
        if not key.startswith(tuple(f"{group}." for group in groups)):
            raise ConfigError(
                f'--set: nothing is trained here, so expected options.KEY=VALUE, got "{key}".'
            )
    checked = {key: settings.convert(key, chosen[key]) for key in chosen}
    return {group: settings.group(checked, group) for group in groups}


def values(arguments: argparse.Namespace, options: Sequence[Option]) -> dict[str, Any]:
    """Of a command that reads no config file."""
    return defaults(options) | given(vars(arguments), options)
