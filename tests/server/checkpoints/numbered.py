"""Checkpoints that hold their own number, for the tests and for the processes that they start."""

import numpy as np

from bridge_server.checkpoints import Checkpoint, Score, read_checkpoint, write_checkpoint


def numbered(number, size=4, parts=("weights", "optimizers")):
    tensors = {part: {"w": np.full(size, number, np.float32)} for part in parts}
    return Checkpoint({"counters": {"iteration": number}}, tensors)


def number_in(path):
    checkpoint = read_checkpoint(path)
    number = checkpoint.content["counters"]["iteration"]
    assert all((arrays["w"] == number).all() for arrays in checkpoint.tensors.values())
    return number


def save(store, number, score=None, **options):
    return store.save(
        lambda path: write_checkpoint(path, numbered(number, **options)),
        iteration=number,
        score=None if score is None else Score(score),
    )


def listing(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*"))
