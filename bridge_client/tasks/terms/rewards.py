"""What one agent earns in a step, and what its episode's statistics say of that."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from bridge_client.tasks.backend import Reader
from bridge_client.tasks.nodes import Node
from bridge_client.tasks.terms.actions import Actions
from bridge_client.tasks.terms.quantities import KINDS, Quantities, Quantity, lengths, row_sums

#: Each sums its shape over a row.
_SHAPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "linear": row_sums,
    "abs": lambda values: row_sums(np.abs(values)),
    "square": lambda values: row_sums(values * values),
}
_OWN_KINDS = ("progress", "action", "action_rate", "air_time", "constant")
_KEYS = ("name", "while")
# Set points are at rest while their vector is no longer than this.
_AT_REST = 0.1


def statistic_name(node: Node) -> str | None:
    name = node.get("name")
    if name is not None and not re.fullmatch(r"[\w-]{1,64}", name):
        raise node.error(f'name: expected up to 64 letters, digits, _ and -; got "{name}".')
    return name


class Reward:
    """To be called once in each step. It gives a number for each copy, before its weight."""

    def __init__(self, node: Node, quantities: Quantities, actions: Actions) -> None:
        self.node, self._episodes, self._actions = node, quantities.episodes, actions
        self.kind = kind = node.kind((*KINDS, *_OWN_KINDS))
        #: The set point that it tracks, if that is one, and the distances from it.
        self.tracked: tuple[str, Quantity] | None = None
        with node.blamed():
            if kind == "constant":
                node.allow(kind, *_KEYS)
                ones = np.ones(self._episodes.count)
                self._measure: Reader = lambda: ones
            elif kind in ("action", "action_rate"):
                self._measure = self._of_action()
            elif kind == "progress":
                self._measure = self._progress(quantities)
            elif kind == "air_time":
                self._measure = self._air_time(quantities)
            else:
                self._measure = self._of_quantity(quantities)
            self._while = quantities.named(node, "while").read if "while" in node.attrib else None
        self.name = statistic_name(node)
        self.weight = node.number(kind) if kind == "constant" else node.number("weight", 1.0)

    def __call__(self) -> np.ndarray:
        if self._while is None:
            return self._measure()
        return self._measure() * (lengths(self._while()) > _AT_REST)

    def high_cost(self) -> float:
        """What a step costs with the action at its bounds, or a quantity 1 from its target."""
        if self.kind != "action":
            return -self.weight
        low, high = (self._shape(each[:, None]) for each in (self._actions.low, self._actions.high))
        return -self.weight * float(np.maximum(low, high).sum())

    def _of_quantity(self, quantities: Quantities) -> Reader:
        node = self.node
        shape = node.choice("shape", (*_SHAPES, "exp"), "linear")
        keys = ("weight", "shape", *(("width",) if shape == "exp" else ()), *_KEYS)
        quantity = quantities.numbers(node, keys, self._actions.quantity)
        errors = quantity.read
        if (target := node.get("target")) in quantities.set_points:
            self.tracked = str(target), quantity
        if shape != "exp":
            total = _SHAPES[shape]
            return lambda: total(errors())
        squares, factor = _SHAPES["square"], -(node.positive("width") ** -2)
        return lambda: np.exp(squares(errors()) * factor)

    def _of_action(self) -> Reader:
        self.node.allow(self.kind, "weight", *_KEYS)
        self._shape = shape = _SHAPES[self.node.choice(self.kind, _SHAPES, "linear")]
        actions, episodes = self._actions, self._episodes
        if self.kind == "action":
            return lambda: shape(actions.latest)
        before = np.zeros((episodes.count, 1))

        def rate() -> np.ndarray:
            nonlocal before
            # A copy's latest action changes only in a step of its own.
            change, before = actions.latest - before, actions.latest.copy()
            return shape(change) * (episodes.steps > 1)

        return rate

    def _progress(self, quantities: Quantities) -> Reader:
        self.node.allow(self.kind, "axes", "weight", *_KEYS)
        distance, episodes = quantities.distance(self.node, self.kind).read, self._episodes
        before = np.zeros(episodes.count)

        def progress() -> np.ndarray:
            gained = before - (now := distance()[:, 0])
            np.copyto(before, now, where=episodes.has_moved)
            return gained

        return progress

    def _air_time(self, quantities: Quantities) -> Reader:
        self.node.allow(self.kind, "target", "touching", "weight", *_KEYS)
        (links, touches), episodes = quantities.contacts(self.node, self.kind), self._episodes
        target, step_s = self.node.number("target", 0.0), episodes.spec.step_s
        flown = np.zeros((episodes.count, len(links)))

        def air_time() -> np.ndarray:
            down = touches()
            paid = row_sums((flown - target) * down * (flown > 0))
            np.copyto(flown, (flown + step_s) * (1 - down), where=episodes.has_moved[:, None])
            flown[episodes.starting] = 0
            return paid

        return air_time


class Rewards:
    def __init__(self, nodes: Sequence[Node], quantities: Quantities, actions: Actions) -> None:
        self._episodes = episodes = quantities.episodes
        self._floor, self._scale = episodes.spec.reward_floor, episodes.spec.reward_scale
        self.terms = [Reward(node, quantities, actions) for node in nodes]
        self._sums = sums = episodes.sums
        self._lasting = sums.new_row()
        self._rows = [sums.new_row() for _ in self.terms]
        # Going on need not cost any progress, since a robot can stand still.
        self._progress = [row for row, term in self._by_row() if term.kind == "progress"]
        tracked = dict(term.tracked for term in self.terms if term.tracked)
        self._errors = {name: (sums.new_row(), errors) for name, errors in tracked.items()}

    def __call__(self) -> np.ndarray:
        """To be called once in each step, before the sums are added up."""
        latest, first = self._sums.latest, self._lasting + 1
        for row, term in zip(self._rows, self.terms, strict=True):
            np.multiply(term(), term.weight, out=latest[row])
        total = np.add.reduce(latest[first : first + len(self.terms)])
        latest[self._lasting] = earned = self._finished(total)
        if self._progress:
            latest[self._lasting] = self._finished(total - latest[self._progress].sum(axis=0))
        for row, errors in self._errors.values():
            latest[row] = row_sums(np.abs(errors.read()))
        return earned

    def mean(self, copy: int) -> float:
        """What the episode's steps have earned, without progress."""
        return float(self._sums.totals[self._lasting, copy] / (self._episodes.steps[copy] or 1))

    def usual_cost(self) -> float:
        """An estimate, for a task whose rewards are all costs."""
        if any(term.weight > 0 or term.kind == "progress" for term in self.terms):
            return 0.0
        return -float(self._finished(np.array(-sum(term.high_cost() for term in self.terms))))

    def stats(self, copy: int) -> dict[str, float]:
        totals, steps = self._sums.totals[:, copy].tolist(), int(self._episodes.steps[copy])
        stats = {
            f"{name}_error": totals[row] / errors.size / steps
            for name, (row, errors) in self._errors.items()
            if steps
        }
        for row, term in self._by_row():
            if term.name is not None:
                key = f"reward_{term.name}"
                stats[key] = stats.get(key, 0.0) + totals[row] * self._scale
        return stats

    def _by_row(self) -> list[tuple[int, Reward]]:
        return list(zip(self._rows, self.terms, strict=True))

    def _finished(self, total: np.ndarray) -> np.ndarray:
        total = total if self._floor is None else np.maximum(total, self._floor)
        return total if self._scale == 1 else total * self._scale
