"""The policies to evaluate: checkpoints, ONNX files, hand-written controllers and `random`."""

import copy
import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from gymnasium import spaces

from bridge_client.errors import InvalidData
from bridge_client.inference.policy import BasePolicy, Policy
from bridge_client.loading import load_callable
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Columns
from bridge_client.wire.masks import Masks, check_actions
from bridge_client.wire.values import decode_json, encode_json
from bridge_server.checkpoints.manifest import MANIFEST
from bridge_server.envs.slot import Row
from bridge_server.envs.values import Translator
from bridge_server.errors import CheckpointError, ConfigError, suggest

Factory = Callable[[spaces.Space, spaces.Space], Any]

_CALLABLE = re.compile(r".+:[^\W\d][\w.]*")
_KINDS = 'a checkpoint, a run\'s directory, an ONNX file, "random" or module:callable'


class Player(Protocol):
    """Acts for one lane at a time, so that no action depends on what else is being played."""

    def reset(self, seed: int) -> None: ...

    def act(self, row: Row) -> Columns: ...


class Candidate:
    """One of the policies, with the players that it has made."""

    def __init__(self, name: str, source: BasePolicy | Factory, sample: bool) -> None:
        self.name = name
        self.trained = source if isinstance(source, BasePolicy) else None
        self.needs_torch = self.trained is not None and not isinstance(source, Policy)
        self._source, self._sample = source, sample
        self._idle: dict[str, list[Player]] = defaultdict(list)

    def take_player(self, declaration: Declaration, role: str) -> Player:
        if self._idle[role]:
            return self._idle[role].pop()
        if isinstance(self._source, BasePolicy):
            return _TrainedPlayer(self._source.copy(), self._sample)
        return _ControllerPlayer(self._source, declaration, role)

    def put_back(self, role: str, player: Player) -> None:
        self._idle[role].append(player)


def load_candidates(policies: Any, opponent: Any, sample: bool, config: Any) -> list[Candidate]:
    """`policies` is one, a sequence, or a mapping by name. Any `opponent` comes after them.

    `config` is as for `load_policy`.
    """
    if isinstance(policies, Mapping):
        named = [(str(name), policy) for name, policy in policies.items()]
    else:
        many = isinstance(policies, Sequence) and not isinstance(policies, str)
        listed = list(policies) if many else [policies]
        named = list(zip(_names_of(listed), listed, strict=True))
    if not named:
        raise ConfigError(f"policies: expected at least one: {_KINDS}.")
    if opponent is not None:
        named.append((_names_of([opponent])[0], opponent))
    candidates = [Candidate(name, _load(policy, config), sample) for name, policy in named]
    trained = _trained(candidates)
    for index, (name, policy) in enumerate(trained):
        for former_name, former in trained[:index]:
            try:
                former.declaration.require_playable(policy.declaration)
            except InvalidData as error:
                raise ConfigError(
                    f"No simulator suits both {former_name} and {name}. {error}"
                ) from None
    return candidates


