"""Episodes as Parquet files. docs/demonstrations.md has the format."""

from bridge_server.recording.directory import RecordingError, recorded_spaces
from bridge_server.recording.recorder import Recorder

__all__ = ["Recorder", "RecordingError", "recorded_spaces"]
