"""Finds the code that a user names as `module:callable`."""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

from bridge_client.errors import InvalidData, suggest


def load_callable(reference: str) -> Callable[..., Any]:
    """Imports `module:callable`, looking in the current directory too."""
    module_name, _, name = reference.partition(":")
    module_name = module_name.removesuffix(".py").replace("/", ".").lstrip(".")
    if not module_name or not name:
        raise InvalidData(f'expected module:callable, got "{reference}".')
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        # A module that the user's module imports is a fault in their code: keep its traceback.
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise InvalidData(
            f'{reference}: no module "{module_name}" is installed or in {os.getcwd()}.'
        ) from None
    try:
        found: Any = functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        public = [known for known in dir(module) if not known.startswith("_")]
        raise InvalidData(
            f'{reference}: {module_name} has no "{name}".{suggest(name, public)}'
        ) from None
    if not callable(found):
        raise InvalidData(f"{reference}: expected a callable, got a {type(found).__name__}.")
    return found
