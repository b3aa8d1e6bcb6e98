"""Turns RLlib's own PPO checkpoints into ours, with no Ray and without running their pickles."""

from bridge_server.importing.conversion import import_checkpoint

__all__ = ["import_checkpoint"]
