"""The fuzzers' seeds stay sound, and what the fuzzers have found stays mended."""

import json
import pickle
import random

import numpy as np
import pytest

from bridge_client.wire.declaration import Declaration
from tests.fuzz import checkpoint, decoder, unpickler

TARGETS = pytest.mark.parametrize("target", [decoder, checkpoint, unpickler])


@TARGETS
def test_every_seed_is_accepted(target):
    assert [target.check(seed) for seed in target.SEEDS] == [[]] * len(target.SEEDS)


@TARGETS
def test_changed_seeds_are_accepted_or_refused(target):
    rng = random.Random(0)
    changed = (target.mutate(rng.choice(target.SEEDS), rng) for _ in range(400))
    assert {bool(target.check(data)) for data in changed if data} == {True, False}


def with_space(**fields):
    box = {"type": "Box", "dtype": "uint8", "shape": [1], "low": 0, "high": 1}
    role = {"observation_space": box | fields, "action_space": box}
    spaces = {"multi_agent": False, "roles": {"default": role}, "state_space": None}
    return checkpoint.sample(Declaration({}), spaces=spaces)


def with_tensor(**fields):
    header = json.dumps({"a": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1], **fields}})
    manifest = with_space().partition(checkpoint.SEPARATOR)[0] + checkpoint.SEPARATOR
    return manifest + len(header).to_bytes(8, "little") + header.encode() + b"\0"


BAD_CHECKPOINTS = {
    "a shape of an exabyte": (with_space(shape=[2**20] * 3), "one value of each takes"),
    "a dtype of a gigabyte": (with_space(dtype="V999999999"), "unknown dtype"),
    "a space that no client declares": (with_space(type="Tuple", spaces=[]), "holds nothing"),
    "more axes than NumPy has": (with_tensor(shape=[1] * 70), "is damaged"),
    "a dtype that NumPy lacks": (with_tensor(dtype="F8_E4M3"), "is damaged"),
}


@pytest.mark.parametrize("case", BAD_CHECKPOINTS)
def test_a_bad_checkpoint_with_right_checksums_is_refused(case):
    data, message = BAD_CHECKPOINTS[case]
    assert checkpoint.check(with_tensor()) == []
    (refusal,) = checkpoint.check(data)
    assert message in refusal


def nested(levels, width):
    value = []
    for _ in range(levels):
        value = [value] * width
    return pickle.dumps(value)


COPYING = b"c_codecs\nencode\nq\x00(V" + b"a" * 5000 + b"\nVlatin1\ntq\x01" + b"h\x00h\x01R" * 99
BAD_PICKLES = {
    "lists that share their parts": (nested(60, 2), "stands for"),
    "great depth": (nested(150, 1), "levels deep"),
    "a list in itself": (b"]q\x00h\x00a.", "holds itself"),
    "an empty array with many rows": (pickle.dumps(np.zeros((2**40, 0))), "stands for"),
    "many copies of one text": (COPYING + b".", "many copies"),
    "a number too long to print": (pickle.dumps(10**5000), "bits"),
}


@pytest.mark.parametrize("case", BAD_PICKLES)
def test_a_short_pickle_of_something_huge_is_refused(case):
    data, message = BAD_PICKLES[case]
    (refusal,) = unpickler.check(data)
    assert message in refusal
