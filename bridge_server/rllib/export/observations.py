"""From raw observations to a module's: ObservationMap and the known connectors, as ONNX nodes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from ray.rllib.connectors import env_to_module, module_to_env
from ray.rllib.connectors.common.flatten_observations import FlattenObservations
from ray.rllib.utils.numpy import SMALL_NUMBER

from bridge_client.inference.graph import tensor_name
from bridge_client.wire.layout import Layout, Leaf
from bridge_client.wire.masks import choice_counts
from bridge_client.wire.values import FLOAT32_MAX
from bridge_server.policy import observations as conversion
from bridge_server.policy.observations import CLIP, EPSILON, Normalizer, ObservationMap
from bridge_server.rllib.acting.pipeline_actor import Pipelines
from bridge_server.rllib.compat import internals
from bridge_server.rllib.compat.introspection import is_exactly
from bridge_server.rllib.export.graph_builder import ExportError, GraphBuilder
from bridge_server.rllib.export.memory import Memory
from bridge_server.rllib.models.fast_paths import FastPath, fast_paths
from bridge_server.rllib.models.networks import Encoder, LeafFeatures

# These only carry values to and from the module.
_DEFAULT_CONNECTORS = {
    env_to_module.AddObservationsFromEpisodesToBatch,
    env_to_module.AddStatesFromEpisodesToBatch,
    env_to_module.AddTimeDimToBatchAndZeroPad,
    env_to_module.BatchIndividualItems,
    env_to_module.NumpyToTensor,
    module_to_env.GetActions,
    module_to_env.ListifyDataForVectorEnv,
    module_to_env.NormalizeAndClipActions,
    module_to_env.RemoveSingleTsTimeRankFromBatch,
    module_to_env.TensorToNumpy,
    module_to_env.UnBatchToIndividualItems,
}


def tensor_dtype(leaf: Leaf) -> np.dtype:
    """The dtype in which a module gets a leaf."""
    return np.dtype(np.float32) if leaf.dtype == np.float64 else leaf.dtype


def input_scaling(
    module: Any, observations: ObservationMap, pipelines: Pipelines | None
) -> dict[int, LeafFeatures]:
    """By index, the leaves of floats that go straight to a default module, which scales them."""
    encoder = getattr(module, "encoder", None)
    ours = FastPath.EXPORT in fast_paths(type(module)) and isinstance(encoder, Encoder)
    if not (ours and module.settings.normalize_inputs) or pipelines or observations.frame_stack > 1:
        return {}
    return {
        index: module.encoder.leaves[index]
        for index, leaf in enumerate(observations.source.leaves)
        if leaf.dtype in (np.float32, np.float64) and index not in observations.normalizers
    }


def add_observations(
    builder: GraphBuilder,
    memory: Memory,
    observations: ObservationMap,
    pipelines: Pipelines | None,
    scaling: Mapping[int, LeafFeatures],
) -> tuple[Layout, list[str]]:
    """Returns the layout of what the module's policy sees, with a tensor for each leaf."""
    layout, tensors = Layout(conversion.policy_part(observations.layout.space), "observation"), []
    for index, raw in enumerate(observations.source.leaves):
        name = tensor_name(builder.prefix, "observation", raw.path)
        given = builder.input(name, raw.dtype, raw.shape)
        if index in scaling:
            tensors.append(_scaled(builder, given, raw, scaling[index]))
            continue
        dtype = tensor_dtype(layout.leaves[index])
        if index in observations.normalizers:
            tensor = _normalized(builder, given, raw, observations.normalizers[index])
            mark = conversion.NORMALIZED_INFINITY
        else:
            tensor, mark = _converted(builder, given, raw, dtype), conversion.INFINITY
        if raw.takes_infinity:
            single = builder.cast(given, raw.dtype, np.float32)
            marked = builder("Clip", single, -mark, mark)
            tensor = builder("Where", builder("IsInf", single), marked, tensor)
        if observations.frame_stack > 1:
            frame = builder.cast(tensor, dtype, np.float32)
            stack = _stacked(builder, memory, frame, raw, observations.frame_stack)
            tensor = builder.cast(stack, np.float32, dtype)
        tensors.append(tensor)
    if pipelines is None:
        return layout, tensors
    for connector in pipelines.to_env.connectors:
        if not is_exactly(connector, *_DEFAULT_CONNECTORS):
            raise _refusal(connector)
    for connector in pipelines.to_module.connectors:
        if is_exactly(connector, FlattenObservations):
            layout, tensors = _flattened(builder, connector, layout, tensors)
        elif is_exactly(connector, env_to_module.MeanStdFilter):
            tensors = [_filtered(builder, connector, layout, tensors[0])]
        elif not is_exactly(connector, *_DEFAULT_CONNECTORS):
            raise _refusal(connector)
    return layout, tensors


