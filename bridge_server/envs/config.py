"""The config that the env adapters take: a mapping, or RLlib's EnvContext."""

import dataclasses
import inspect
import math
import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any

from bridge_client.errors import InvalidData
from bridge_client.transport.channel import split_address
from bridge_client.wire import DEFAULT_ADDRESS
from bridge_client.wire.limits import Limits
from bridge_server.errors import ConfigError, suggest

DEFAULT_TIMEOUT_S = 300.0

_FILE = ((str, os.PathLike), "the name of a file")
_PORT_KEYS: dict[str, tuple[Any, str]] = {
    "sim": ((str, list, tuple), "a command, as text or as a list of words"),
    "token": (str, "text"),
    "tls_cert": _FILE,
    "tls_key": _FILE,
    "tls_ca": _FILE,
    "insecure": (bool, "True or False"),
}
_LIMIT_KEYS = {f"max_{field.name}": field.name for field in dataclasses.fields(Limits)}
_KEYS = ["listen", "num_sims", "timeout_s", *_PORT_KEYS, *_LIMIT_KEYS]


@dataclasses.dataclass(frozen=True)
class EnvConfig:
    listen: str
    timeout_s: float
    # What was given for the port and its simulators, which environments may share.
    shared: dict[str, Any]
    # What was given for the keys of one adapter alone.
    own: dict[str, Any]
    under_rllib: bool

    def listener_arguments(self) -> dict[str, Any]:
        limits = {_LIMIT_KEYS[key]: self.shared[key] for key in self.shared.keys() & _LIMIT_KEYS}
        others = {key: value for key, value in self.shared.items() if key not in _LIMIT_KEYS}
        return {"listen": self.listen, "limits": Limits(**limits), **others}


def read_config(
    config: Mapping[str, Any] | None, keywords: Mapping[str, Any], own_keys: Sequence[str] = ()
) -> EnvConfig:
    if config is not None and not isinstance(config, Mapping):
        raise ConfigError(
            f'config: expected a mapping such as {{"listen": "{DEFAULT_ADDRESS}"}}, got {config!r}.'
        )
    values = {**(config or {}), **keywords}
    for key in values:
        _check_known(key, [*_KEYS, *own_keys])
    timeout_s = _timeout(values.get("timeout_s", DEFAULT_TIMEOUT_S))
    given = {key: value for key, value in values.items() if value is not None}
    shared = {}
    for key, value in given.items():
        if key in _PORT_KEYS:
            kinds, expected = _PORT_KEYS[key]
            if not isinstance(value, kinds):
                shown = f"a {type(value).__name__}" if key == "token" else repr(value)
                raise ConfigError(f"{key}: expected {expected}, got {shown}.")
            shared[key] = value
        elif key == "num_sims" or key in _LIMIT_KEYS:
            shared[key] = count(key, value)
    if shared.get("num_sims", 1) > 1 and "sim" not in shared:
        raise ConfigError('num_sims: there is nothing to launch. Give "sim" a command.')
    runner = _runner_number(config)
    return EnvConfig(
        _runner_address(given.get("listen", DEFAULT_ADDRESS), runner or 0),
        timeout_s,
        shared,
        {key: given[key] for key in own_keys if key in given},
        under_rllib=runner is not None,
    )


def count(key: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < 1:
        raise ConfigError(f"{key}: expected a whole number from 1, got {value!r}.")
    return int(value)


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


def _timeout(value: Any) -> float:
    if value is None:
        return math.inf
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not float(value) > 0:
        raise ConfigError(f"timeout_s: expected seconds above 0, or None, got {value!r}.")
    return float(value)


def _runner_address(listen: Any, runner: int) -> str:
    if not isinstance(listen, str):
        raise ConfigError(f'listen: expected HOST:PORT, as in "{DEFAULT_ADDRESS}", got {listen!r}.')
    try:
        host, port = split_address(listen, "listen")
    except InvalidData as error:
        raise ConfigError(str(error)) from None
    return f"{host}:{port + runner if port else 0}"


def _runner_number(config: Any) -> int | None:
    """Which of RLlib's runners is building the environment, if one is."""
    if hasattr(config, "worker_index"):
        return config.worker_index or 0
    if config is None or "num_envs" not in config:
        return None
    # The vector entry point passes `env_ctx | {"num_envs": n}`, a plain dict that has lost the
    # runner's number. Only the caller's frame still has it.
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith("ray.rllib.") and hasattr(
            context := frame.f_locals.get("env_ctx"), "worker_index"
        ):
            return _runner_number(context)
        frame = frame.f_back
    return None
