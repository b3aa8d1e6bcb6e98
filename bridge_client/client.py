"""The simulator's handle on a server."""

import atexit
import math
import numbers
import os
import reprlib
import socket
import sys
from collections.abc import Collection, Mapping, Sequence, Set
from typing import Any

import numpy as np
from gymnasium import spaces

from bridge_client.batch import Batch
from bridge_client.episode import Episode, act_single
from bridge_client.errors import InvalidData, ServerStopped
from bridge_client.inference.graph import require_onnxruntime
from bridge_client.sessions.background import BackgroundSession
from bridge_client.sessions.base import Session
from bridge_client.sessions.blocking import BlockingSession
from bridge_client.sessions.fallback import Fallback
from bridge_client.steps.records import Record
from bridge_client.steps.rows import PendingRows, Request
from bridge_client.transport.channel import Endpoint, FilePath
from bridge_client.transport.connection import Connection
from bridge_client.wire.declaration import Declaration, declare

DEFAULT_TIMEOUT_S = 300.0
INFERENCE_MODES = ("remote", "local")


class Client:
    """Made by `connect`. Threads may share one; their calls take turns."""

    def __init__(self, session: Session) -> None:
        self._session = session
        atexit.register(self._close_at_exit)

    def start_episode(self, *, train: bool = True) -> Episode:
        """Starts an episode. With `train=False` it is played greedily and never trained on.

        It costs no round trip, except under an env adapter, whose `reset()` it waits for.
        """
        with self._session.lock, self._session.reporting:
            record = self._session.open(train)
            try:
                while not record.granted:
                    self._session.ask(PendingRows())
            except BaseException:
                self._session.withdraw(record)
                raise
            return Episode(self._session, record)

    def act(
        self,
        episodes: Sequence[Episode],
        observations: Sequence[Any],
        rewards: Sequence[Any] | None = None,
        masks: Sequence[Any] | None = None,
        *,
        infos: Sequence[Any] | None = None,
        states: Sequence[Any] | None = None,
    ) -> list[Any]:
        """Does `Episode.act` for many open episodes in one message. Actions come in order."""
        with self._session.lock, self._session.reporting:
            records = self._records_of(episodes)
            count = len(records)
            if len(set(records)) != count:
                raise InvalidData("episodes: one of them is there twice.")
            columns = (
                _one_each(observations, "observations", count, None),
                _one_each(rewards, "rewards", count, 0.0),
                _one_each(masks, "masks", count, None),
                _one_each(infos, "infos", count, None),
            )
            each_state = _one_each(states, "states", count, None)
            whole = states is None or all(state is not None for state in each_state)
            if count and whole and not self._session.declaration.multi_agent:
                given = columns if states is None else (*columns, each_state)
                by_row = (own if type(own) is np.ndarray else list(own) for own in given)
                return act_single(self._session, records, *by_row)
            requests = list(map(Request, records, *columns, each_state))
            self._session.ask(self._session.packer.pack_requests(requests))
            return [request.actions() for request in requests]

    def batch(self, count: int, episodes: int | None, train: bool, lockstep: bool) -> Batch:
        """For the adapters' driver: plays `episodes` in all, or for ever, on `count` copies."""
        return Batch(self._session, count, episodes, train, lockstep)

    def set_default_options(self, options: Mapping[str, Any]) -> None:
        """For the adapters: episodes get these where the server gives no value."""
        self._session.default_options = dict(options)

    @property
    def driven(self) -> bool:
        """Whether the server begins each episode itself, as an env adapter does."""
        return self._session.driven

    def refresh_policy(self) -> None:
        """With local inference: uploads the steps so far, and waits for the newest policy."""
        with self._session.lock:
            self._session.refresh()

    def summary(self) -> dict[str, Any]:
        """What has been played: `episodes`, `steps`, `return_mean`, `steps_per_s` and `stats`.

        With a deadline it also has `deadline_misses`.
        """
        return self._session.counts.summary()

    def close(self) -> None:
        """Leaves the server. Episodes that are still open train as truncated.

        If an error is being raised, as in a `with` or `finally` block, the server is told of it.
        """
        self._leave(sys.exc_info()[1])

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, KeyboardInterrupt):
            self._session.close(hurry=True)
        self.close()
        return isinstance(error, ServerStopped)

    def _close_at_exit(self) -> None:
        self._leave(getattr(sys, "last_value", None))  # What ended the program, if anything.

    def _leave(self, error: BaseException | None) -> None:
        atexit.unregister(self._close_at_exit)
        failed = error.code if isinstance(error, SystemExit) else isinstance(error, Exception)
        if error is not None and failed:
            self._session.report(error)
        self._session.close()

    def _records_of(self, episodes: Any) -> list[Record]:
        if isinstance(episodes, Collection):
            records: list[Any] = [
                each.record_in(self._session) if isinstance(each, Episode) else None
                for each in episodes
            ]
            if all(records):
                return records
        raise InvalidData("episodes: expected a sequence of episodes that this client started.")


