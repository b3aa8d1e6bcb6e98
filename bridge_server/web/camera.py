"""The latest pictures among the observations. Nothing is encoded until somebody looks."""

import io
import time
from typing import Any, NamedTuple

import numpy as np

from bridge_client.wire.spaces import label, walk
from bridge_server.hub.arrival import Arrival
from bridge_server.hub.client import Lane
from bridge_server.hub.hub import Hub
from bridge_server.policy.observations import channel_axis, is_image

MOST_CAMERAS = 4
_LONGEST_SIDE = 720
_PATIENCE_S = 2.0


class _Frame(NamedTuple):
    number: int
    client: str
    seen_at: float
    pictures: dict[str, np.ndarray]


class Camera:
    """A tap on the hub. It follows one lane at a time, so that the view does not jump about."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._leaves: dict[str, dict[str, int]] = {}
        self._lane: Lane | None = None
        self._frame = _Frame(0, "", 0.0, {})

    def arrived(self, arrival: Arrival) -> None:
        for block in arrival.blocks:
            if not block.lanes or not (leaves := self._image_leaves(block.role)):
                continue
            now = time.monotonic()
            if self._lane is None or now - self._frame.seen_at > _PATIENCE_S:
                self._lane = block.lanes[0]
            if self._lane in block.lanes:
                row = len(block.lanes) - 1 - block.lanes[::-1].index(self._lane)
                pictures = {name: block.observations[leaf][row] for name, leaf in leaves.items()}
                self._frame = _Frame(self._frame.number + 1, arrival.client.name, now, pictures)
        if self._lane is not None and self._lane.episode in arrival.ended:
            self._lane = None

    def answered(self, lanes: Any, actions: Any) -> None:
        pass

    def describe(self) -> list[dict[str, Any]]:
        frame = self._frame
        age_s = round(time.monotonic() - frame.seen_at, 1)
        shared = {"client": frame.client, "frame": frame.number, "age_s": age_s}
        return [
            {"name": name, "shape": picture.shape, **shared}
            for name, picture in frame.pictures.items()
        ]

    def png(self, index: int) -> bytes | None:
        from PIL import Image

        pictures = list(self._frame.pictures.values())
        if index >= len(pictures):
            return None
        image, file = Image.fromarray(_visible(pictures[index])), io.BytesIO()
        image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        image.save(file, "PNG", compress_level=1)
        return file.getvalue()

    def _image_leaves(self, role: str) -> dict[str, int]:
        if role not in self._leaves:
            assert self._hub.declaration is not None
            leaves = enumerate(walk(self._hub.declaration.roles[role].observation_space))
            found = [(label("observation", path), i) for i, (path, x) in leaves if is_image(x)]
            self._leaves[role] = dict(found[:MOST_CAMERAS])
        return self._leaves[role]


def _visible(picture: np.ndarray) -> np.ndarray:
    """Bytes of colour or of grey, with the channels last."""
    if picture.ndim == 3:
        picture = np.moveaxis(picture, channel_axis(picture.shape), 2)
        if picture.shape[2] in (3, 4):  # A fourth is opacity or depth.
            picture = picture[..., :3]
        else:  # Stacked frames or layers of a grid: the newest that shows anything.
            varied = np.flatnonzero((picture != picture[0, 0]).any(axis=(0, 1)))
            picture = picture[..., varied[-1] if len(varied) else -1]
    if picture.dtype == np.uint8 and picture.max() > 31:
        return np.ascontiguousarray(picture)
    # Depths, and the small numbers of a grid, would all look black.
    values = picture.astype(np.float64)
    finite = values[np.isfinite(values)]  # A depth may be infinite.
    values = values.clip(finite.min(), finite.max()) if finite.size else np.zeros_like(values)
    values -= values.min()
    return np.rint(values * (255 / (values.max() or 1))).astype(np.uint8)
