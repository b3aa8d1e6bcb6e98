"""Builds an ONNX graph node by node, and remembers where its weights come from."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bridge_client.errors import BridgeError

# The newest that onnxruntime 1.17 and most other runtimes read in full.
OPSET, IR_VERSION = 17, 8

# Gives a weight's present value. It takes the run's steps so far, for schedules.
Source = Callable[[int], np.ndarray]


class ExportError(BridgeError):
    """A policy holds something that ONNX cannot express."""


class GraphBuilder:
    """One policy's part of a graph. Tensors are known by their names."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.sources: dict[str, Source] = {}
        self.inputs: list[onnx.ValueInfoProto] = []
        # Each output, with the tensor that becomes it.
        self.outputs: list[tuple[onnx.ValueInfoProto, str]] = []
        self._numbers = itertools.count()

    def input(self, name: str, dtype: Any, shape: Sequence[int], default: Any = None) -> str:
        """A `default` fills one row, which broadcasts to any batch."""
        rows = f"{self.prefix}rows" if default is None else None
        self.inputs.append(_describe(name, dtype, [rows, *shape]))
        if default is not None:
            row = np.full((1, *shape), default, dtype)
            self.initializers.append(numpy_helper.from_array(row, name))
        return name

    def output(self, name: str, dtype: Any, shape: Sequence[int], tensor: str) -> None:
        self.outputs.append((_describe(name, dtype, [f"{self.prefix}rows", *shape]), tensor))

    def constant(self, value: Any, dtype: Any = np.float32) -> str:
        name = self.new_name()
        self.initializers.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def weight(self, source: Source, name: str = "") -> str:
        name = name or self.new_name()
        self.initializers.append(numpy_helper.from_array(source(0), name))
        self.sources[name] = source
        return name

    def __call__(self, operator: str, *inputs: str | float, **attributes: Any) -> str:
        """Adds a node. A number among its inputs is a float32."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, [self.new_name()], **attributes))
        return self.nodes[-1].output[0]

    def cast(self, tensor: str, source: Any, target: Any) -> str:
        if np.dtype(source) == np.dtype(target):
            return tensor
        return self("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(target)))

    def reshape(self, tensor: str, shape: Sequence[int]) -> str:
        """Gives each row this shape."""
        return self("Reshape", tensor, self.constant([-1, *shape], np.int64))

    def split(self, tensor: str, sizes: Sequence[int], axis: int = 1) -> list[str]:
        if len(sizes) == 1:
            return [tensor]
        parts = [self.new_name() for _ in sizes]
        inputs = [tensor, self.constant(sizes, np.int64)]
        self.nodes.append(helper.make_node("Split", inputs, parts, axis=axis))
        return parts

    def join(self, tensors: Sequence[str], axis: int = 1) -> str:
        return tensors[0] if len(tensors) == 1 else self("Concat", *tensors, axis=axis)

    def columns(self, tensor: str, start: int, size: int) -> str:
        limits = (self.constant([number], np.int64) for number in (start, start + size, 1))
        return self("Slice", tensor, *limits)

    def row_sum(self, tensor: str, *, keep: bool = False) -> str:
        return self("ReduceSum", tensor, self.constant([1], np.int64), keepdims=int(keep))

    def new_name(self) -> str:
        return f"{self.prefix}~{next(self._numbers)}"


def assemble(builders: Sequence[GraphBuilder]) -> onnx.ModelProto:
    graph = onnx.GraphProto(name="policy")
    for builder in builders:
        used = {name for node in builder.nodes for name in _inputs_of(node)}
        unused = builder.sources.keys() - used  # onnxruntime would warn of each.
        graph.input.extend(builder.inputs)
        graph.output.extend(described for described, _ in builder.outputs)
        graph.initializer.extend(own for own in builder.initializers if own.name not in unused)
        if len(builders) > 1:
            _add_on_demand(graph, builder)
        else:
            graph.node.extend(builder.nodes)
            graph.node.extend(_copy(tensor, info.name) for info, tensor in builder.outputs)
    return helper.make_model(
        graph,
        producer_name="rllib-bridge",
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
    )


def _add_on_demand(graph: onnx.GraphProto, builder: GraphBuilder) -> None:
    """A policy's inputs default to no rows, and it runs only if it gets some."""
    defaults = {tensor.name for tensor in builder.initializers}
    graph.initializer.extend(
        _no_rows(info, info.name) for info in builder.inputs if info.name not in defaults
    )
    fed = onnx.GraphProto(name=builder.new_name(), node=builder.nodes)
    unfed = onnx.GraphProto(name=builder.new_name())
    for info, tensor in builder.outputs:
        result, nothing = builder.new_name(), builder.new_name()
        fed.node.append(_copy(tensor, result))
        fed.output.add(name=result, type=info.type)
        unfed.node.append(helper.make_node("Constant", [], [nothing], value=_no_rows(info, "")))
        unfed.output.add(name=nothing, type=info.type)
    size, is_fed = builder.new_name(), builder.new_name()
    outputs = [info.name for info, _ in builder.outputs]
    graph.node.append(helper.make_node("Size", [builder.inputs[0].name], [size]))
    graph.node.append(helper.make_node("Cast", [size], [is_fed], to=onnx.TensorProto.BOOL))
    graph.node.append(helper.make_node("If", [is_fed], outputs, then_branch=fed, else_branch=unfed))


def _inputs_of(node: onnx.NodeProto) -> list[str]:
    nested = (inner for attribute in node.attribute for inner in attribute.g.node)
    return [*node.input, *(name for inner in nested for name in _inputs_of(inner))]


def _copy(source: str, target: str) -> onnx.NodeProto:
    return helper.make_node("Identity", [source], [target])


def _no_rows(info: onnx.ValueInfoProto, name: str) -> onnx.TensorProto:
    kind = info.type.tensor_type
    shape = [0, *(dimension.dim_value for dimension in kind.shape.dim[1:])]
    return onnx.TensorProto(name=name, data_type=kind.elem_type, dims=shape)


def _describe(name: str, dtype: Any, shape: Sequence[Any]) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, shape)
