"""Reads a pickle as data.

Python's own unpickler calls what a pickle names, and even with a list of allowed names it lets the
pickle set the state of real objects. This one only interprets the opcodes: it imports nothing and
calls nothing that a pickle names. Plain data and numeric arrays are rebuilt; any other object
becomes a `Stub`, which notes how it would have been made.
"""

import math
import pickletools
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


class UnpicklingError(ValueError):
    """The bytes are no pickle, or hold more than is allowed."""


@dataclass(eq=False, repr=False)
class Stub:
    name: str  # The class or function, as module.name.
    args: tuple[Any, ...] | None = None  # None: the class or function itself, not a call of it.
    state: Any = None
    items: list[Any] = field(default_factory=list)  # Appended values, and (key, value) pairs.

    def __repr__(self) -> str:
        return f"<{self.name}>"


def unpickle(
    data: bytes, *, strict: bool = False, enums: Collection[str] = (), max_bytes: int = 2**26
) -> Any:
    """Returns a pickle's data. A member of one of the classes in `enums` comes as its text.

    With `strict`, it is an error to name anything else that is not plain data, or to stand for
    more than `max_bytes`.
    """
    try:
        result = _Machine(strict, enums).run(data)
    except UnpicklingError:
        raise
    except _UNSOUND as error:
        raise UnpicklingError(f"is not a sound pickle ({error!s:.100})") from None
    if strict and (size := _measure(result, 0, {}).size) > max_bytes:
        raise UnpicklingError(f"stands for {size:,} bytes, and the limit is {max_bytes:,}")
    return result


_UNSOUND = (
    *(ArithmeticError, AttributeError, BufferError, LookupError),
    *(RecursionError, TypeError, ValueError),
)
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "NONE"),
    *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
_FRESH: dict[str, Callable[[], Any]] = {
    "EMPTY_DICT": dict,
    "EMPTY_LIST": list,
    "EMPTY_SET": set,
    "EMPTY_TUPLE": tuple,
    "NEWFALSE": lambda: False,
    "NEWTRUE": lambda: True,
}
_NUMERIC = {"b1", "f2", "f4", "f8", *(kind + size for kind in "iu" for size in "1248")}
_LARGEST_KEY = 100
_DEEPEST = 100
_LONGEST_NUMBER = 256  # Python refuses to print a far longer one, even in an error.
# One byte can ask for a set, which takes two hundred.
_MOST_STRICT_OPCODES = 2**20


