"""The spaces that a config declares, for clients that declare none."""

from collections.abc import Mapping
from typing import Any

from bridge_client.errors import InvalidData
from bridge_client.wire.declaration import SOLE_ROLE, Declaration, Role
from bridge_client.wire.limits import Limits
from bridge_server.config.space_text import parse_space
from bridge_server.errors import ConfigError


def declaration_of(options: Mapping[str, Any], limits: Limits) -> Declaration | None:
    """`options` holds spaces as text that has been checked, and `roles` a pair for each name."""
    pair = [options.get(name) for name in Role._fields]
    roles, state = options.get("roles"), options.get("state_space")
    if roles and any(pair):
        raise ConfigError("Give observation_space and action_space, or roles; not both.")
    if any(pair) and not all(pair):
        raise ConfigError(
            f"{Role._fields[pair.index(None)]} is missing. "
            "Give both observation_space and action_space, or neither."
        )
    if state and not (roles or all(pair)):
        raise ConfigError("state_space needs observation_space and action_space, or roles.")
    state_space = parse_space(state) if state else None
    if roles:
        parsed = {name: _role(texts) for name, texts in roles.items()}
        declaration = Declaration(parsed, multi_agent=True, state_space=state_space)
    elif all(pair):
        declaration = Declaration({SOLE_ROLE: _role(options)}, state_space=state_space)
    else:
        return None
    try:
        return Declaration.from_hello(declaration.to_hello(), limits).canonical()
    except InvalidData as error:
        raise ConfigError(str(error)) from None


def _role(texts: Mapping[str, str]) -> Role:
    return Role(*(parse_space(texts[key]) for key in Role._fields))
