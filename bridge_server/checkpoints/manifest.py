"""checkpoint.json: the format's number, the content, and the checksums of everything."""

import hashlib
import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bridge_client.wire.spaces import label
from bridge_server.errors import CheckpointError

FORMAT = 1
MANIFEST = "checkpoint.json"
KIND = "rllib-bridge checkpoint"
PART_NAME = re.compile(r"[a-z][a-z0-9_]*")


class NewerFormat(CheckpointError):
    """Not damage: falling back to an older checkpoint would throw good training away."""


class Unreadable(CheckpointError):
    """Not known to be damage: with the right permissions, say, the checkpoint may be sound."""


class Manifest(NamedTuple):
    content: dict[str, Any]
    parts: dict[str, dict[str, Any]]  # For each part, its file's "bytes" and "sha256".

    def encode(self) -> bytes:
        document = {
            "kind": KIND,
            "format": FORMAT,
            "content": _to_strict(self.content, ()),
            "parts": self.parts,
        }
        return (json.dumps({**document, "sha256": _checksum(document)}, indent=2) + "\n").encode()


def damaged(file: Path, problem: str) -> CheckpointError:
    return CheckpointError(f"{file} is damaged: {problem}. Use another checkpoint or another copy.")


def unreadable(file: Path, error: OSError) -> CheckpointError:
    if isinstance(error, PermissionError):
        return Unreadable(f"Cannot read {file}: {error.strerror}.")
    missing = isinstance(error, FileNotFoundError)
    return damaged(file, "it is missing" if missing else str(error.strerror))


def read_manifest(file: Path) -> Manifest:
    try:
        document = json.loads(file.read_bytes())
    except OSError as error:
        raise unreadable(file, error) from None
    except (ValueError, RecursionError) as error:
        raise damaged(file, f"it is not JSON ({error})") from None
    if not isinstance(document, dict) or document.get("kind") != KIND:
        raise damaged(file, f'expected "kind": "{KIND}", so it may be another program\'s file')
    # Before the checksum, which a later format may compute in another way.
    found = document.get("format")
    if isinstance(found, int) and found > FORMAT:
        raise NewerFormat(
            f"{file.parent} has the newer checkpoint format {found}, and this release reads "
            f"format {FORMAT}. Upgrade rllib-bridge."
        )
    if document.pop("sha256", None) != _checksum(document):
        raise damaged(file, "its checksum does not match")
    try:
        parts = {
            part: {"bytes": int(entry["bytes"]), "sha256": entry["sha256"]}
            for part, entry in document["parts"].items()
        }
        content = dict(_from_strict(document["content"]))
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError, RecursionError):
        raise damaged(file, 'expected the objects "content" and "parts"') from None
    if found != FORMAT or not all(map(PART_NAME.fullmatch, parts)):
        raise damaged(file, f"no release writes format {found!r} with the parts {list(parts)}")
    return Manifest(content, parts)


def _checksum(document: dict[str, Any]) -> str:
    # Over the values rather than the file, so that a change of line endings is no damage.
    return hashlib.sha256(json.dumps(document, separators=(",", ":")).encode()).hexdigest()


def _to_strict(value: Any, path: tuple[Any, ...]) -> Any:
    """Spells out what strict JSON lacks: infinity, NaN, and keys that are not text."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_to_strict(item, (*path, index)) for index, item in enumerate(value)]
    if isinstance(value, Mapping):
        items = {key: _to_strict(item, (*path, key)) for key, item in value.items()}
        if all(isinstance(key, str) and key not in ("$float", "$items") for key in items):
            return items
        if not any(isinstance(key, tuple) for key in items):
            return {"$items": [[_to_strict(key, path), item] for key, item in items.items()]}
    raise CheckpointError(
        f"{label('content', path)}: a checkpoint holds only JSON values, got {value!r:.100}."
    )


def _from_strict(value: Any) -> Any:
    if isinstance(value, list):
        return [_from_strict(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "$float" in value:
        return float(value["$float"])
    if "$items" in value:
        return dict(_from_strict(value["$items"]))
    return {key: _from_strict(item) for key, item in value.items()}