class _Machine:
    def __init__(self, strict: bool, enums: Collection[str]) -> None:
        self._strict = strict
        self._enums = enums
        self._copies_left = 0
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}
        # Arrays and dtypes are made in two steps, and remembered between the two.
        self._unbuilt: dict[Stub, list[int]] = {}

    def run(self, data: bytes) -> Any:
        self._copies_left = 8 * len(data)
        for count, (opcode, argument, _) in enumerate(pickletools.genops(data)):
            if self._strict and count == _MOST_STRICT_OPCODES:
                raise UnpicklingError(
                    f"has more than {_MOST_STRICT_OPCODES:,} parts. Send long lists as NumPy arrays"
                )
            self._step(opcode.name, argument)
        return self._stack.pop()

    def _step(self, opcode: str, argument: Any) -> None:
        stack = self._stack
        match opcode:
            case _ if opcode in _LITERALS:
                stack.append(argument)
            case _ if opcode in _FRESH:
                stack.append(_FRESH[opcode]())
            case "PROTO" | "FRAME" | "STOP" | "READONLY_BUFFER":
                pass
            case "MARK":
                self._marks.append(len(stack))
            case "POP":
                stack.pop()
            case "POP_MARK":
                self._pop_marked()
            case "MEMOIZE" | "PUT" | "BINPUT" | "LONG_BINPUT":
                index = len(self._memo) if argument is None else argument
                self._memo[index] = stack[-1]
                if isinstance(stack[-1], Stub) and stack[-1] in self._unbuilt:
                    self._unbuilt[stack[-1]].append(index)
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._pop(int(opcode[-1]))))
            case "TUPLE":
                stack.append(tuple(self._pop_marked()))
            case "FROZENSET":
                stack.append(frozenset(map(_key, self._pop_marked())))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                self._add(self._pop(1) if opcode == "APPEND" else self._pop_marked())
            case "SETITEM" | "SETITEMS":
                self._set(self._pop(2) if opcode == "SETITEM" else self._pop_marked())
            case "GLOBAL" | "STACK_GLOBAL":
                stack.append(self._global(*(argument.split(" ") if argument else self._pop(2))))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                stack.append(self._call(*self._pop(3 if opcode == "NEWOBJ_EX" else 2)[:2]))
            case "BUILD":
                stack.append(self._build(*self._pop(2)))
            case _:
                raise UnpicklingError(f"uses the opcode {opcode}, which plain data never needs")

    def _pop(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _pop_marked(self) -> list[Any]:
        return self._pop(len(self._stack) - self._marks.pop())

    def _add(self, values: list[Any]) -> None:
        target = self._stack[-1]
        if isinstance(target, set):
            target.update(map(_key, values))
        else:
            (target.items if isinstance(target, Stub) else target).extend(values)

    def _set(self, flat: list[Any]) -> None:
        target, pairs = self._stack[-1], zip(map(_key, flat[::2]), flat[1::2], strict=True)
        if isinstance(target, Stub):
            target.items.extend(pairs)
        else:
            dict.update(target, pairs)

    def _global(self, module: str, attribute: str) -> Stub:
        name = ".".join((module, attribute))
        name = name.replace("numpy._core.", "numpy.core.").replace("__builtin__.", "builtins.")
        is_known = name in _PLAIN_NAMES or (self._enums and name in (*self._enums, _GETATTR))
        if self._strict and not is_known:
            raise _not_plain(name)
        return Stub(name)

    def _call(self, maker: Stub, args: Any) -> Any:
        if not isinstance(args, tuple):
            raise UnpicklingError(f"calls {maker.name:.100} with no arguments")
        made = self._make(maker.name, args) if maker.args is None else None
        if made is not None:
            return made
        stub = Stub(maker.name, args)
        if maker.name in _TWO_STEPS:
            self._unbuilt[stub] = []
        elif self._strict:
            raise _not_plain(maker.name)
        return stub

    def _make(self, name: str, args: tuple[Any, ...]) -> Any:
        if name == _GETATTR and len(args) == 2 and isinstance(args[0], Stub):
            name, args = args[0].name, args[1:]  # How Python 3.11 names a member of an enum.
            if name not in self._enums:
                return None
        if name in self._enums:
            return args[0] if len(args) == 1 and isinstance(args[0], str) else None
        if name in _COPIERS:
            # A few bytes can name one long text or list again and again.
            self._copies_left -= sum(len(x) for x in args[:2] if isinstance(x, list | bytes | str))
            if self._copies_left < 0:
                raise UnpicklingError("asks for many copies of one value")
        return _MAKERS[name](*args) if name in _MAKERS else None

    def _build(self, target: Any, state: Any) -> Any:
        if not isinstance(target, Stub):
            return target  # Such as the attributes of an OrderedDict.
        target.state = state
        made = _TWO_STEPS[target.name](target) if target in self._unbuilt else None
        if made is None:
            return target
        self._memo.update(dict.fromkeys(self._unbuilt.pop(target), made))
        return made


def _not_plain(name: str) -> UnpicklingError:
    return UnpicklingError(f"names {name:.100}, which is neither plain data nor numbers")


class _Measure(NamedTuple):
    size: int  # About its bytes, with each shared part counted as often as it is named.
    height: int


def _measure(value: Any, depth: int, known: dict[int, _Measure]) -> _Measure:
    """Visits each container once. It refuses stubs, cycles and great depths."""
    if isinstance(value, Stub):
        raise _not_plain(value.name)
    if isinstance(value, int) and value.bit_length() > _LONGEST_NUMBER:
        raise UnpicklingError(f"has a number of more than {_LONGEST_NUMBER} bits")
    if isinstance(value, np.ndarray):
        return _Measure(8 + value.itemsize * math.prod(size or 1 for size in value.shape), 0)
    if not isinstance(value, dict | list | tuple | set | frozenset):
        return _Measure(8 + (len(value) if isinstance(value, str | bytes | bytearray) else 0), 0)
    if id(value) not in known and depth < _DEEPEST:
        size = height = 0
        for part in [*value, *value.values()] if isinstance(value, dict) else value:
            measure = _measure(part, depth + 1, known)
            size, height = size + measure.size, max(height, measure.height)
        known[id(value)] = _Measure(size + 8, height + 1)
    if id(value) not in known or known[id(value)].height > _DEEPEST:
        raise UnpicklingError(f"holds itself, or is more than {_DEEPEST} levels deep")
    return known[id(value)]


def _key(value: Any) -> Any:
    # Hashing nested tuples can overflow the C stack, or take for ever.
    parts = [value]
    for part in parts:
        if isinstance(part, tuple):
            parts.extend(part)
        if len(parts) > _LARGEST_KEY:
            raise UnpicklingError(f"has a key of more than {_LARGEST_KEY} parts")
    return value


def _dtype(stub: Stub) -> np.dtype | None:
    code = stub.args[0] if stub.args else None
    if not isinstance(code, str) or code not in _NUMERIC:
        return None
    return np.dtype(code).newbyteorder(">" if stub.state[1] == ">" else "<")


def _array(stub: Stub) -> np.ndarray | None:
    _, shape, dtype, fortran, data = stub.state
    return _from_buffer(data, dtype, shape, "F" if fortran else "C")


def _from_buffer(data: Any, dtype: Any, shape: Any, order: Any, axes: Any = None) -> Any:
    if not isinstance(dtype, np.dtype):
        return None
    # A view, so that a pickle cannot multiply its size by naming one buffer many times.
    flat = np.frombuffer(memoryview(data).toreadonly(), dtype)
    if order == "K":
        return flat.reshape(shape).transpose(axes)
    return flat.reshape(shape, order=order)


def _scalar(dtype: Any, data: Any) -> Any:
    if isinstance(dtype, np.dtype):
        return _from_buffer(data, dtype, (), "C")[()]
    if isinstance(dtype, Stub) and dtype.args and str.startswith(dtype.args[0], "U"):
        return data.decode("utf-32-le").rstrip("\0")
    return None


_TWO_STEPS: dict[str, Callable[[Stub], Any]] = {
    "numpy.core.multiarray._reconstruct": _array,
    "numpy.dtype": _dtype,
}
# Each returns None for what is not plain data after all.
_MAKERS: dict[str, Callable[..., Any]] = {
    "_codecs.encode": lambda text, _: str.encode(text, "latin1"),  # Bytes, in protocol 2.
    "builtins.bytes": lambda *args: None if args else b"",
    "builtins.frozenset": lambda values: frozenset(map(_key, list.copy(values))),
    "builtins.set": lambda values: set(map(_key, list.copy(values))),
    "collections.OrderedDict": lambda *args: None if args else {},
    "collections.defaultdict": lambda *args: {},
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
}
_COPIERS = {"_codecs.encode", "builtins.frozenset", "builtins.set", "numpy.core.multiarray.scalar"}
_GETATTR = "builtins.getattr"
# Those at the end are never called: they are an array's class, and what a defaultdict is given.
_PLAIN_NAMES = {*_TWO_STEPS, *_MAKERS, "numpy.ndarray"} | {
    f"builtins.{name}" for name in ("bool", "dict", "float", "int", "list")
}