def connect(
    address: str | None = None,
    *,
    observation_space: spaces.Space | None = None,
    action_space: spaces.Space | None = None,
    roles: Mapping[str, tuple[spaces.Space, spaces.Space]] | None = None,
    state_space: spaces.Space | None = None,
    observation_signals: Any = None,
    action_signals: Any = None,
    period_s: float | None = None,
    name: str | None = None,
    seed: int | None = None,
    inference_mode: str = "remote",
    action_deadline_s: float | None = None,
    fallback_action: Any = None,
    timeout_s: float | None = DEFAULT_TIMEOUT_S,
    token: str | None = None,
    tls_ca: FilePath | None = None,
    tls_cert: FilePath | None = None,
    tls_key: FilePath | None = None,
) -> Client:
    """Dials a server and declares the simulator's spaces.

    Args:
        address: HOST:PORT. By default BRIDGE_ADDRESS, then 127.0.0.1:9900.
        observation_space: With `action_space`, the spaces of a simulator with one agent.
        roles: For several agents: {name: (observation_space, action_space)}.
        state_space: The space of a state that training may see, and the policy never does.
        observation_signals: A name, or (name, unit), for each number: a list, or lists nested
            like the space. With `roles`, {role: signals}. So is `action_signals`.
        period_s: The simulated seconds from one action to the next.
        name: What the server calls this client.
        seed: Episode k, from 0, gets the seed `seed + k`. It wins over the run's seed.
        inference_mode: "local" runs the policy in this process, and uploads steps in batches.
        action_deadline_s: For real time: `act` returns after this long, with a fallback action.
        fallback_action: By default the last action, for up to 1 s. With `roles`, {role: action}.
        timeout_s: How long to wait for a server, now and after a cut link. None is for ever.
        token: By default BRIDGE_TOKEN.
        tls_ca: Turns TLS on: the PEM file that vouches for the server. By default BRIDGE_TLS_CA.
        tls_cert: With `tls_key`, this client's own certificate.
    """
    declaration = declare(
        observation_space,
        action_space,
        roles,
        state_space,
        observation_signals,
        action_signals,
        period_s,
    )
    if seed is not None and (not isinstance(seed, numbers.Integral) or seed < 0):
        raise InvalidData(f"seed: expected a whole number from 0, got {seed!r}.")
    if timeout_s is not None and not (isinstance(timeout_s, numbers.Real) and timeout_s >= 0):
        raise InvalidData(f"timeout_s: expected seconds from 0, or None, got {timeout_s!r}.")
    check_inference_mode(inference_mode)
    local = inference_mode == "local"
    fallback = _plan_fallback(declaration, action_deadline_s, fallback_action)
    hello = declaration.to_hello()
    hello.local_inference, hello.action_deadline_s = local, float(action_deadline_s or 0)
    hello.name = f"{socket.gethostname()}:{os.getpid()}" if name is None else str(name)
    endpoint = Endpoint.resolve(address, token, tls_ca, tls_cert, tls_key)
    connection = Connection(endpoint, hello, timeout_s)
    seed = None if seed is None else int(seed)
    if local or fallback is not None:
        return Client(BackgroundSession(connection, declaration, seed, local, fallback))
    return Client(BlockingSession(connection, declaration, seed))


def check_inference_mode(mode: Any) -> None:
    if mode not in INFERENCE_MODES:
        raise InvalidData(f'inference_mode: expected "remote" or "local", got {mode!r}.')
    if mode == "local":
        require_onnxruntime()


def _plan_fallback(declaration: Declaration, deadline_s: Any, action: Any) -> Fallback | None:
    if deadline_s is None:
        if action is not None:
            raise InvalidData(
                "fallback_action is applied when a deadline is missed. "
                "Give action_deadline_s (--action-deadline) too."
            )
        return None
    if not (isinstance(deadline_s, numbers.Real) and 0 < float(deadline_s) < math.inf):
        raise InvalidData(f"action_deadline_s: expected seconds above 0, got {deadline_s!r}.")
    return Fallback(declaration, float(deadline_s), action)


def _one_each(values: Any, name: str, count: int, default: Any) -> Sequence[Any]:
    if values is None:
        return [default] * count
    ordered = hasattr(values, "__len__") and getattr(values, "ndim", 1) > 0
    if not ordered or isinstance(values, Mapping | Set) or len(values) != count:
        raise InvalidData(
            f"{name}: expected a sequence of {count}, one for each episode, "
            f"got {reprlib.repr(values)}."
        )
    return values
