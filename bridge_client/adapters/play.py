"""The options that all adapters share."""

from dataclasses import dataclass, field
from typing import Any

from bridge_client.adapters.video import require_ffmpeg
from bridge_client.checking.client import CheckingClient
from bridge_client.client import DEFAULT_TIMEOUT_S, Client, connect
from bridge_client.inference.policy import load_graph
from bridge_client.sessions.offline import OfflineSession
from bridge_client.wire.declaration import declare


@dataclass(frozen=True)
class Play:
    address: str | None = None
    episodes: int | None = None
    seed: int | None = None
    train: bool = True
    timeout_s: float | None = DEFAULT_TIMEOUT_S
    tls_ca: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    inference_mode: str = "remote"
    action_deadline_s: float | None = None
    fallback_action: Any = None
    # An ONNX file, to play from with no server.
    policy: str | None = None
    sample: bool = False
    check: bool = False
    options: dict[str, Any] = field(default_factory=dict)
    video: str | None = None
    video_every: int = 1
    # Kept so that Ctrl-C still gets a summary.
    clients: list[Client] = field(default_factory=list, init=False, compare=False)

    def connect(self, **declaration: Any) -> Client:
        if self.video is not None:
            require_ffmpeg()
        client = self._open(declaration)
        client.set_default_options(self.options)
        self.clients.append(client)
        return client

    def _open(self, declaration: dict[str, Any]) -> Client:
        if self.check:
            return CheckingClient(declare(**declaration), self.seed, self.episodes)
        if self.policy is not None:
            declared = declare(**declaration)
            graph = load_graph(self.policy, declared)
            return Client(OfflineSession(graph, declared, self.seed, self.sample, self.options))
        return connect(
            self.address,
            seed=self.seed,
            inference_mode=self.inference_mode,
            action_deadline_s=self.action_deadline_s,
            fallback_action=self.fallback_action,
            timeout_s=self.timeout_s,
            tls_ca=self.tls_ca,
            tls_cert=self.tls_cert,
            tls_key=self.tls_key,
            **declaration,
        )
