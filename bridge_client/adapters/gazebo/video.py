"""Writes camera frames to a video file, through ffmpeg."""

import contextlib
import shutil
import subprocess
from pathlib import Path

import numpy as np

from bridge_client.errors import TaskError

# Common players need even sides and yuv420p. A GIF looks far better with its own palette.
_FOR_PLAYERS = ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p"]
FORMATS = {
    ".gif": ["-vf", "split[a][b];[a]palettegen=64[p];[b][p]paletteuse=dither=none"],
    ".mp4": _FOR_PLAYERS,
    ".webm": _FOR_PLAYERS,
}


class Video:
    """The file is written from the first frame on, and is complete after `close`."""

    def __init__(self, path: Path, frames_per_s: float) -> None:
        if shutil.which("ffmpeg") is None:
            raise TaskError("--video needs ffmpeg on the PATH. `make gazebo` installs it.")
        self._path, self._frames_per_s = path.resolve(), frames_per_s
        self._encoder: subprocess.Popen[bytes] | None = None

    def add(self, frame: np.ndarray) -> None:
        if self._encoder is None:
            self._encoder = self._start(*frame.shape)
        assert self._encoder.stdin is not None
        try:
            self._encoder.stdin.write(frame.tobytes())
        except BrokenPipeError:
            self.close()

    def close(self) -> None:
        encoder, self._encoder = self._encoder, None
        if encoder is not None and encoder.stdin is not None:
            with contextlib.suppress(BrokenPipeError):
                encoder.stdin.close()
            if encoder.wait():
                raise TaskError(f"ffmpeg could not write {self._path}. Its own message is above.")

    def _start(self, height: int, width: int, channels: int) -> "subprocess.Popen[bytes]":
        source = ["-f", "rawvideo", "-pix_fmt", "rgb24" if channels == 3 else "gray"]
        source += ["-s", f"{width}x{height}", "-r", f"{self._frames_per_s:g}", "-i", "-"]
        output = [*FORMATS[self._path.suffix.lower()], str(self._path)]
        # In its own session Ctrl-C passes it by, so it finishes the file when the frames end.
        return subprocess.Popen(
            ["ffmpeg", "-loglevel", "error", "-y", *source, *output],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )
