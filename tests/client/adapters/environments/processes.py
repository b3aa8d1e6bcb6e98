"""A vector whose copies are processes. It is apart from the other forms, to be quick to import."""

import functools

import gymnasium

from sims.counter import Counter


def make():
    return gymnasium.vector.AsyncVectorEnv([functools.partial(Counter, n) for n in range(2)])
