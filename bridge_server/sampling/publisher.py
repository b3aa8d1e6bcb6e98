"""Sends the newest policy to clients that act by themselves."""

import contextlib
import threading
from collections.abc import Callable

from bridge_client.errors import BridgeError
from bridge_client.wire import messages
from bridge_server.hub.admission import Unsuited
from bridge_server.hub.client import ConnectedClient

_UPLOAD_ROWS = (32, 256)
# A client holds up to two uploads when the weights change, so at most half of a batch lags.
_UPLOADS_PER_BATCH = 4


class Publisher:
    export: Callable[[], bytes]

    def __init__(self) -> None:
        self.version = 1
        self._onnx: bytes | None = None
        # The first export takes seconds, for its imports and its trace. Later ones swap weights.
        self.is_prepared = False
        self._preparing: threading.Thread | None = None

    def prepare(self, then: Callable[[], None]) -> None:
        """Makes a first export on a thread of its own, and throws it away."""

        def export_once() -> None:
            # The weights may change under it. If the fault is real, the next export meets it too.
            with contextlib.suppress(Exception):
                self.export()
            self.is_prepared = True
            then()

        if self._preparing is None:
            self._preparing = threading.Thread(target=export_once, name="export")
            self._preparing.start()

    @property
    def is_preparing(self) -> bool:
        return self._preparing is not None and not self.is_prepared

    def note_new_weights(self) -> None:
        self.version += 1
        self._onnx = None

    def add_policy(
        self, client: ConnectedClient, reply: messages.Reply, steps_per_client: float
    ) -> None:
        """Adds the policy to a Reply, unless the client has it."""
        if client.held_version == client.policy_version == self.version:
            return
        try:
            self._onnx = self._onnx or self.export()
        except BridgeError as error:
            raise Unsuited(f"{error} Use --inference-mode remote.") from None
        self.is_prepared = True
        least, most = _UPLOAD_ROWS
        reply.policy.upload_rows = int(min(max(steps_per_client / _UPLOADS_PER_BATCH, least), most))
        reply.policy.onnx = self._onnx
        reply.policy.version = client.policy_version = self.version
