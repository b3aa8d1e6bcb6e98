"""Plays from a policy's file, with no server."""

import json
import logging
from collections.abc import Mapping
from typing import Any

from bridge_client.inference.graph import Graph
from bridge_client.sessions.base import Session
from bridge_client.sessions.local_actor import Actor
from bridge_client.steps.records import Record
from bridge_client.steps.rows import PendingRows
from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration
from bridge_client.wire.limits import INT32_MAX
from bridge_client.wire.values import encode_json

logger = logging.getLogger("bridge_client")


class OfflineSession(Session):
    welcome = messages.Welcome(max_open_episodes=INT32_MAX)

    def __init__(
        self,
        graph: Graph,
        declaration: Declaration,
        seed: int | None,
        sample: bool = False,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        """`options` go on top of the file's."""
        super().__init__(declaration, seed)
        self._graph, self._sample = graph, sample
        chosen = {**graph.options, **(options or {})}
        self._options = encode_json(chosen, "options")
        for key, stored in graph.options.items():
            if key in (options or {}) and chosen[key] != stored:
                values = json.dumps(chosen[key]), json.dumps(stored)
                logger.warning("Playing with %s=%s, in place of the policy's %s.", key, *values)
        self._actor = Actor(declaration, seed)

    def open(self, train: bool, copy: int | None = None) -> Record:
        # The actor draws in the episodes that would train.
        return super().open(self._sample, copy)

    def ask(self, pending: PendingRows, *, partial: bool = False) -> None:
        self.check_open()
        self._actor.decide(self._graph, pending.rows)
        self._hand_out(pending)

    def log(self, pending: PendingRows) -> None:
        self.check_open()
        self._actor.watch(self._graph, pending.rows)
        self._hand_out(pending)
