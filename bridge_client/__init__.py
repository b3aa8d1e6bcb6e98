"""Connects a simulator to a trainer. See `connect`."""

from bridge_client.checking.client import check
from bridge_client.client import Client, connect
from bridge_client.episode import Episode
from bridge_client.errors import (
    BridgeError,
    EpisodeAborted,
    InvalidData,
    ServerStopped,
    ServerUnavailable,
)
from bridge_client.inference.policy import Policy
from bridge_client.policy_client.client import PolicyClient

__all__ = [
    "BridgeError",
    "Client",
    "Episode",
    "EpisodeAborted",
    "InvalidData",
    "Policy",
    "PolicyClient",
    "ServerStopped",
    "ServerUnavailable",
    "check",
    "connect",
]
