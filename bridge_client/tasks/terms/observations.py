"""What one agent sees, and what its critic sees."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from bridge_client.tasks import ranges
from bridge_client.tasks.episodes import MOST_STEPS_BACK, Delay, Episodes, Past
from bridge_client.tasks.nodes import Node
from bridge_client.tasks.signals import earlier, encoded
from bridge_client.tasks.terms.quantities import KINDS, Quantities, Quantity

VECTOR = "vector"  # the key of everything that is not an image
_KEYS = ("delay", "noise", "encode", "scale", "history", "for", "name")
# A copy draws the noise of so many steps at once, so that a step needs no loop over the copies.
_NOISE_STEPS = 50


def is_for_critic(node: Node) -> bool:
    return node.choice("for", ("policy", "critic"), "policy") == "critic"


class Observe:
    def __init__(self, node: Node, quantities: Quantities, action: Quantity) -> None:
        self.node, self._episodes = node, (episodes := quantities.episodes)
        if (kind := node.kind((*KINDS, "action"))) == "action":
            node.allow(kind, *_KEYS)
            node.choice(kind, ("last",), "last")
            self.quantity = action
        else:
            self.quantity = quantities.measure(node, _KEYS, action)
        self.key = node.optional("name") or node.words(kind)[0].rpartition("::")[2]
        self.for_critic = is_for_critic(node)
        self.scale = node.positive("scale", 1.0)
        self._sin_cos = node.choice("encode", ("plain", "sin_cos"), "plain") == "sin_cos"
        self._refuse_the_unfit()
        #: Of the numbers with no history.
        self.present = encoded(self.quantity.signals, sin_cos=self._sin_cos, scale=self.scale)
        self.signals = list(self.present)
        self.delay = self._past = None
        if "delay" in node.attrib:
            steps = ranges.Steps(node, "delay", episodes.spec.options, 0, MOST_STEPS_BACK)
            if episodes.backend.simulated:
                self.delay = Delay(steps, episodes, self.quantity.size)
        if "history" in node.attrib:
            node.number("history")  # not a range
            self._back = np.arange(ranges.Steps(node, "history", {}, 1, MOST_STEPS_BACK).most)
            self._past = Past(episodes, len(self._back), len(self.present))
            for back in range(1, len(self._back)):
                self.signals += earlier(self.present, back)
        self.is_noisy = "noise" in node.attrib and episodes.backend.simulated
        if "noise" in node.attrib:
            self._noise = self._read_noise(episodes.spec.options)

    def noise(self, options: ranges.Options) -> np.ndarray:
        """The most that it adds to each number."""
        return self._read_noise(options) if "$" in self.node.attrib["noise"] else self._noise

    def encode(self, values: np.ndarray) -> np.ndarray:
        if self._sin_cos:
            values = np.stack([np.sin(values), np.cos(values)], axis=2).reshape(len(values), -1)
        return values if self.scale == 1 else values * self.scale

    def sensed(self, values: np.ndarray, noise: np.ndarray | None) -> np.ndarray:
        """What the policy gets of the true values."""
        moved = self._episodes.moved
        if self.delay is not None:
            values = values.copy()
            values[moved] = self.delay(moved, values[moved])
        values = self.encode(values if noise is None else values + noise)
        if self._past is not None:
            self._past.put(moved, values[moved])
            copies = np.arange(len(values))[:, None]
            values = self._past.get(copies, self._back).reshape(len(values), -1)
        return values

    def image_space(self) -> spaces.Box:
        sensor = self.quantity.image
        assert sensor is not None
        if sensor.kind == "camera":
            return spaces.Box(0, 255, sensor.shape, np.uint8)
        low = 0 if sensor.far < np.inf else -np.inf
        return spaces.Box(low, sensor.far * self.scale, sensor.shape, np.float32)

    def _read_noise(self, options: ranges.Options) -> np.ndarray:
        values, size = ranges.numbers(self.node, "noise", options), self.quantity.size
        if len(values) not in (1, size) or min(values) < 0:
            wanted = "1 number" if size == 1 else f"1 or {size} numbers"
            raise self.node.error(f"noise: expected {wanted} from 0, got {values}.")
        return np.full(size, values)

    def _refuse_the_unfit(self) -> None:
        node, image = self.node, self.quantity.image
        given = [key for key in ("delay", "noise", "history") if key in node.attrib]
        if image is not None:
            if self._sin_cos:
                raise node.error(
                    "an image can only be observed. Use a Python Task to compute with it."
                )
            if image.kind == "camera" and self.scale != 1:
                raise node.error("a camera's image takes no scale. The server scales its bytes.")
            if given or self.for_critic:
                raise node.error(f'an image takes no "{(*given, "for")[0]}".')
        elif given and self.for_critic:
            raise node.error(f'the critic sees the present, exact numbers. Remove "{given[0]}".')


class Observations:
    def __init__(self, nodes: Sequence[Node], quantities: Quantities, action: Quantity) -> None:
        self._episodes = quantities.episodes
        self.terms = [Observe(node, quantities, action) for node in nodes]
        self._images: dict[str, Observe] = {}
        for term in self.terms:
            if term.quantity.image is not None:
                if term.key in self._images or term.key == VECTOR:
                    raise term.node.error(f'the key "{term.key}" is taken. Give it another name.')
                self._images[term.key] = term
        if self.terms and all(term.for_critic for term in self.terms):
            raise nodes[0].error("all entries are for the critic, so the policy would see nothing.")
        self._numbers = [term for term in self.terms if term.quantity.image is None]
        self._seen = [term for term in self._numbers if not term.for_critic]
        self.signals = [signal for term in self._seen for signal in term.signals]
        self.state_size = sum(len(term.present) for term in self._numbers)
        noisy = [term for term in self._seen if term.is_noisy]
        self._noise = _Noise(noisy, self._episodes) if noisy else None

    def space(self) -> spaces.Space:
        vector = spaces.Box(-np.inf, np.inf, (len(self.signals),), np.float32)
        if not self._images:
            return vector
        images: dict[str, spaces.Space] = {
            key: term.image_space() for key, term in self._images.items()
        }
        return spaces.Dict({**images, VECTOR: vector} if self.signals else images)

    def begin(self, copy: int) -> None:
        for term in self._seen:
            if term.delay is not None:
                term.delay.begin(copy)
        if self._noise is not None:
            self._noise.begin(copy)

    def __call__(self) -> Any:
        """Each copy's observation: an array's rows, or a list of dicts if there are images."""
        noise = {} if self._noise is None else self._noise()
        parts = [term.sensed(term.quantity.read(), noise.get(term)) for term in self._seen]
        vector = self._joined(parts)
        if not self._images:
            return vector
        columns = {key: np.array(t.encode(t.quantity.read())) for key, t in self._images.items()}
        if self.signals:
            columns[VECTOR] = vector
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def state(self) -> np.ndarray:
        return self._joined([term.encode(term.quantity.read()) for term in self._numbers])

    def _joined(self, parts: list[np.ndarray]) -> np.ndarray:
        if not parts:
            return np.zeros((self._episodes.count, 0), np.float32)
        return np.concatenate(parts, axis=1, dtype=np.float32)


class _Noise:
    """It follows each episode's seed, whichever copy plays it."""

    def __init__(self, terms: Sequence[Observe], episodes: Episodes) -> None:
        self._episodes, self._columns, size = episodes, {}, 0
        for term in terms:
            self._columns[term] = slice(size, size := size + term.quantity.size)
        self._most = np.zeros((episodes.count, size), np.float32)
        self._drawn = np.zeros((episodes.count, _NOISE_STEPS, size), np.float32)
        self._rows = self._drawn.reshape(-1, size)
        self._first_rows = np.arange(episodes.count) * _NOISE_STEPS
        self._due = np.zeros(episodes.count, np.int64)

    def begin(self, copy: int) -> None:
        for term, columns in self._columns.items():
            self._most[copy, columns] = term.noise(self._episodes.options[copy])
        self._due[copy] = 0

    def __call__(self) -> dict[Observe, np.ndarray]:
        episodes = self._episodes
        for copy in ((episodes.steps >= self._due) & episodes.has_moved).nonzero()[0].tolist():
            episodes.noise[copy].random(dtype=np.float32, out=self._drawn[copy])
            self._due[copy] += _NOISE_STEPS
        drawn = self._rows.take(self._first_rows + episodes.steps % _NOISE_STEPS, axis=0)
        noise = ((drawn * 2 - 1) * self._most).astype(float)
        return {term: noise[:, columns] for term, columns in self._columns.items()}
