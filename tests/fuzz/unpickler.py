"""The restricted unpickler, strict as for --policy-server and lenient as for imports."""

import codecs
import collections
import contextlib
import itertools
import pickle
import pickletools
import sys
import warnings

import numpy as np

from bridge_server.importing.unpickling import UnpicklingError, unpickle

ENUM = "commands.Commands"
MAX_BYTES = 2**16
# Python imports a codec at its first use, and here any import counts as a fault.
for _codec in ("utf-32-le", "raw-unicode-escape", "latin-1", "ascii"):
    codecs.lookup(_codec)


def check(data):
    """Returns the refusals."""
    modules = len(sys.modules)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Of odd escapes in protocol 0.
        with contextlib.suppress(UnpicklingError):
            unpickle(data)
        try:
            value = unpickle(data, strict=True, enums=[ENUM], max_bytes=MAX_BYTES)
        except UnpicklingError as error:
            return [str(error)]
        finally:
            assert len(sys.modules) == modules, "Something was imported."
    values = [value]
    for value in values:
        assert len(values) <= MAX_BYTES
        if isinstance(value, dict | list | tuple | set | frozenset):
            values += [*value, *value.values()] if isinstance(value, dict) else value
        elif isinstance(value, np.ndarray | np.generic):
            assert value.dtype.kind in "biuf"
            value.tolist()
        else:
            assert isinstance(value, str | bytes | bytearray | int | float | np.dtype | None)
    return []


def _opcodes(data):
    starts = [position for _, _, position in pickletools.genops(data)]
    return [data[start:end] for start, end in itertools.pairwise([*starts, len(data)])]


def mutate(data, rng):
    """Moves whole opcodes about."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            opcodes = _opcodes(data)
    except (ValueError, OverflowError):
        return None
    source = _opcodes(rng.choice(SEEDS))
    start, at = rng.randrange(len(source)), rng.randrange(len(opcodes))
    recalled = [b"h" + bytes([rng.randrange(40)])]
    extreme = [pickle.dumps(rng.choice([-1, 0, 2**31, 2**62, None]), 2)[2:-1]]
    run = source[start : start + rng.choice([0, 1, 1, 2, 8])]
    opcodes[at : at + rng.randrange(2)] = rng.choice([run, run, recalled, extreme])
    return b"".join(opcodes)


_GRID = np.arange(24, dtype=np.int8).reshape(2, 3, 4)
_VALUES = [
    {"observation": np.ones(2, np.float32), "reward": np.float64(1), "done": {0: True, "a": None}},
    [_GRID[0].T, _GRID.transpose(1, 0, 2), np.zeros((0, 2), ">u2"), np.str_("a"), np.bool_(True)],
    [{(1, "a"): {1, 2}}, frozenset({2}), b"\xff", b"", 2**70, collections.OrderedDict(a=0.5)],
    [collections.defaultdict(list, a=[1]), [[0, 1]] * 3],
]
SEEDS = [pickle.dumps(value, protocol) for value in _VALUES for protocol in (2, 4, 5)]
SEEDS += [
    b"ccommands\nCommands\n(VGET_ACTION\ntR.",
    b"cbuiltins\ngetattr\n(ccommands\nCommands\nVGET_ACTION\ntR.",
]
