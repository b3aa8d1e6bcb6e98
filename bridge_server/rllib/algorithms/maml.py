"""MAML (Finn et al., 2017): weights from which one policy-gradient step does well on any task.

For each task, *support* episodes are played by the weights, and *query* episodes by the weights
after one step on the support. The update climbs the query's return, differentiating through that
step. It uses PPO's clipped objective where the paper has TRPO.
"""

import json
from dataclasses import dataclass, field
from statistics import fmean
from typing import Annotated, Any

import numpy as np
import torch
import tree
from pydantic import AfterValidator, Field, JsonValue
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.utils.metrics import LEARNER_RESULTS
from ray.rllib.utils.torch_utils import convert_to_torch_tensor

from bridge_server.config.settings import COUNT, POSITIVE, Kind
from bridge_server.policy.actions import MASK
from bridge_server.rllib.algorithms.pg import RETURNS, discounted_returns
from bridge_server.rllib.algorithms.spec import (
    NO_CRITIC,
    ONE_STEP,
    VARIANTS,
    AlgorithmSpec,
    Setting,
)
from bridge_server.rllib.algorithms.variants import Variant, VariantActor, VariantModule
from bridge_server.rllib.learning.advantages import standardized
from bridge_server.rllib.learning.learners import MaskingLearner
from bridge_server.rllib.learning.loops import BridgeAlgorithm, BridgeConfig
from bridge_server.rllib.models.distributions import mask_logits
from bridge_server.rllib.models.fast_paths import FastPath
from bridge_server.rllib.models.modules import Batch

# No step counts for more than this many in the inner step, however its probability has grown.
_MOST_RATIO = 2.0
_RIDGE = 1e-5


@dataclass(eq=False)
class Task:
    options: dict[str, Any]
    support: list["Trajectory"] = field(default_factory=list)
    query: list["Trajectory"] = field(default_factory=list)
    # Once the support is complete: its steps, and the weights after the step on them.
    steps: Batch = field(default_factory=dict)
    adapted: torch.Tensor | None = None
    # Query episodes that have started and not broken off.
    queries: int = 0


class Trajectory(Variant):
    def __init__(self, weights: torch.Tensor, task: Task) -> None:
        super().__init__(weights)
        self.chunks: list[Any] = []
        self.total_reward = 0.0
        self._task, self._is_query = task, task.adapted is not None
        task.queries += self._is_query

    def add(self, chunk: Any) -> None:
        self.chunks.append(chunk)

    def end(self, total_reward: float | None) -> None:
        task = self._task
        if total_reward is None or not self.chunks:
            task.queries -= self._is_query
        elif self._is_query or not task.steps:
            self.total_reward = total_reward
            (task.query if self._is_query else task.support).append(self)


class MAMLLearner(MaskingLearner):
    fast_paths = FastPath.UPDATE

    @property
    def policy(self) -> VariantModule:
        return self.module[DEFAULT_MODULE_ID]

    @torch.no_grad()
    def steps_of(self, trajectories: list[Trajectory]) -> Batch:
        """Their steps, with advantages over a baseline that is linear in simple features."""
        episodes = [_columns(trajectory.chunks, self.config.gamma) for trajectory in trajectories]
        steps = convert_to_torch_tensor(_joined(episodes, np.concatenate), self.device)
        returns, time = steps.pop(RETURNS).double(), steps.pop("time")[:, None]
        seen, time = self.policy.encoder.features(steps[Columns.OBS]), time / (time.max() + 1)
        inputs = torch.cat([seen, seen**2, time, time**2, time**3, time**0], 1).double()
        inputs /= inputs.abs().amax(0).clamp(min=1e-8)
        square = inputs.T @ inputs + _RIDGE * len(inputs) * torch.eye(inputs.shape[1]).to(inputs)
        baseline = inputs @ torch.linalg.solve(square, inputs.T @ returns)
        return steps | {Columns.ADVANTAGES: standardized(returns - baseline, returns).float()}

    def adapted(self, support: Batch) -> torch.Tensor:
        """The weights after one step on a task, as a function of the weights before."""
        weights = self.policy.weights()
        ratio = self._ratio(weights, support).clamp(max=_MOST_RATIO)
        gain = (ratio * support[Columns.ADVANTAGES]).mean()
        (ascent,) = torch.autograd.grad(gain, weights, create_graph=True)
        return weights + self.config.inner_lr * ascent

    def compute_loss_for_module(
        self, *, module_id: str, config: Any, batch: Batch, fwd_out: Batch
    ) -> torch.Tensor:
        gains = []
        for task in batch["task"].unique():
            own = batch["task"] == task
            support, query = (_select(batch, own & (batch["query"] == q)) for q in (False, True))
            ratio, advantages = self._ratio(self.adapted(support), query), query[Columns.ADVANTAGES]
            clipped = ratio.clamp(1 - config.clip_param, 1 + config.clip_param)
            gains.append(torch.minimum(ratio * advantages, clipped * advantages).mean())
        return -torch.stack(gains).mean()

    def _ratio(self, weights: torch.Tensor, steps: Batch) -> torch.Tensor:
        """How much likelier each action is under these weights than it was when played."""
        logits = mask_logits(self.policy.logits(weights, steps[Columns.OBS]), steps.get(MASK))
        logp = self.policy.action_dist_cls.from_logits(logits).logp(steps[Columns.ACTIONS])
        return (logp - steps[Columns.ACTION_LOGP]).exp()


