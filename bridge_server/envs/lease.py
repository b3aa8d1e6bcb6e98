"""An environment's share of a listener. The last one to close closes the port."""

import contextlib
import os
import threading
from collections.abc import Iterator
from functools import cached_property

from bridge_client.errors import BridgeError
from bridge_client.wire.declaration import Declaration
from bridge_server.config.options import listener_keywords
from bridge_server.envs.config import EnvConfig
from bridge_server.envs.router import Router
from bridge_server.envs.slot import Slot
from bridge_server.envs.values import Translator
from bridge_server.errors import ConfigError
from bridge_server.transport.listener import Listener

# Reentrant, because the garbage collector may close a vector env at any moment.
_lock = threading.RLock()
_open: dict[Router, EnvConfig] = {}
# A listener's threads do not survive a fork.
os.register_at_fork(after_in_child=_open.clear)


class Lease:
    def __init__(self, config: EnvConfig, *, slots: int = 1, multi_agent: bool = False) -> None:
        self.timeout_s = config.timeout_s
        self.slots = [Slot() for _ in range(slots)]
        self._closed = False
        with _lock:
            router = _find(config, multi_agent)
            if router is None:
                token, keywords = config.shared.get("token"), listener_keywords(config.shared)
                router = Router(Listener(config.listen, token=token, **keywords), multi_agent)
                _open[router] = config
            with router.lock:
                router.slots += self.slots
        self._router = router
        self.address = router.listener.address

    @cached_property
    def declaration(self) -> Declaration:
        with self.router() as router:
            return router.declaration(self.timeout_s)

    @cached_property
    def translators(self) -> dict[str, Translator]:
        roles, state_space = self.declaration.roles, self.declaration.state_space
        return {name: Translator(role, state_space) for name, role in roles.items()}

    @contextlib.contextmanager
    def router(self) -> Iterator[Router]:
        if self._closed:
            raise BridgeError("The environment is closed.")
        with self._router.lock:
            yield self._router

    def close(self) -> None:
        with _lock:
            if self._closed:
                return
            with self.router() as router:
                self._closed = True
                router.slots = [slot for slot in router.slots if slot not in self.slots]
                if router.slots:
                    for slot in self.slots:
                        router.drop(slot)
                    router.hub.send()
                    return
            if _open.pop(router, None) is not None:
                router.listener.close(finished=True)


def _find(config: EnvConfig, multi_agent: bool) -> Router | None:
    for router, first in list(_open.items()):
        same_kind = multi_agent == router.multi_agent
        if config.listen == router.listener.address:
            _check_agrees(config, first, same_kind)
            return router
        # Port 0 names no port, so it takes the same config to mean the same one.
        if same_kind and (config.listen, config.shared) == (first.listen, first.shared):
            return router
    return None


def _check_agrees(config: EnvConfig, first: EnvConfig, same_kind: bool) -> None:
    keys = [key for key, value in config.shared.items() if first.shared.get(key) != value]
    if keys or not same_kind:
        what = f'another "{keys[0]}"' if keys else "another number of agents"
        raise ConfigError(
            f"listen: an environment of this process has {config.listen} open, with {what}. "
            "Choose another port; port 0 picks a free one."
        )
