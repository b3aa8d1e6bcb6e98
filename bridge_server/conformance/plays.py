"""The simulator that a client under test runs. docs/conformance.md describes it."""

from dataclasses import dataclass, field

import numpy as np
from gymnasium import spaces

from bridge_client.wire import messages
from bridge_client.wire.declaration import Declaration, Role

COUNTER = spaces.Box(-np.inf, np.inf, (5,), np.float32)
CHOICE: spaces.Space = spaces.Discrete(3, start=1)
PARTS = spaces.Dict(
    half=spaces.Box(-1, 1, (2,), np.float16),
    wide=spaces.Box(-1, 1, (2, 3), np.float64),
    image=spaces.Box(0, 255, (2, 2, 3), np.uint8),
    choices=spaces.MultiDiscrete([2, 3], start=[0, -1]),
    bits=spaces.MultiBinary(3),
)
# Each with its role. They take turns.
AGENTS = (("ann", "first"), (7, "second"))
LOGGED_ACTION, FALLBACK_ACTION = 3, 2
DEADLINE_S = 0.05


class Fault(Exception):
    """The client did something wrong. The message says what."""


def reward(t: int, action: int) -> float:
    return t + action / 8


def length(k: int) -> int:
    return 2 + k % 3


def last_kind(k: int) -> int:
    return messages.TRUNCATED if k % 2 else messages.TERMINATED


def mask(t: int) -> list[bool]:
    return [index != t % 3 for index in range(3)]


def local_action(version: int, t: int) -> int:
    """What the suite's policy chooses."""
    return 1 + (version + t) % 3


@dataclass(frozen=True)
class Play:
    """One way to play the simulator. The client finds its name in BRIDGE_PLAY."""

    name: str
    declaration: Declaration = field(default_factory=lambda: Declaration.single(COUNTER, CHOICE))
    # How many episodes are open at once.
    width: int = 1

    def kinds(self, t: int) -> list[int]:
        """What a row that is not the last may be."""
        if self is LOGGED and t % 2:
            return [messages.LOGGED]
        if self is LOCAL:
            return [messages.SAMPLED]
        return [messages.ACT, messages.FALLBACK] if self is DEADLINE else [messages.ACT]


SINGLE, MASKS, EVALUATION = Play("single"), Play("masks"), Play("evaluation")
LOGGED, DEADLINE, LOCAL = Play("logged"), Play("deadline"), Play("local")
BATCH = Play("batch", width=3)
SIGNALS = Play(
    "signals",
    SINGLE.declaration.with_signals(
        ["k", ("t", "steps"), "action", "seed", "level"], "choice", 0.25
    ),
)
SPACES = Play(
    "spaces", Declaration.single(spaces.Tuple([COUNTER, PARTS]), spaces.Tuple([CHOICE, PARTS]))
)
TURNS = Play(
    "agents",
    Declaration(
        {"first": Role(COUNTER, CHOICE), "second": Role(COUNTER, spaces.Discrete(2, start=4))},
        multi_agent=True,
        state_space=spaces.Box(-np.inf, np.inf, (2,), np.float32),
    ),
)
