"""The methods of RLlib's PolicyClient, on a `Client`."""

import inspect
import re
import reprlib
import threading
import uuid
from collections.abc import Hashable, Mapping
from typing import Any

from gymnasium import spaces

from bridge_client.client import DEFAULT_TIMEOUT_S, Client, check_inference_mode, connect
from bridge_client.errors import BridgeError, InvalidData, ServerStopped
from bridge_client.policy_client.logged_episode import LoggedEpisode
from bridge_client.policy_client.spaces import fetch_declaration, fit_to
from bridge_client.transport.channel import Endpoint
from bridge_client.wire.declaration import SOLE_ROLE, Declaration, declare

_ACCESS = ("token", "tls_ca", "tls_cert", "tls_key")


class PolicyClient:
    """Stands in for `ray.rllib.env.policy_client.PolicyClient`. It dials at the first observation.

    Args:
        address: The server's gRPC port, as HOST:PORT or http://HOST:PORT.
        inference_mode: "local" or "remote"; see `connect`.
        update_interval: Ignored. New weights arrive as they are made.
        session: Ignored. There is one lasting connection anyway.
        observation_space: With `action_space`, each agent's spaces. By default the server's.
        options: Further arguments of `connect`, such as `roles`, `token` and `timeout_s`.
    """

    def __init__(
        self,
        address: str | None = None,
        inference_mode: str = "local",
        update_interval: float | None = 10.0,
        session: object = None,
        *,
        observation_space: spaces.Space | None = None,
        action_space: spaces.Space | None = None,
        **options: Any,
    ) -> None:
        inspect.signature(connect).bind(**options)
        check_inference_mode(inference_mode)
        self.address, self.local = address, inference_mode == "local"
        self._endpoint = _resolve(address, options)
        declared = [observation_space, action_space]
        declared += [options.pop("roles", None), options.pop("state_space", None)]
        self._declaration: Declaration | None = None
        if any(part is not None for part in declared):
            self._declaration = declare(*declared)  # type: ignore[arg-type]
        self._options = {**options, "inference_mode": inference_mode}
        self._client: Client | None = None
        self._episodes: dict[Hashable, LoggedEpisode] = {}
        self._dialling = threading.Lock()
        self._closed = threading.Event()

    def start_episode(self, episode_id: str | None = None, training_enabled: bool = True) -> str:
        """Returns the episode's id. Without training it is played greedily."""
        episode_id = uuid.uuid4().hex if episode_id is None else episode_id
        if not isinstance(episode_id, Hashable):
            raise InvalidData(f"episode_id: expected a str, got {reprlib.repr(episode_id)}.")
        logged = LoggedEpisode(bool(training_enabled))
        if self._episodes.setdefault(episode_id, logged) is not logged:
            raise InvalidData(f"episode_id: {episode_id!r} has started already.")
        return episode_id

    def get_action(self, episode_id: Any, observation: Any) -> Any:
        """With a list of ids, the observations and the actions are mappings by id."""
        if not isinstance(episode_id, list | tuple):
            return self._begin(episode_id, observation).step(observation)
        for each in episode_id:
            self._find(each)
            if not isinstance(observation, Mapping) or each not in observation:
                raise InvalidData(f"observation: expected a mapping that has the id {each!r}.")
        return {each: self.get_action(each, observation[each]) for each in episode_id}

    def log_action(self, episode_id: str, observation: Any, action: Any) -> None:
        """Reports an action that was chosen elsewhere."""
        self._begin(episode_id, observation).step(observation, action)

    def log_returns(
        self,
        episode_id: str,
        reward: Any,
        info: Mapping[Any, Any] | None = None,
        multiagent_done_dict: Mapping[Any, bool] | None = None,
    ) -> None:
        """Adds to what the previous action earned. An agent that is done gets no next action."""
        self._find(episode_id).add(reward, info, multiagent_done_dict)

    def end_episode(self, episode_id: str, observation: Any, *, truncated: bool = False) -> None:
        """As in RLlib it counts as terminated. Give `truncated=True` for a time limit.

        `TimeLimit.truncated` in the latest info means that too.
        """
        self._begin(episode_id, observation).end(observation, bool(truncated))
        self._episodes.pop(episode_id, None)

    def abandon_episode(self, episode_id: str) -> None:
        """Gives an episode up. Its steps train, and its return does not count."""
        episode = self._find(episode_id).episode
        self._episodes.pop(episode_id, None)
        if episode is not None:
            episode.__exit__(None, None, None)

    def update_policy_weights(self) -> None:
        """With local inference: uploads the steps so far, and waits for the newest policy."""
        if self._client is not None:
            self._client.refresh_policy()

    def close(self) -> None:
        """Leaves the server, as Python's exit does too."""
        self.__exit__(None, None, None)

    def __enter__(self) -> "PolicyClient":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        self._closed.set()
        if self._client is not None:
            self._client.__exit__(kind, error, traceback)
        return isinstance(error, ServerStopped)

    def _find(self, episode_id: Any) -> LoggedEpisode:
        logged = self._episodes.get(episode_id) if isinstance(episode_id, Hashable) else None
        if logged is None:
            raise InvalidData(
                f"episode_id: {reprlib.repr(episode_id)} is not an open episode. "
                "Use the id that start_episode() returned, until end_episode()."
            )
        return logged

    def _begin(self, episode_id: Any, observation: Any) -> LoggedEpisode:
        logged = self._find(episode_id)
        client = self._client or self._dial(observation)
        if logged.episode is None:
            assert self._declaration is not None
            logged.begin(client.start_episode(train=logged.train), self._declaration)
        return logged

    def _dial(self, observation: Any) -> Client:
        with self._dialling:
            if self._client is None and not self._closed.is_set():
                timeout_s = self._options.get("timeout_s", DEFAULT_TIMEOUT_S)
                known = self._declaration or fetch_declaration(
                    self._endpoint, timeout_s, self._closed
                )
                declaration = fit_to(known, observation)
                self._declaration, self._client = declaration, self._connect(declaration)
            if self._client is None or self._closed.is_set():
                self.close()
                raise BridgeError("The client is closed.")
            return self._client

    def _connect(self, declaration: Declaration) -> Client:
        declared: dict[str, Any]
        if declaration.multi_agent:
            declared = {"roles": declaration.roles, "state_space": declaration.state_space}
        else:
            declared = declaration.roles[SOLE_ROLE]._asdict()
        return connect(self._endpoint.address, **declared, **self._options)


def _resolve(address: str | None, options: Mapping[str, Any]) -> Endpoint:
    bare = address and re.sub(r"^https?://|/+$", "", str(address).strip())
    endpoint = Endpoint.resolve(bare, **{name: options.get(name) for name in _ACCESS})
    if str(address).strip().startswith("https://") and endpoint.credentials is None:
        raise InvalidData(f"address: {address} asks for TLS, which needs tls_ca or BRIDGE_TLS_CA.")
    return endpoint