def _columns(chunks: list[Any], gamma: float) -> Batch:
    """One episode's steps."""
    parts = [
        {
            Columns.OBS: tree.map_structure(lambda leaf: leaf[:-1], chunk.observations),
            Columns.ACTIONS: chunk.actions,
            Columns.REWARDS: chunk.rewards,
            **{n: chunk.outputs[n] for n in (Columns.ACTION_LOGP, MASK) if n in chunk.outputs},
        }
        for chunk in chunks
    ]
    steps = _joined(parts, np.concatenate)
    returns = discounted_returns(steps.pop(Columns.REWARDS), gamma)
    return steps | {RETURNS: returns, "time": np.arange(len(returns))}


def _joined(parts: list[Batch], concatenate: Any) -> Batch:
    return tree.map_structure(lambda *leaves: concatenate(leaves), *parts)


def _select(batch: Batch, rows: torch.Tensor) -> Batch:
    return tree.map_structure(lambda leaf: leaf[rows], dict(batch))


class MAMLConfig(BridgeConfig):
    default_learner, default_module = MAMLLearner, VariantModule

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class or MAML)
        self.tasks: list[dict[str, Any]] | None = None
        self.tasks_per_batch = 10
        self.episodes_per_task = 20
        self.inner_lr = 0.1
        self.clip_param = 0.2
        self.batch_mode = "complete_episodes"