def shared_options(candidates: Sequence[Candidate], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """The options of the runs, under those `chosen`. Returns on two tasks would not compare."""
    trained = _trained(candidates)
    chosen = decode_json(encode_json(chosen, "options"), "options")  # Arrays become lists.
    options = {**(trained[0][1].options if trained else {}), **chosen}
    for name, policy in trained[1:]:
        own = {**policy.options, **chosen}
        if keys := [key for key in options | own if options.get(key) != own.get(key)]:
            values = (
                f"{key} is {options.get(key, 'not set')} in the first and "
                f"{own.get(key, 'not set')} in the second"
                for key in keys
            )
            raise ConfigError(
                f"{trained[0][0]} and {name} were trained under different options: "
                f"{'; '.join(values)}. Choose the task on which to compare them, with "
                f"--set {' '.join(f'options.{key}=VALUE' for key in keys)}"
            )
    return options


def shared_teams(candidates: Sequence[Candidate]) -> Mapping[str, str]:
    """The `team_of` of the first checkpoint that has one."""
    teams = (getattr(each.trained, "team_of", {}) for each in candidates)
    return next(filter(None, teams), {})


class _Random:
    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        self._action_space = action_space

    def act(self, observation: Any, mask: Any = None) -> Any:
        return self._action_space.sample(mask)

    def reset(self) -> None:
        """It keeps no state."""


class _TrainedPlayer:
    def __init__(self, policy: BasePolicy, sample: bool) -> None:
        self._policy, self._sample = policy, sample

    def reset(self, seed: int) -> None:
        self._policy.reset(seed)

    def act(self, row: Row) -> Columns:
        lane, columns = row.lane, [column[[row.place]] for column in row.block.observations]
        return self._policy.act_on_row(lane.role, lane.agent, columns, _masks(row), self._sample)


class _ControllerPlayer:
    def __init__(self, factory: Factory, declaration: Declaration, role: str) -> None:
        observation_space, self._action_space = copy.deepcopy(declaration.roles[role])
        self._translator = Translator(declaration.roles[role])
        _, self._actions = declaration.layouts(role)
        self._controller = factory(observation_space, self._action_space)
        for method in ("act", "reset"):
            if not callable(getattr(self._controller, method, None)):
                raise InvalidData(
                    "expected an object with act(observation, mask=None) and reset(), and got a "
                    f"{type(self._controller).__name__}, which has no {method}()."
                )

    def reset(self, seed: int) -> None:
        self._action_space.seed(seed)
        self._controller.reset()

    def act(self, row: Row) -> Columns:
        translator, masks = self._translator, _masks(row)
        mask = {"mask": translator.info(row)["action_mask"]} if masks else {}
        action = translator.action(self._controller.act(translator.observation(row), **mask))
        check_actions(self._actions, action, masks)
        return action


def _masks(row: Row) -> Masks | None:
    masks = [None if mask is None else mask[[row.place]] for mask in row.block.masks or ()]
    return masks if any(mask is not None for mask in masks) else None


def _trained(candidates: Sequence[Candidate]) -> list[tuple[str, BasePolicy]]:
    return [(each.name, each.trained) for each in candidates if each.trained is not None]


def _names_of(policies: Sequence[Any]) -> list[str]:
    """Text stays as typed. Objects that would share a name also get their place in the list."""
    kinds = [getattr(policy, "__name__", type(policy).__name__) for policy in policies]
    return [
        str(policy)
        if isinstance(policy, str | os.PathLike)
        else kind + f" {place}" * (kinds.count(kind) > 1)
        for place, (policy, kind) in enumerate(zip(policies, kinds, strict=True), 1)
    ]


def _load_checkpoint(path: Path, config: Any) -> BasePolicy:
    """`config` goes only to a checkpoint that needs it, since others may be of other algorithms."""
    from bridge_server.rllib.state.saved_policy import load_policy

    try:
        return load_policy(path)
    except CheckpointError:
        if config is None:
            raise
    return load_policy(path, config=config)


def _load(policy: Any, config: Any) -> BasePolicy | Factory:
    if isinstance(policy, BasePolicy) or callable(policy):
        return policy
    if not isinstance(policy, str | os.PathLike) or not str(policy):
        raise ConfigError(f"Expected {_KINDS}, got {policy!r}.")
    if policy == "random":
        return _Random
    path = Path(policy)
    try:
        if os.path.isdir(path) or path.name == MANIFEST:
            return _load_checkpoint(path, config)
        if os.path.lexists(path):
            return Policy.load(path)
        if _CALLABLE.fullmatch(str(policy)):
            return load_callable(str(policy))
    except InvalidData as error:
        raise ConfigError(str(error)) from None
    near = suggest(policy, ["random", *map(str, path.parent.glob("*"))])
    raise ConfigError(f"There is nothing at {policy}.{near} Expected {_KINDS}.")
