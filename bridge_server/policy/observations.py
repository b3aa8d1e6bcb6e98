"""From a simulator's observations to a model's: categories from 0, normalised, stacked."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from bridge_client.wire.declaration import Declaration
from bridge_client.wire.layout import Columns, Layout, Leaf
from bridge_client.wire.spaces import walk

# Saved weights depend on these three, so the checkpoint format fixes them.
CLIP = 10.0
EPSILON = 1e-8
# A wider range of integers is a type's own limits, and stands for no bound.
WIDEST_SCALED = 2**24
# A sensor writes the largest float for "no reading". One such value would swamp the statistics,
# and overflow a network.
_NO_READING = 1e30
LARGEST = 1e12
# What stands for infinity, beyond any finite reading: before it is normalised, and after.
INFINITY, NORMALIZED_INFINITY = 2 * LARGEST, CLIP + 2
_BEYOND_CLIP = (NORMALIZED_INFINITY - CLIP) / (INFINITY - LARGEST)
# Python looks through this many values sooner than numpy has started.
_FEW = 16
# As arrays, since numpy takes longer to convert a number than to clip a row.
_LIMITS = {np.dtype(t): (np.array(-LARGEST, t), np.array(LARGEST, t)) for t in ("f4", "f8")}
# Torch can hold these, but not index or shuffle them.
_WIDER = {np.dtype(np.uint16): np.int32, np.dtype(np.uint32): np.int64, np.dtype(np.uint64): float}


def is_image(space: spaces.Space) -> bool:
    """Whether a leaf is a picture or a grid, to be read by a CNN."""
    shape = space.shape or ()
    return isinstance(space, spaces.Box | spaces.MultiBinary) and (
        len(shape) == 3 or (len(shape) == 2 and min(shape) >= 16)
    )


def has_images(declaration: Declaration) -> bool:
    observed = (role.observation_space for role in declaration.roles.values())
    return any(is_image(leaf) for space in observed for _, leaf in walk(space))


def channel_axis(shape: Sequence[int]) -> int:
    """The axis of a three-dimensional image that holds its channels."""
    return 0 if shape[0] < min(shape[1:]) else 2


class Normalizer:
    """The running mean and variance of one leaf."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.count = 0.0
        self.mean = np.zeros(shape)
        self.variance = np.ones(shape)

    def update(self, column: np.ndarray) -> None:
        rows = column.astype(np.float64)
        read, spread = np.abs(rows) < _NO_READING, 0.0
        if not read.all():
            # A missing reading counts as a typical one, so it moves neither mean nor variance.
            known = np.maximum(read.sum(axis=0), 1)
            prior = ~read.any(axis=0)
            mean = np.where(prior, self.mean, rows.sum(axis=0, where=read) / known)
            rows = np.where(read, rows, mean)
            variance = np.where(prior, self.variance, np.square(rows - mean).sum(axis=0) / known)
            spread = variance * (~read).mean(axis=0)
        total = self.count + len(rows)
        share = len(rows) / total
        shift = rows.mean(axis=0) - self.mean
        self.mean = self.mean + share * shift
        within = (1 - share) * self.variance + share * (rows.var(axis=0) + spread)
        self.variance = within + share * (1 - share) * shift**2
        self.count = total

    def __call__(self, column: np.ndarray) -> np.ndarray:
        scaled = (column - self.mean) / np.sqrt(self.variance + EPSILON)
        return scaled.clip(-CLIP, CLIP).astype(np.float32)


class ObservationAndState(spaces.Tuple):
    """What a model with a privileged critic gets. Its policy reads only the first of the two.

    So the state is stored, batched and replayed as further leaves of the observation.
    """


def policy_part(space: spaces.Space) -> Any:
    """What the policy sees of a model's observation space."""
    return space[0] if isinstance(space, ObservationAndState) else space


