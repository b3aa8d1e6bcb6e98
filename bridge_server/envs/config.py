"""The config that the env adapters take: a mapping, or RLlib's EnvContext."""

import dataclasses
import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from bridge_client.wire import DEFAULT_ADDRESS
from bridge_server.config.option_types import OptionType, real, whole
from bridge_server.config.options import LIMITS, LISTEN, SECURITY, SIMULATORS, Option
from bridge_server.errors import ConfigError, suggest

_SECONDS = real("S", "seconds above 0, or None", lambda value: value > 0)
TIMEOUT = Option("timeout_s", _SECONDS, "the longest wait for a simulator", 300.0)
TOKEN = Option("token", OptionType("TEXT", "text", str), "the shared token itself", secret=True)
NUM_ENVS = Option("num_envs", whole(1), "simulators of a BridgeVectorEnv", 1)
_OF_THE_PORT = (*SIMULATORS, TOKEN, *SECURITY, *LIMITS)


@runtime_checkable
class _EnvContext(Protocol):
    """What we need of RLlib's class, which cannot be imported without Ray."""

    worker_index: int | None


@dataclasses.dataclass(frozen=True)
class EnvConfig:
    listen: str
    timeout_s: float
    # What was given for the port and its simulators, which environments may share.
    shared: dict[str, Any]
    # What was given for the keys of one adapter alone.
    own: dict[str, Any]
    under_rllib: bool


def read_config(
    config: Mapping[str, Any] | None, keywords: Mapping[str, Any], own_keys: Sequence[str] = ()
) -> EnvConfig:
    if config is not None and not isinstance(config, Mapping):
        raise ConfigError(
            f'config: expected a mapping such as {{"listen": "{DEFAULT_ADDRESS}"}}, got {config!r}.'
        )
    values = {**(config or {}), **keywords}
    known = [option.name for option in (LISTEN, TIMEOUT, *_OF_THE_PORT)]
    for key in values:
        _check_known(key, [*known, *own_keys])
    timeout_s = values.get(TIMEOUT.name, TIMEOUT.default)
    values = {key: value for key, value in values.items() if value is not None}
    shared = {
        each.name: each.check(values[each.name]) for each in _OF_THE_PORT if each.name in values
    }
    if shared.get("num_sims", 1) > 1 and "sim" not in shared:
        raise ConfigError('num_sims: there is nothing to launch. Give "sim" a command.')
    runner = _runner_number(config)
    host, _, port = LISTEN.check(values.get(LISTEN.name, LISTEN.default)).rpartition(":")
    return EnvConfig(
        f"{host}:{int(port) + (runner or 0) if int(port) else 0}",
        math.inf if timeout_s is None else float(TIMEOUT.check(timeout_s)),
        shared,
        {key: values[key] for key in own_keys if key in values},
        under_rllib=runner is not None,
    )


def _check_known(key: str, known: list[str]) -> None:
    if key in known:
        return
    if key in ("num_envs", "autoreset_mode"):
        raise ConfigError(
            f"{key} is for BridgeVectorEnv, which is also the class for RLlib's "
            'gym_env_vectorize_mode="vector_entry_point".'
        )
    advice = suggest(key, known) or f" The keys are {', '.join(sorted(known))}."
    raise ConfigError(f'The env config has no key "{key}".{advice}')


def _runner_number(config: Any) -> int | None:
    """Which of RLlib's runners is building the environment, if one is."""
    if isinstance(config, _EnvContext):
        return config.worker_index or 0
    if config is None or "num_envs" not in config:
        return None
    # The vector entry point passes `env_ctx | {"num_envs": n}`, a plain dict that has lost the
    # runner's number. Only the caller's frame still has it.
    frame = inspect.currentframe()
    while frame is not None:
        code = frame.f_code
        has_it = "env_ctx" in (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
        if has_it and isinstance(context := frame.f_locals.get("env_ctx"), _EnvContext):
            return _runner_number(context)
        frame = frame.f_back
    return None
