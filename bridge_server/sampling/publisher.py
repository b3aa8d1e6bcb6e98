"""Sends the newest policy to clients that act by themselves."""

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
        least, most = _UPLOAD_ROWS
        reply.policy.upload_rows = int(min(max(steps_per_client / _UPLOADS_PER_BATCH, least), most))
        reply.policy.onnx = self._onnx
        reply.policy.version = client.policy_version = self.version
