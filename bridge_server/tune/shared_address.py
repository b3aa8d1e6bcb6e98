"""Tune trials that share simulators started by hand, and so take turns on one address."""

import fcntl
import logging
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from ray import tune

from bridge_client.errors import BridgeError
from bridge_server.errors import ListenError
from bridge_server.hub.consumer import Consumer
from bridge_server.run.listening import open_listener
from bridge_server.transport.listener import Listener
from bridge_server.tune.trial_config import options_of

logger = logging.getLogger(__name__)

_PORT_RELEASE_S = 3.0
_RECONNECT_S = 30.0


class SharesAddress:
    """Marks a trainable whose clients `EndOfSearch` looks after."""


def open_shared_port(
    options: Mapping[str, Any], directory: Path
) -> tuple[Listener, IO[bytes] | None]:
    """Opens the port, once no other trial has it. Closing the file lets the next have it."""
    if not (port := _port(options)):
        return open_listener(options), None
    # A lock tells another trial, which is worth waiting for, from another program.
    lock = (directory / f"port-{port}.lock").open("ab")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return _reopen(options), lock
    except BaseException:
        lock.close()
        raise


def _port(options: Mapping[str, Any]) -> int:
    return int(options["listen"].rpartition(":")[2])


def _reopen(options: Mapping[str, Any]) -> Listener:
    """A trial that was killed may hold its port for a moment longer."""
    deadline = time.monotonic() + _PORT_RELEASE_S
    while True:
        try:
            return open_listener(options)
        except ListenError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


class EndOfSearch(tune.Callback):
    """Tells the clients that the search is over. No trial knows whether it is the last."""

    _finished = False

    @classmethod
    def install(cls) -> None:
        """Has Tune add it to every search of this process."""
        names = os.environ.get("RAY_TUNE_CALLBACKS", "").split(",")
        names.append(f"{cls.__module__}.{cls.__name__}")
        os.environ["RAY_TUNE_CALLBACKS"] = ",".join(filter(None, dict.fromkeys(names)))

    def on_step_end(self, trials: list[Any], **_: Any) -> None:
        # Not at the end: by then, Tune has marked interrupted trials as finished too.
        self._finished = all(trial.is_finished() for trial in trials)

    def on_experiment_end(self, trials: list[Any], **_: Any) -> None:
        ours = [
            trial
            for trial in trials
            if self._finished
            and "address" in trial.last_result
            and issubclass(trial.get_trainable_cls(), SharesAddress)
        ]
        ours.sort(key=lambda trial: trial.last_result["timestamp"])
        latest = {trial.last_result["address"]: trial for trial in ours}
        for trial in latest.values():
            options = options_of(trial.config)
            if _port(options):
                _stop_clients(options, trial.last_result["clients"])


def _stop_clients(options: Mapping[str, Any], clients: int) -> None:
    try:
        listener = _reopen(options)
    except BridgeError as error:
        logger.warning("The simulators cannot be told that the search is over. %s", error)
        return
    hub = listener.hub
    try:
        hub.attach(Consumer())
        hub.wait_for(lambda: len(hub.clients) >= clients, _RECONNECT_S)
    finally:
        listener.close(finished=True)