class MAML(BridgeAlgorithm):
    """Simulators are given one task at a time, and the next as soon as its query has started."""

    @classmethod
    def get_default_config(cls) -> MAMLConfig:
        return MAMLConfig()

    def setup(self, config: Any) -> None:
        super().setup(config)
        self._sampler = self.env_runner.sampler
        (found,) = self.learner_group.foreach_learner(lambda learner: learner)
        self._learner: MAMLLearner = found.get()
        self._tasks_drawn = 0
        # The tasks that are being played, the present one last.
        self._open: list[Task] = []
        self.send_weights()
        self.env_runner.policy_set.actors[DEFAULT_MODULE_ID].draw_variant = self._draw_variant

    def send_weights(self) -> None:
        super().send_weights()
        self._weights = self.env_runner.policy_set.module[DEFAULT_MODULE_ID].weights().detach()

    def training_step(self) -> None:
        tasks, parts = self.play_tasks(self.config.tasks_per_batch), []
        for number, task in enumerate(tasks):
            for is_query, own in ((False, task.steps), (True, self._learner.steps_of(task.query))):
                size = own[Columns.ADVANTAGES].shape
                labels = {"task": torch.full(size, number), "query": torch.full(size, is_query)}
                parts.append(own | labels)
        steps = _joined(parts, torch.cat)
        size, epochs = len(steps["task"]), self.config.num_epochs
        self.publish(self.fit({DEFAULT_MODULE_ID: steps}, size, num_epochs=epochs))
        for name, phase in (("return_before", "support"), ("return_after", "query")):
            mean = fmean(own.total_reward for task in tasks for own in getattr(task, phase))
            self.metrics.log_value((LEARNER_RESULTS, DEFAULT_MODULE_ID, name), mean, window=1)

    def play_tasks(self, count: int) -> list[Task]:
        """Plays at least this many tasks, before and after the step on each. No weights change."""
        played: list[Task] = []
        with self._sampler.paused():
            if not self._open:
                self._draw_task()
        while len(played) < count:
            self.collect_rollout(
                lambda _: any(self._is_due(t) or self._is_over(t) for t in self._open)
            )
            with self._sampler.paused():
                due, over = ([*filter(test, self._open)] for test in (self._is_due, self._is_over))
                self._open = [task for task in self._open if task not in over]
            for task in due:
                self._step_on(task)
            played += [task for task in over if task.query]
        return played

    def adapt(self) -> float:
        """Takes one step for good, on whatever is being played. Returns the return before it."""
        task = Task({})
        with self._sampler.paused():
            self._sampler.set_task({})
            self._open = [task]
        self.collect_rollout(lambda _: self._is_due(task))
        with self._sampler.paused():
            self._open = []
        self._learner.policy.load_state_dict(self._learner.policy.named(self._step_on(task)))
        self.send_weights()
        return fmean(trajectory.total_reward for trajectory in task.support)

    def own_state(self) -> dict[str, np.ndarray]:
        return {"tasks_drawn": np.array(self._tasks_drawn)}

    def load_own_state(self, state: dict[str, np.ndarray]) -> None:
        self._tasks_drawn = int(state["tasks_drawn"])

    def _draw_task(self) -> None:
        random, tasks = np.random.default_rng([self.own_seed, self._tasks_drawn]), self.config.tasks
        self._tasks_drawn += 1
        number = int(random.integers(len(tasks) if tasks else 2**31))
        self._open.append(Task(tasks[number] if tasks else {"task": number}))
        self._sampler.set_task(self._open[-1].options)

    def _draw_variant(self, episode_options: str) -> Variant:
        options = json.loads(episode_options or "{}").items()
        task = next((task for task in self._open[::-1] if task.options.items() <= options), None)
        if task is None:  # It started before its simulator had heard of the task.
            return Variant(self._weights)
        trajectory = Trajectory(self._weights if task.adapted is None else task.adapted, task)
        if task is self._open[-1] and task.queries >= self.config.episodes_per_task:
            self._draw_task()
        return trajectory

    def _is_due(self, task: Task) -> bool:
        return not task.steps and len(task.support) >= self.config.episodes_per_task

    def _is_over(self, task: Task) -> bool:
        enough = min(task.queries, self.config.episodes_per_task)
        return task is not self._open[-1] and len(task.query) >= enough

    def _step_on(self, task: Task) -> torch.Tensor:
        task.steps = self._learner.steps_of([*task.support])
        task.adapted = self._learner.adapted(task.steps).detach().cpu()
        return task.adapted


def _sendable(tasks: list[dict[str, Any]]) -> list[dict[str, Any]]:
    json.dumps(tasks, allow_nan=False)
    return tasks


_TASKS = Kind(
    Annotated[list[dict[str, JsonValue]], Field(min_length=1), AfterValidator(_sendable)] | None,
    "a list of options, such as [{goal: 1}, {goal: 2}], or null",
)

SPECS = [
    AlgorithmSpec(
        "MAML",
        MAML,
        {
            "lr": 3e-3,
            "gamma": 0.95,
            "num_epochs": 5,
            "normalize_observations": True,
            "grad_clip": 1.0,
            "model.fcnet_hiddens": [64, 64],
            "model.free_log_std": True,
        },
        VariantModule,
        recurrent=False,
        unused={
            **NO_CRITIC,
            **VARIANTS,
            **{name: instead for name, instead in ONE_STEP.items() if name != "num_epochs"},
            "train_batch_size_per_learner": "Set tasks_per_batch and episodes_per_task.",
            "explore": "Its gradients need sampled actions.",
            "max_policy_lag": "Every episode of a task counts.",
        },
        own_module=False,
        own_connectors=False,
        settings={
            "tasks": Setting(_TASKS),
            "tasks_per_batch": Setting(COUNT),
            "episodes_per_task": Setting(COUNT),
            "inner_lr": Setting(POSITIVE),
        },
        actor=VariantActor,
        several_agents=False,
        local_inference=False,
        runners=False,
    )
]
