"""Traces an RLModule to ONNX nodes, whose weights can be swapped afterwards."""

import contextlib
import functools
import io
import warnings
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import onnx
import torch
import tree
from ray.rllib.core.columns import Columns as Column
from ray.rllib.core.distribution.torch import torch_distribution as stock
from torch.onnx import symbolic_helper

from bridge_client.inference.graph import open_session
from bridge_client.wire.layout import Layout
from bridge_server.policy.actions import MASK, logit_counts
from bridge_server.policy.observations import ObservationAndState
from bridge_server.rllib.acting.module_actor import ModuleActor
from bridge_server.rllib.compat import introspection
from bridge_server.rllib.export.actions import ActionHead
from bridge_server.rllib.export.graph_builder import OPSET, ExportError, GraphBuilder
from bridge_server.rllib.export.memory import Memory
from bridge_server.rllib.export.observations import tensor_dtype
from bridge_server.rllib.models.distributions import DistributionFactory, SquashedGaussian
from bridge_server.rllib.models.fast_paths import FastPath, fast_paths
from bridge_server.rllib.models.networks import Scaled

# These read logits as bridge_server.policy.actions lays them out.
_PLAIN_DISTRIBUTIONS = (
    stock.TorchCategorical,
    stock.TorchDiagGaussian,
    stock.TorchMultiCategorical,
    stock.TorchMultiDistribution,
)
# The batch sizes on which a user's module is held against its trace.
_TRIAL_ROWS = (5, *[1] * 8)


def add_module(
    builder: GraphBuilder,
    memory: Memory,
    head: ActionHead,
    actor: ModuleActor,
    layout: Layout,
    observations: list[str],
    scaled: Collection[int],
) -> None:
    """Adds the module and all that follows it. It need not scale the leaves that are `scaled`."""
    network = _Network(actor, layout, scaled)
    states = [
        memory.recall(initial.shape, builder.constant(initial) if initial.any() else None)
        for initial in network.initial_states
    ]
    masks = [head.logit_mask()] if network.takes_mask else []
    traced = onnx.compose.add_prefix_graph(network.trace().graph, inner := builder.new_name() + "/")
    given = {f"{inner}input{n}": name for n, name in enumerate([*observations, *states, *masks])}
    for name in (described.name for described in traced.input if described.name in given):
        builder.nodes.append(onnx.helper.make_node("Identity", [given[name]], [name]))
    for tensor in traced.initializer:
        builder.weight(functools.partial(network.value, tensor.name[len(inner) :]), tensor.name)
    for node in traced.node:
        node.name = node.doc_string = ""
    builder.nodes += traced.node
    scores, *following = (described.name for described in traced.output)
    for state, value in zip(states, following, strict=True):
        memory.keep(state, value)
    if network.has_values:
        head.from_values(scores, network.epsilon)
    else:
        head.from_logits(scores, squashed=network.squashes)


