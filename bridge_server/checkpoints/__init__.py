"""Checkpoints as files: JSON and safetensors, with no pickle. See docs/checkpoints.md."""

from bridge_server.checkpoints.declarations import declaration_from_json, declaration_to_json
from bridge_server.checkpoints.files import (
    SEGMENT_PREFIX,
    Checkpoint,
    held_segments,
    read_checkpoint,
    write_checkpoint,
)
from bridge_server.checkpoints.store import CheckpointStore, Score

__all__ = [
    "SEGMENT_PREFIX",
    "Checkpoint",
    "CheckpointStore",
    "Score",
    "declaration_from_json",
    "declaration_to_json",
    "held_segments",
    "read_checkpoint",
    "write_checkpoint",
]