class ObservationMap:
    """With `state_space`, the state's leaves follow the observation's. They are never stacked."""

    # For a policy that is not trained, whose normaliser must stay as it is.
    frozen = False

    def __init__(
        self,
        space: spaces.Space,
        *,
        normalize: bool,
        frame_stack: int,
        state_space: spaces.Space | None = None,
    ) -> None:
        self.source = Layout(space, "observation")
        self.frame_stack = frame_stack
        self.normalizers = {
            index: Normalizer(leaf.shape)
            for index, leaf in enumerate(self.source.leaves)
            # Pixels have a known range, and stay small as integers.
            if normalize and leaf.is_box and (leaf.dtype.kind == "f" or not is_image(leaf.space))
        }
        self._stacks: dict[Hashable, Columns] = {}
        leaves = [self._model_leaf(index, leaf) for index, leaf in enumerate(self.source.leaves)]
        model_space = self.source.join_spaces(leaves)
        self.state: ObservationMap | None = None
        if state_space is not None:
            self.state = ObservationMap(state_space, normalize=normalize, frame_stack=1)
            model_space = ObservationAndState([model_space, self.state.layout.space])
            for index, normalizer in self.state.normalizers.items():
                self.normalizers[len(leaves) + index] = normalizer
        self.layout: Layout = Layout(model_space, "observation")

    def __call__(
        self,
        lanes: Sequence[Hashable],
        columns: Columns,
        *,
        learn: bool,
        states: Columns | None = None,
    ) -> Columns:
        """Converts each lane's next observation. The normaliser moves only with `learn`.

        Rows that are only acted on need no `states`, and get zeros.
        """
        converted = []
        for index, leaf in enumerate(self.source.leaves):
            column = columns[index]
            if (normalizer := self.normalizers.get(index)) is not None:
                if learn and not self.frozen:
                    normalizer.update(column)
                converted.append(_marked(leaf, column, normalizer(column), NORMALIZED_INFINITY))
            elif leaf.dtype == np.float16 and leaf.takes_infinity:
                converted.append(_marked(leaf, column, column.astype(np.float32), INFINITY))
            elif limits := _LIMITS.get(leaf.dtype):
                if column.size <= _FEW and sum(map(abs, column.ravel().tolist())) < LARGEST / 2:
                    converted.append(column.copy())
                else:
                    clipped = np.minimum(np.maximum(column, limits[0]), limits[1])
                    converted.append(_marked(leaf, column, clipped, INFINITY))
            elif leaf.is_box:
                converted.append(column.astype(_WIDER.get(leaf.dtype, leaf.dtype)))
            else:
                converted.append(column - leaf.low)
        if self.frame_stack > 1:
            converted = self._stack(lanes, converted)
        if self.state is None:
            return converted
        if states is not None:
            return converted + self.state(lanes, states, learn=learn)
        rows, leaves = len(converted[0]), self.state.layout.leaves
        return converted + [np.zeros((rows, *leaf.shape), leaf.dtype) for leaf in leaves]

    def forget(self, lane: Hashable) -> None:
        self._stacks.pop(lane, None)

    def get_state(self) -> dict[str, np.ndarray]:
        return {
            f"{index}/{name}": np.array(value)
            for index, normalizer in self.normalizers.items()
            for name, value in vars(normalizer).items()
        }

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        for index, normalizer in self.normalizers.items():
            normalizer.count = float(state[f"{index}/count"])
            normalizer.mean = state[f"{index}/mean"]
            normalizer.variance = state[f"{index}/variance"]

    def _stack(self, lanes: Sequence[Hashable], columns: Columns) -> Columns:
        """Joins each lane's latest frames, oldest first. The first frame stands in for earlier."""
        stacks = []
        for row, lane in enumerate(lanes):
            previous = self._stacks.get(lane)
            stack = []
            for index, (leaf, column) in enumerate(zip(self.source.leaves, columns, strict=True)):
                frame, axis = as_frame(leaf, column[row])
                if previous is None:
                    stack.append(np.concatenate([frame] * self.frame_stack, axis))
                else:
                    newer = np.split(previous[index], [frame.shape[axis]], axis)[1]
                    stack.append(np.concatenate([newer, frame], axis))
            self._stacks[lane] = stack
            stacks.append(stack)
        return [np.stack(by_leaf) for by_leaf in zip(*stacks, strict=True)]

    def _model_leaf(self, index: int, leaf: Leaf) -> spaces.Space:
        def stacked(bound: object) -> np.ndarray:
            whole = np.broadcast_to(np.asarray(bound), leaf.shape)
            if self.frame_stack == 1:
                return whole.copy()
            frame, axis = as_frame(leaf, whole)
            return np.concatenate([frame] * self.frame_stack, axis)

        if index in self.normalizers:
            limit = NORMALIZED_INFINITY if leaf.takes_infinity else CLIP
            return spaces.Box(-limit, limit, stacked(0).shape, np.float32)
        if leaf.is_box:
            dtype: Any = np.dtype(_WIDER.get(leaf.dtype, leaf.dtype))
            if leaf.takes_infinity:
                dtype = np.promote_types(dtype, np.float32)
            low, high = stacked(leaf.low).astype(dtype), stacked(leaf.high).astype(dtype)
            return spaces.Box(low, high, low.shape, dtype.type)
        if isinstance(leaf.space, spaces.MultiBinary):
            return leaf.space if self.frame_stack == 1 else spaces.MultiBinary(stacked(0).shape)
        counts = stacked(leaf.high - leaf.low + 1)
        return spaces.MultiDiscrete(counts) if counts.ndim else spaces.Discrete(int(counts))


def _marked(leaf: Leaf, column: np.ndarray, converted: np.ndarray, mark: float) -> np.ndarray:
    """Writes the mark into `converted`, with its sign, wherever the column is infinite."""
    if leaf.takes_infinity and 1 in (infinite := np.isinf(column)).tobytes():
        converted[infinite] = np.sign(column[infinite], dtype=float) * mark
    return converted


def beyond_clip(values: Any) -> Any:
    """What takes an infinite reading from CLIP to NORMALIZED_INFINITY, in numpy or in torch."""
    return (values - values.clip(-LARGEST, LARGEST)) * _BEYOND_CLIP


def as_frame(leaf: Leaf, value: np.ndarray) -> tuple[np.ndarray, int]:
    """Returns a value with an axis to stack along, and that axis."""
    if len(leaf.shape) == 3:
        return value, channel_axis(leaf.shape)
    if not leaf.shape or is_image(leaf.space):
        return np.asarray(value)[..., None], -1
    return value, -1
