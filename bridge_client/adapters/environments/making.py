"""Makes the environment that a user names by a registry's id or as `module:callable`."""

import contextlib
import copy
import functools
import importlib.util
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from bridge_client.errors import BridgeError, InvalidData, suggest
from bridge_client.loading import load_callable, load_module

_CONFIG = re.compile(r"(\w+_)?(config|cfg)")
_UNKNOWN_KEYWORD = re.compile(r"got an unexpected keyword argument '(\w+)'")
_MISSING = re.compile(r"missing \d+ required [\w-]+ arguments?: '(\w+)'")
# gymnasium.make keeps these for itself.
_OF_MAKE = ("max_episode_steps", "disable_env_checker")
_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class EnvContext(dict[str, Any]):
    """A constructor's `config`, with the attributes that RLlib gives it."""

    worker_index = vector_index = num_workers = 0
    remote = recreated_worker = False


def make_env(name: str, arguments: Mapping[str, Any], index: int = 0) -> Any:
    """`arguments` are for its constructor, and `index` is the copy's number."""
    with _naming_the_extra():
        make, constructor, reserved = _find(name)
        parameters = _parameters(constructor)
        config = next(filter(_is_config, parameters.values()), None)
        own = copy.deepcopy({key: each for key, each in arguments.items() if key not in reserved})
        make = functools.partial(make, **{k: v for k, v in arguments.items() if k in reserved})
        try:
            if config is None or not isinstance(own.get(config.name, {}), dict):
                return make(**own)
            return _make_with_config(make, parameters, config, own, index)
        except gymnasium.error.Error as error:
            raise InvalidData(f"{name}: {error}") from None
        except TypeError as error:
            raise _explained(error, name, arguments, parameters) from None


@contextlib.contextmanager
def _naming_the_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if str(error.name).partition(".")[0] != "pettingzoo" or _has_pettingzoo():
            raise
        raise BridgeError(
            "This environment needs the pettingzoo extra, rllib-bridge[pettingzoo]. "
            'In a clone of the project, run: pip install ".[pettingzoo]"'
        ) from None


def _has_pettingzoo() -> bool:
    return importlib.util.find_spec("pettingzoo") is not None


def _find(name: str) -> tuple[Callable[..., Any], Any, tuple[str, ...]]:
    """What to call, the constructor that this leads to, and the keywords that do not reach it."""
    module, _, env_id = name.rpartition(":")
    if module and env_id.replace(".", "_").isidentifier():
        constructor = load_callable(name)
        return constructor, constructor, ()
    if module:
        load_module(module, name)  # It registers the id.
    if spec := _gymnasium_spec(env_id):
        make = functools.partial(gymnasium.make, spec.id, disable_env_checker=True)
        return make, _constructor(name, spec), _OF_MAKE
    # Only a module that was written for Gym has imported it.
    if (gym := sys.modules.get("gym")) is not None:
        with contextlib.suppress(gym.error.Error):
            return functools.partial(gym.make, env_id), _constructor(name, gym.spec(env_id)), ()
    pettingzoo: Any = importlib.import_module("pettingzoo") if _has_pettingzoo() else None
    others: list[str] = []
    # Older releases have no registry. Agents that act at once need fewer messages.
    for kind in ("parallel", "aec") if hasattr(pettingzoo, "aec_registry") else ():
        others += getattr(pettingzoo, f"{kind}_registry")
        with contextlib.suppress(pettingzoo.env_registry.exceptions.PettingZooRegistryError):
            found = pettingzoo.spec(kind, env_id)
            make = functools.partial(pettingzoo.make, kind, found)
            return make, _constructor(name, found), ()
    raise _unknown(name, env_id, others)


def _unknown(name: str, env_id: str, others: list[str]) -> InvalidData:
    """`others` are PettingZoo's ids. Gymnasium has its own words for a slip or an old version."""
    try:
        gymnasium.spec(env_id)
    except (gymnasium.error.VersionNotFound, gymnasium.error.DeprecatedEnv) as error:
        return InvalidData(f"{name}: {error}")
    except gymnasium.error.Error as error:
        hint = suggest(env_id, others) if "Did you mean" not in str(error) else f" {error}"
    return InvalidData(
        f"{name}: expected module:callable, a registered id, or PACKAGE:ID for an id that a "
        f"package registers when it is imported.{hint}"
    )


def _gymnasium_spec(env_id: str) -> Any:
    """An id with no version means the latest."""
    versions = [
        spec for key, spec in gymnasium.registry.items() if env_id in (key, key.rpartition("-v")[0])
    ]
    return max(versions, key=lambda spec: spec.version or 0, default=None)


def _constructor(name: str, spec: Any) -> Any:
    """The entry point, with the arguments that were registered for it as its defaults."""
    entry_point = spec.entry_point
    try:
        found = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    except (gymnasium.error.Error, ModuleNotFoundError) as error:
        raise InvalidData(f"{name} needs a package that is not installed: {error}") from None
    # Gym's early releases have the second name.
    registered = getattr(spec, "kwargs", None) or getattr(spec, "_kwargs", None)
    return functools.partial(found, **registered) if found and registered else found


def _parameters(constructor: Any) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(constructor).parameters
    except (TypeError, ValueError):  # Compiled code need not have one.
        return {}


def _is_config(parameter: inspect.Parameter) -> bool:
    """One whose default is a file's name or an object takes no dict in its place."""
    if not _CONFIG.fullmatch(parameter.name) or parameter.kind is parameter.VAR_KEYWORD:
        return False
    return parameter.default is parameter.empty or isinstance(parameter.default, dict | None)


def _make_with_config(
    make: Callable[..., Any],
    parameters: Mapping[str, inspect.Parameter],
    config: inspect.Parameter,
    arguments: dict[str, Any],
    index: int,
) -> Any:
    """The config gets the arguments that the constructor does not take by name."""
    optional = config.default is not config.empty
    takes_any = optional and any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    named = [name for name, each in parameters.items() if each.kind in _NAMED]
    loose = {} if takes_any else {k: v for k, v in arguments.items() if k not in named}
    if optional and not loose and config.name not in arguments:
        try:
            return make(**arguments)
        except (AttributeError, TypeError) as error:
            # RLlib always gives a config, so many fail on their own default of None.
            if config.default is not None or "NoneType" not in str(error):
                raise
    keywords = {key: value for key, value in arguments.items() if key not in loose}
    defaults = config.default if isinstance(config.default, dict) else {}
    context = EnvContext({**defaults, **keywords.pop(config.name, {}), **loose})
    context.vector_index = index
    if config.kind in _NAMED:
        return make(**keywords, **{config.name: context})
    return make(context, **keywords)


def _explained(
    error: TypeError, name: str, arguments: Mapping[str, Any], parameters: Mapping[str, Any]
) -> Exception:
    """Many constructors pass their keywords on, so only the call itself shows what they take."""
    if (unknown := _UNKNOWN_KEYWORD.search(str(error))) and unknown[1] in arguments:
        named = [key for key, each in parameters.items() if each.kind in _NAMED]
        hint = suggest(unknown[1], named) or (f" It takes {', '.join(named)}." if named else "")
        return InvalidData(f'--env-arg: {name} takes no "{unknown[1]}".{hint}')
    if missing := _MISSING.search(str(error)):
        # Any other missing argument is a fault in the user's code, which keeps its traceback.
        forwards = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        if missing[1] not in arguments and (forwards or missing[1] in parameters):
            return InvalidData(f"{name} needs an argument. Add --env-arg {missing[1]}=VALUE.")
    return error
