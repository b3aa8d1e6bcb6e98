"""Connects a simulator to a trainer. See `connect`."""

from bridge_client.client import Client, connect
from bridge_client.episode import Episode
from bridge_client.errors import (
    BridgeError,
    EpisodeAborted,
    InvalidData,
    ServerStopped,
    ServerUnavailable,
)

__all__ = [
    "BridgeError",
    "Client",
    "Episode",
    "EpisodeAborted",
    "InvalidData",
    "ServerStopped",
    "ServerUnavailable",
    "connect",
]
