"""The checkpoint reader, given a manifest and a file of tensors.

An input is the two with a separator between. Their checksums are made right, as the author of a
bad file would make them, unless the manifest has one of its own.
"""

import contextlib
import hashlib
import json
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from bridge_client.wire.declaration import Declaration
from bridge_server.checkpoints import declaration_from_json, declaration_to_json, read_checkpoint
from bridge_server.checkpoints.manifest import KIND, MANIFEST, _checksum
from bridge_server.errors import CheckpointError
from tests.fuzz.decoder import NESTED, PLAIN

SEPARATOR = b"\xff\xfe\xfd"
_NOT_JSON = (ValueError, RecursionError)


def check(data):
    """Returns the refusals."""
    manifest, _, tensors = data.partition(SEPARATOR)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, MANIFEST).write_bytes(_signed(manifest, tensors))
        Path(folder, "weights.safetensors").write_bytes(tensors)
        try:
            saved = read_checkpoint(folder)
            declaration = declaration_from_json(saved.content.get("spaces"))
        except CheckpointError as error:
            return [str(error)]
    declaration.canonical().to_hello()  # As the hub will.
    for arrays in saved.tensors.values():
        assert all(array.dtype.kind in "biuf" for array in arrays.values())
    return []


def _signed(manifest, tensors):
    with contextlib.suppress(*_NOT_JSON):
        document = json.loads(manifest)
        if isinstance(document, dict):
            sums = {"bytes": len(tensors), "sha256": hashlib.sha256(tensors).hexdigest()}
            document.setdefault("parts", {"weights": sums})
            document.setdefault("sha256", _checksum(document))
            return json.dumps(document).encode()
    return manifest


_VALUES = [None, True, 0, 1, -1, 0.5, 2**20, 2**40, 2**64, 1e308, float("nan"), "", "inf", [], {}]
_VALUES += ["Box", "Dict", "Tuple", "Discrete", "MultiBinary", "MultiDiscrete", "../x", "\ud800"]
_VALUES += ["O", "U9", "V999999999", "(9,9)f4", "c8", "M8", "bool", "float16", "uint64", ">f4"]
_VALUES += ["BF16", "F8_E4M3", "F8_E8M0", "F4", "C64", "BOOL", "F16", "U8", "I32", "F64"]
_VALUES += [[0], [[]], [2**20] * 3, [1] * 70, [0, 2**62], {"$float": "x"}, {"$items": [[[], 1]]}]
_KEYS = ["parts", "sha256", "$float", "$items", "__metadata__", ""]


def mutate(data, rng):
    manifest, _, tensors = data.partition(SEPARATOR)
    with contextlib.suppress(*_NOT_JSON):
        if rng.random() < 0.7:
            return _changed(manifest, rng) + SEPARATOR + tensors
        end = 8 + int.from_bytes(tensors[:8], "little")
        header = _changed(tensors[8:end], rng)
        return manifest + SEPARATOR + len(header).to_bytes(8, "little") + header + tensors[end:]
    return None


def _changed(text, rng):
    root = [json.loads(text)]
    places = [(root, 0)]
    for holder, key in places:
        if isinstance(value := holder[key], dict | list):
            places += [
                (value, k) for k in (value if isinstance(value, dict) else range(len(value)))
            ]
    (holder, key), (other, its_key) = rng.choice(places), rng.choice(places)
    copy = json.loads(json.dumps(other[its_key]))
    if isinstance(holder, dict) and rng.random() < 0.1:
        holder[rng.choice(_KEYS)] = holder.pop(key)
    else:
        holder[key] = rng.choice([copy, [copy], *rng.choices(_VALUES, k=6)])
    return json.dumps(root[0]).encode()


def sample(declaration, **changes):
    content = {"spaces": declaration_to_json(declaration), "lr": {"$items": [[0, {"$float": "1"}]]}}
    document = {"kind": KIND, "format": 1, "content": content | changes}
    tensors = save({"a": np.ones((2, 2), np.float16), "b": np.array(3), "c": np.zeros(0, bool)})
    return json.dumps(document).encode() + SEPARATOR + tensors


SEEDS = [
    sample(Declaration.single(*PLAIN)),
    sample(Declaration({"a": PLAIN, "b": NESTED}, True, PLAIN.observation_space)),
]
