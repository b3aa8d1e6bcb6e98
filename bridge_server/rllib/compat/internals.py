"""Every private name of Ray that the bridge reads or writes. Each has a test."""

import contextlib
import inspect
import queue
import traceback
from collections.abc import Iterator, MutableMapping, Sequence
from types import SimpleNamespace
from typing import Any

import ray
import torch
import tree
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.connectors import connector_v2
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core.columns import Columns
from ray.rllib.env import env_runner_group
from ray.rllib.utils.metrics import WEIGHTS_SEQ_NO
from ray.rllib.utils.schedules.scheduler import Scheduler

from bridge_server.rllib.compat import introspection


class _RayWithoutPut:
    put = staticmethod(lambda value: value)

    def __getattr__(self, name: str) -> Any:
        return getattr(ray, name)


@contextlib.contextmanager
def without_object_store() -> Iterator[None]:
    """Builds an EnvRunnerGroup with no Ray cluster.

    The group puts its config into Ray's object store for remote runners, even when there are none.
    That alone would start nine processes, and take seconds.
    """
    env_runner_group.ray = _RayWithoutPut()
    try:
        yield
    finally:
        env_runner_group.ray = ray


@contextlib.contextmanager
def without_source_lookups() -> Iterator[None]:
    """Spares connectors the search of `inspect.stack` for each frame's source.

    It takes most of a build, and they need only their caller's frame.
    """

    def stack() -> list[SimpleNamespace]:
        caller = inspect.currentframe().f_back  # type: ignore[union-attr]
        return [SimpleNamespace(frame=frame) for frame, _ in traceback.walk_stack(caller)]

    vars(connector_v2)["inspect"] = SimpleNamespace(**vars(inspect) | {"stack": stack})
    try:
        yield
    finally:
        vars(connector_v2)["inspect"] = inspect


def own_parts(config: AlgorithmConfig) -> dict[str, Any]:
    """What the user put into a config in place of RLlib's defaults; None where nothing."""
    return {
        "module": config._rl_module_spec,
        "env_to_module_connector": config._env_to_module_connector,
        "module_to_env_connector": config._module_to_env_connector,
        "learner_connector": config._learner_connector,
        "learner": config._learner_class,
    }


def module_class(config: AlgorithmConfig) -> type | None:
    """The one module class that a config names for all its policies, if it does."""
    return getattr(config._rl_module_spec, "module_class", None)


def set_model_config(config: AlgorithmConfig, values: Any) -> None:
    """Adds to the model config. `rl_module(model_config=)` would replace it."""
    as_dict = introspection.model_config_dict
    config._model_config = as_dict(config._model_config) | as_dict(values)


def set_frozen(config: AlgorithmConfig, name: str, value: Any) -> None:
    frozen, config._is_frozen = config._is_frozen, False
    setattr(config, name, value)
    config._is_frozen = frozen
    config._per_module_overrides.clear()


def config_copies(algorithm: Any) -> list[AlgorithmConfig]:
    """The copies of the config in the algorithm's process, except the learner's."""
    group = algorithm.env_runner_group
    copies = [algorithm.config, algorithm.learner_group.config, algorithm.env_runner.config]
    return [*copies, algorithm.evaluation_config, group._remote_config, group._local_config]


def set_iteration(algorithm: Any, iteration: int) -> None:
    algorithm._iteration = iteration


def set_learning_rate(learner: Any, optimizer: Any, rate: Any, env_steps: int) -> None:
    """The learner writes its scheduler's value back after each update, so replace that too."""
    scheduler = learner._optimizer_lr_schedules[optimizer] = Scheduler(rate, device=learner.device)
    learner._set_optimizer_lr(optimizer, scheduler.update(env_steps))


def stop_learner_thread(learner: Any) -> None:
    thread = learner._learner_thread
    thread.request_stop()
    thread.join()
    # It is told to stop again at exit, and APPO's queue fails on a second request.
    thread._in_queue = queue.Queue()


def learner_connectors(learner: Any) -> Sequence[Any]:
    return introspection.inner_connectors(learner._learner_connector) or ()


def forget_separate_losses(learner: Any) -> None:
    """SAC's learner keeps each optimiser's loss for a backward pass of its own."""
    learner._temp_losses.clear()


def add_to_actor_loss(learner: Any, policy: str, term: Any) -> None:
    """To the one that SAC's learner keeps for the actor's backward pass."""
    key = policy, "policy_loss"
    learner._temp_losses[key] = learner._temp_losses[key] + term


def has_scalers_or_schedulers(learner: Any) -> bool:
    """Whether the config gave it torch's gradient scalers or learning rate schedulers."""
    return learner._grad_scalers is not None or bool(learner._lr_scheduler_classes)


def gradients(learner: Any) -> dict[Any, Any]:
    """As `compute_gradients` returns them."""
    return {key: own.grad for key, own in learner._params.items() if own.grad is not None}


def advance_weights_version(learner: Any) -> int:
    learner._weights_seq_no += 1
    return learner._weights_seq_no


def log_off_policyness(learner: Any, batch: Any) -> None:
    read = WEIGHTS_SEQ_NO, Columns.LOSS_MASK
    learner._compute_off_policyness(
        {p: {n: torch.as_tensor(own[n]) for n in read if n in own} for p, own in batch.items()}
    )


def is_wanted(owner: Any, component: str, components: Any, not_components: Any) -> bool:
    """Whether a Checkpointable's `get_state` is asked for a component."""
    return owner._check_component(component, components, not_components)


def last_target_updates(learner: Any) -> MutableMapping[str, int] | None:
    """For each policy, the step at which its target networks last moved."""
    return getattr(
        learner, "last_update_ts_by_mid", getattr(learner, "_last_update_ts_by_mid", None)
    )


def running_stats(connector: MeanStdFilter) -> list[Any]:
    """The filter's statistics. Its own state holds them pickled."""
    if connector._filters is None:
        connector._init_new_filters()
    return [stat for own in connector._filters.values() for stat in tree.flatten(own.running_stats)]


def expects_several_agents(connector: Any) -> bool:
    return getattr(connector, "_multi_agent", False)


def freeze_filter(connector: MeanStdFilter) -> None:
    connector._update_stats = False