def _refusal(connector: Any, condition: str = "") -> ExportError:
    return ExportError(
        f"its connector {type(connector).__name__} is Python code, which ONNX cannot hold"
        f"{condition}. Move its work into the RLModule, or use the settings "
        "normalize_observations and frame_stack."
    )


def _scaled(builder: GraphBuilder, tensor: str, leaf: Leaf, features: LeafFeatures) -> str:
    """ObservationMap and LeafFeatures in one, since each node costs a small policy 2% of a step."""
    offset = builder.weight(lambda _: features.offset.cpu().numpy())
    scale = builder.weight(lambda _: features.scale.cpu().numpy())
    tensor = builder.cast(tensor, leaf.dtype, np.float32)
    scaled = builder("Clip", builder("Mul", builder("Sub", tensor, offset), scale), -CLIP, CLIP)
    if not leaf.takes_infinity:
        return scaled
    # It keeps infinity, and makes every other number 0.
    infinite = builder("Shrink", tensor, lambd=FLOAT32_MAX)
    mark = conversion.NORMALIZED_INFINITY
    return builder("Clip", builder("Add", scaled, infinite), -mark, mark)


def _normalized(builder: GraphBuilder, tensor: str, leaf: Leaf, normalizer: Normalizer) -> str:
    mean = builder.weight(lambda _: np.asarray(normalizer.mean, float))
    spread = builder.weight(lambda _: np.asarray(np.sqrt(normalizer.variance + EPSILON), float))
    # In float32, the mean of values near 1,000 would be off by more than we allow.
    scaled = builder("Div", builder("Sub", builder.cast(tensor, leaf.dtype, float), mean), spread)
    return builder("Clip", builder.cast(scaled, float, np.float32), -CLIP, CLIP)


def _converted(builder: GraphBuilder, tensor: str, leaf: Leaf, dtype: np.dtype) -> str:
    if not leaf.is_box and np.any(leaf.low):
        tensor = builder("Sub", tensor, builder.constant(leaf.low, leaf.dtype))
    tensor = builder.cast(tensor, leaf.dtype, dtype)
    if leaf.dtype in (np.float32, np.float64):
        return builder("Clip", tensor, -conversion.LARGEST, conversion.LARGEST)
    return tensor


def _stacked(builder: GraphBuilder, memory: Memory, tensor: str, leaf: Leaf, count: int) -> str:
    example, axis = conversion.as_frame(leaf, np.empty(leaf.shape, bool))
    shape, axis = list(example.shape), axis % example.ndim
    frame, width = builder.reshape(tensor, shape), shape[axis]
    shape[axis] = width * (count - 1)
    earlier = memory.recall(shape, initial=builder.join([frame] * (count - 1), axis + 1))
    stack = builder.join([earlier, frame], axis + 1)
    memory.keep(earlier, builder.split(stack, [width, shape[axis]], axis + 1)[1])
    return stack


def _flattened(
    builder: GraphBuilder, connector: Any, layout: Layout, tensors: list[str]
) -> tuple[Layout, list[str]]:
    parts, size = [], 0
    for leaf, tensor in zip(layout.leaves, tensors, strict=True):
        flat, dtype = builder.reshape(tensor, [leaf.size]), tensor_dtype(leaf)
        if counts := choice_counts(leaf.space):
            owners = builder.constant(np.repeat(range(len(counts)), counts), np.int64)
            choices = builder.constant(np.concatenate([range(n) for n in counts]), np.int64)
            flat = builder("Equal", builder("Gather", flat, owners, axis=1), choices)
            dtype = np.dtype(bool)
        parts.append(builder.cast(flat, dtype, np.float32))
        size += sum(counts) or leaf.size
    if connector.observation_space.shape != (size,):
        raise _refusal(connector, " with these arguments")
    return Layout(connector.observation_space, "observation"), [builder.join(parts)]


def _filtered(builder: GraphBuilder, connector: Any, layout: Layout, tensor: str) -> str:
    if not isinstance(layout.space, spaces.Box) or layout.leaves[0].dtype.kind != "f":
        raise _refusal(connector, " unless it gets one Box of floats")

    def statistics() -> Any:
        return internals.running_stats(connector)[0]  # The filter replaces them when restored.

    dtype = tensor_dtype(layout.leaves[0])
    tensor = builder.cast(tensor, dtype, float)
    if connector.de_mean_to_zero:
        mean = builder.weight(lambda _: np.asarray(statistics().mean, float))
        tensor = builder("Sub", tensor, mean)
    if connector.de_std_to_one:
        spread = builder.weight(lambda _: np.asarray(statistics().std + SMALL_NUMBER, float))
        tensor = builder("Div", tensor, spread)
    if limit := connector.clip_by_value:
        tensor = builder("Clip", tensor, *(builder.constant(x, float) for x in (-limit, limit)))
    return builder.cast(tensor, float, dtype)
