"""For scripts that were written for RLlib's PolicyClient."""

from bridge_client.policy_client.client import PolicyClient

__all__ = ["PolicyClient"]