class _Network(torch.nn.Module):
    """A module as a function of flat tensors: observations, states and mask to scores and states.

    It holds the module's tensors as its own, and not the module: an export would switch its mode,
    and freeze the buffers that are no part of its state_dict.
    """

    def __init__(self, actor: ModuleActor, layout: Layout, scaled: Collection[int]) -> None:
        super().__init__()
        self._actor, self._layout, self._scaled = actor, layout, scaled
        module = actor.module
        if not isinstance(module, torch.nn.Module):
            raise self._refusal("is not a torch module")
        self._trusted = FastPath.EXPORT in fast_paths(type(module))
        self._width = sum(logit_counts(actor.actions.layout))
        self.initial_states = tree.flatten(actor.initial_state) if actor.initial_state else []
        self.takes_mask = actor.actions.takes_masks and not self._trusted
        self.has_values = introspection.is_epsilon_greedy(module)
        self.squashes = not self.has_values and self._check_distribution()
        self._paths: dict[str, str] = {}
        for path, tensor in [*module.named_parameters(), *module.named_buffers()]:
            self._paths[name := f"weight{len(self._paths)}"] = path
            self.register_buffer(name, tensor)

    def value(self, name: str, _: int) -> np.ndarray:
        tensor = functools.reduce(getattr, self._paths[name].split("."), self._actor.module)
        return tensor.detach().cpu().numpy()

    def epsilon(self, env_steps: int) -> float:
        return min(float(self._actor.module.epsilon_schedule.update(env_steps)), 1.0)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        module, batch = self._actor.module, self._batch(tensors)
        if self.has_values:
            outputs = module.compute_q_values(batch)
            scores = outputs["qf_preds"]
        else:
            forward = module.forward_inference
            if self._actor.explore:
                forward = functools.partial(module.forward_exploration, t=0)
            outputs = forward(batch)
            if Column.ACTIONS in outputs:
                raise self._refusal(f'picks its own actions. Give "{Column.ACTION_DIST_INPUTS}"')
            scores = outputs[Column.ACTION_DIST_INPUTS]
        if not self.initial_states:
            return (scores,)
        return scores[:, 0], *tree.flatten(outputs[Column.STATE_OUT])

    def trace(self) -> onnx.ModelProto:
        random, file = np.random.default_rng(0), io.BytesIO()
        example = self._example(random, 2)
        names = [f"input{index}" for index in range(len(example))]
        try:
            with warnings.catch_warnings(), _exporting_nanmean(), torch.no_grad():
                warnings.simplefilter("ignore")
                # The newer exporter needs another package, and seconds where this takes a tenth.
                torch.onnx.export(
                    self,
                    example,
                    file,  # type: ignore[arg-type]
                    dynamo=False,
                    opset_version=OPSET,
                    input_names=names,
                    dynamic_axes={name: {0: "rows"} for name in names},
                    # Either would merge weights that must stay apart to be swapped.
                    do_constant_folding=False,
                    keep_initializers_as_inputs=True,
                )
                if not self._trusted:
                    self._check_trace(file.getvalue(), random)
        except ExportError:
            raise
        except Exception as error:  # A user's module may raise anything.
            reason = f"{type(error).__name__}: {error}".partition("\n")[0][:300].rstrip(". ")
            raise self._refusal(f"could not be traced ({reason})") from error
        return onnx.load_from_string(file.getvalue())

    def _check_distribution(self) -> bool:
        """Returns whether the distribution is squashed."""
        kinds = [self._actor.module.get_inference_action_dist_cls()]
        if self._actor.explore:
            kinds.append(self._actor.module.get_exploration_action_dist_cls())
        for kind in kinds:
            plain = introspection.unbound_distribution(kind)
            known = plain is SquashedGaussian or plain in _PLAIN_DISTRIBUTIONS
            if not (known or isinstance(kind, DistributionFactory)):
                name = getattr(plain, "__name__", type(plain).__name__)
                raise self._refusal(f"draws from {name}, not a categorical or a Gaussian")
        return kinds[-1] is SquashedGaussian

    def _check_trace(self, serialized: bytes, random: np.random.Generator) -> None:
        """A trace keeps only the path that one batch took, and what went through torch."""
        session, module = open_session(serialized), self._actor.module
        wanted = {described.name for described in session.get_inputs()}
        for rows in _TRIAL_ROWS:
            tensors = self._example(random, rows)
            feeds = {f"input{index}": tensor.numpy() for index, tensor in enumerate(tensors)}
            found = session.run(None, {name: feeds[name] for name in wanted})
            expected = self(*tensors)
            if expected[0].shape != (rows, self._width):
                raise self._refusal(f"gives {expected[0].shape[-1]} logits, not {self._width}")
            if not all(map(_is_close, found, expected)):
                raise self._refusal(
                    "gives other results once traced. It may branch on its input's values, draw "
                    "random numbers, or compute outside torch"
                )
            greedy = module.forward_inference(self._batch(tensors))
            if not all(map(_is_close, self._best(greedy), self._best_of(expected[0]))):
                raise self._refusal("has a greedy action that is not its likeliest in exploration")

    def _best(self, outputs: dict[str, Any]) -> list[torch.Tensor]:
        def untimed(tensor: torch.Tensor) -> torch.Tensor:
            return tensor[:, 0] if self.initial_states else tensor

        if Column.ACTIONS in outputs:
            return [untimed(leaf) for leaf in tree.flatten(outputs[Column.ACTIONS])]
        logits = untimed(outputs[Column.ACTION_DIST_INPUTS])
        distribution = self._actor.module.get_inference_action_dist_cls().from_logits(logits)
        return tree.flatten(distribution.to_deterministic().sample())

    def _best_of(self, scores: torch.Tensor) -> list[torch.Tensor]:
        layout = self._actor.actions.layout
        kind = SquashedGaussian if self.squashes else DistributionFactory(layout)
        return tree.flatten(kind.from_logits(scores).to_deterministic().sample())

    def _batch(self, tensors: tuple[torch.Tensor, ...]) -> dict[str, Any]:
        def timed(tensor: torch.Tensor) -> torch.Tensor:
            return tensor[:, None] if self.initial_states else tensor

        count = len(self._layout.leaves)
        leaves = enumerate(map(timed, tensors[:count]))
        seen = self._layout.join([Scaled(own) if n in self._scaled else own for n, own in leaves])
        privileged = isinstance(self._actor.observations.space, ObservationAndState)
        batch = {Column.OBS: (seen, None) if privileged else seen}
        if self.initial_states:
            states = tensors[count : count + len(self.initial_states)]
            batch[Column.STATE_IN] = tree.unflatten_as(self._actor.initial_state, states)
        if self.takes_mask:
            batch[MASK] = timed(tensors[-1])
        return batch

    def _example(self, random: np.random.Generator, rows: int) -> tuple[torch.Tensor, ...]:
        arrays = []
        for leaf in self._layout.leaves:
            low, high = np.asarray(leaf.low, float), np.asarray(leaf.high, float)
            # Near 0 where the bounds allow, and not far beyond the nearer one where they do not.
            middle, reach = np.clip(0.0, low, high), 3 if leaf.dtype.kind == "f" else 256
            limits = np.maximum(low, middle - reach), np.minimum(high, middle + reach)
            values = random.uniform(*limits, (rows, *leaf.shape))
            values = values if leaf.dtype.kind == "f" else values.round()
            arrays.append(values.astype(tensor_dtype(leaf)))
        for initial in self.initial_states:
            arrays.append(random.uniform(-1, 1, (rows, *initial.shape)).astype(np.float32))
        if self.takes_mask:
            arrays.append(np.ones((rows, self._width), bool))
        return tuple(map(torch.from_numpy, arrays))

    def _refusal(self, problem: str) -> ExportError:
        return ExportError(f"its RLModule {type(self._actor.module).__name__} {problem}.")


@symbolic_helper.parse_args("v", "v", "i", "none")
def _nanmean(graph: Any, values: Any, axes: Any, keep: Any, _dtype: Any) -> Any:
    """RLlib's DQN module uses this, and torch cannot export it."""
    missing = graph.op("IsNaN", values)
    present = graph.op("Cast", graph.op("Not", missing), to_i=onnx.TensorProto.FLOAT)
    known = graph.op("Where", missing, present, values)
    return graph.op(
        "Div", *(graph.op("ReduceSum", x, axes, keepdims_i=keep) for x in (known, present))
    )


@contextlib.contextmanager
def _exporting_nanmean() -> Iterator[None]:
    """The registry is the whole process's."""
    torch.onnx.register_custom_op_symbolic("aten::nanmean", _nanmean, OPSET)
    try:
        yield
    finally:
        torch.onnx.unregister_custom_op_symbolic("aten::nanmean", OPSET)


def _is_close(found: Any, expected: torch.Tensor) -> bool:
    found = np.asarray(found)
    return found.shape == expected.shape and np.allclose(found, expected.numpy(), 1e-3, 1e-4)
