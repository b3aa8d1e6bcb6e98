"""`--video`: its flags, and the file that ffmpeg writes."""

import argparse
import contextlib
import logging
import os
import reprlib
import shutil
import subprocess
from pathlib import Path
from typing import IO, Any

import numpy as np

from bridge_client.adapters.arguments import whole_number
from bridge_client.errors import BridgeError, InvalidData

logger = logging.getLogger("bridge_client")

# Common players need even sides and yuv420p.
_FOR_PLAYERS = "pad=ceil(iw/2)*2:ceil(ih/2)*2,format=yuv420p"
# A palette for the whole GIF would keep every frame in memory until the end.
_FILTERS = {
    ".gif": "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none",
    ".mp4": _FOR_PLAYERS,
    ".webm": _FOR_PLAYERS,
}
_PIXEL_FORMATS = {1: "gray", 3: "rgb24", 4: "rgba"}
# In frames a second. Browsers slow a faster one down to 10.
_FASTEST_GIF = 50


def add_video_arguments(parser: argparse.ArgumentParser) -> None:
    """For an adapter that can render, and has `filmed` wrap its copies."""
    add = parser.add_argument
    add(
        "--video",
        type=_writable,
        metavar="FILE",
        help=f"film the first copy: {', '.join(_FILTERS)}",
    )
    add("--video-every", type=whole_number(1), metavar="N", help="film each Nth of its episodes")


def require_ffmpeg() -> None:
    if shutil.which("ffmpeg") is None:
        raise BridgeError(
            "--video needs ffmpeg on the PATH. Install it with your system's packages, as in "
            "`apt install ffmpeg`, or from conda-forge."
        )


class Video:
    """The file is written from the first frame on, and is complete after `close`."""

    def __init__(self, path: str, frames_per_s: float) -> None:
        self._path, self._frames_per_s = Path(path).absolute(), frames_per_s
        self._shape: tuple[int, ...] | None = None
        self._encoder: subprocess.Popen[bytes] | None = None
        self._claim: IO[bytes] | None = None

    @property
    def wants_frames(self) -> bool:
        return self._shape is None or self._encoder is not None

    def add(self, picture: Any) -> None:
        frame = _checked(picture)
        if self._shape is None:
            self._shape = frame.shape
            self._start(*frame.shape)
        elif frame.shape != self._shape:
            raise InvalidData(
                f"--video: the pictures had the shape {self._shape}, and now {frame.shape}."
            )
        if self._encoder is not None and self._encoder.stdin is not None:
            try:
                self._encoder.stdin.write(frame.tobytes())
            except BrokenPipeError:
                self.close()

    def close(self) -> None:
        encoder, self._encoder = self._encoder, None
        with self._claim or contextlib.nullcontext():
            self._claim = None
            if encoder is not None and encoder.stdin is not None:
                with contextlib.suppress(BrokenPipeError):
                    encoder.stdin.close()
                if encoder.wait():
                    raise BridgeError(f"ffmpeg could not write {self._path}. Its message is above.")

    def _start(self, height: int, width: int, channels: int) -> None:
        # Under --num-sims, every simulator has the same command.
        self._claim = self._path.open("ab")
        try:
            import fcntl

            fcntl.flock(self._claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            logger.warning(
                "Another simulator is writing %s, so this one films nothing.", self._path
            )
            return
        except (ImportError, OSError):
            pass  # Windows has no such locks, nor have some network file systems.
        filters = _FILTERS[suffix := self._path.suffix.lower()]
        if suffix == ".gif" and self._frames_per_s > _FASTEST_GIF:
            filters = f"fps={_FASTEST_GIF}:eof_action=pass,{filters}"
        source = ["-f", "rawvideo", "-pix_fmt", _PIXEL_FORMATS[channels], "-s", f"{width}x{height}"]
        source += ["-r", f"{self._frames_per_s:g}", "-i", "-"]
        # In its own session Ctrl-C passes it by, so it finishes the file when the frames end.
        self._encoder = subprocess.Popen(
            ["ffmpeg", "-loglevel", "error", "-y", *source, "-vf", filters, str(self._path)],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )


def _writable(text: str) -> str:
    path = Path(text)
    if path.suffix.lower() not in _FILTERS:
        raise argparse.ArgumentTypeError(f'expected a file in {", ".join(_FILTERS)}; got "{text}"')
    if path.is_dir() or not (
        path.parent.is_dir() and os.access(path if path.exists() else path.parent, os.W_OK)
    ):
        raise argparse.ArgumentTypeError(f'cannot write "{text}". Does its folder exist?')
    return text


def _checked(picture: Any) -> np.ndarray:
    frame = picture[..., None] if getattr(picture, "ndim", 0) == 2 else picture
    is_array = isinstance(frame, np.ndarray)
    if (
        is_array
        and frame.dtype == np.uint8
        and frame.ndim == 3
        and frame.shape[2] in _PIXEL_FORMATS
    ):
        return frame
    got = f"{picture.dtype} of shape {picture.shape}" if is_array else reprlib.repr(picture)
    raise InvalidData(
        f"--video: expected render() to give uint8 of shape (height, width, 3), got {got}."
    )
