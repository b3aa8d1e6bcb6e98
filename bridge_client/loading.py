"""Finds the code that a user names as `module:callable`."""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from bridge_client.errors import InvalidData, suggest


def load_module(name: str, reference: str) -> ModuleType:
    """Imports a module, looking in the current directory too. Errors begin with `reference`."""
    name = name.removesuffix(".py").replace("/", ".").lstrip(".")
    if not name:
        raise InvalidData(f'expected module:callable, got "{reference}".')
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        # A module that the user's module imports is a fault in their code: keep its traceback.
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise InvalidData(
            f'{reference}: no module "{name}" is installed or in {os.getcwd()}.'
        ) from None


def load_callable(reference: str) -> Callable[..., Any]:
    """Imports `module:callable`."""
    module_name, _, name = reference.partition(":")
    if not name:
        raise InvalidData(f'expected module:callable, got "{reference}".')
    module = load_module(module_name, reference)
    try:
        found: Any = functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        public = [known for known in dir(module) if not known.startswith("_")]
        raise InvalidData(
            f'{reference}: {module.__name__} has no "{name}".{suggest(name, public)}'
        ) from None
    if isinstance(found, ModuleType):
        raise InvalidData(f"{reference} is a module. Write {found.__name__}:CALLABLE.")
    if not callable(found):
        raise InvalidData(f"{reference}: expected a callable, got a {type(found).__name__}.")
    return found
