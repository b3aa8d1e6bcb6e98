"""Names for a task's numbers. A name spells out how its number is computed."""

import zlib
from collections.abc import Iterable, Sequence

from bridge_client.tasks.backend import Joint
from bridge_client.wire.signals import MAX_LENGTH, Signal


def elements(name: str, size: int, unit: str = "") -> list[Signal]:
    """The signals of a quantity that has `size` numbers."""
    if size == 1:
        return [Signal(name, unit)]
    return [Signal(f"{name}[{index}]", unit) for index in range(size)]


def minus(signal: Signal, origin: str | float) -> Signal:
    if isinstance(origin, str):
        return signal._replace(name=f"{signal.name} - {origin}")
    sign = "-" if origin > 0 else "+"
    return signal._replace(name=f"{signal.name} {sign} {abs(origin):.9g}") if origin else signal


def encoded(signals: Sequence[Signal], *, sin_cos: bool, scale: float) -> list[Signal]:
    """What an observed quantity's signals become."""
    if sin_cos:
        signals = [Signal(f"{f}({signal.name})") for signal in signals for f in ("sin", "cos")]
    if scale == 1:
        return list(signals)
    return [
        Signal(f"{scale:.9g} * " + (name if sin_cos or " " not in name else f"({name})"), unit)
        for name, unit in signals
    ]


def earlier(signals: Sequence[Signal], steps: int) -> list[Signal]:
    return [Signal(f"({name})[t-{steps}]", unit) for name, unit in signals]


def shared(by_agent: Sequence[Sequence[Signal]]) -> list[Signal]:
    """A role's signals. Each of its agents may name bodies and joints of its own."""
    return declarable(
        Signal(*(" | ".join(sorted(set(texts))) for texts in zip(*alike, strict=True)))
        for alike in zip(*by_agent, strict=True)
    )


def of_joint(name: str, joint: Joint, quantity: str) -> Signal:
    """`quantity` is position, velocity or force."""
    units = {
        "position": joint.unit,
        "velocity": joint.unit and f"{joint.unit}/s",
        "force": {"m": "N", "rad": "N m"}.get(joint.unit, ""),
    }
    return Signal(f"{name}.{quantity}", units[quantity])


def declarable(signals: Iterable[Signal]) -> list[Signal]:
    """A model's own names may be of any length, and hold any character."""
    return [Signal(*map(_fitted, signal)) for signal in signals]


def _fitted(text: str) -> str:
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    if len(text) <= MAX_LENGTH:
        return text
    return f"{text[: MAX_LENGTH - 11]}...{zlib.crc32(text.encode()):08x}"
