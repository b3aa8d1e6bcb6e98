"""A task played on all the copies of a simulator."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from bridge_client.errors import suggest
from bridge_client.tasks.agent import Agent, declaration
from bridge_client.tasks.backend import Backend, Start, Stop
from bridge_client.tasks.episodes import Episodes
from bridge_client.tasks.nodes import Node
from bridge_client.tasks.ranges import Options
from bridge_client.tasks.spec import Spec
from bridge_client.tasks.terms import randomization, resets
from bridge_client.tasks.terms.endings import Endings, is_for_training
from bridge_client.tasks.terms.failures import failure_reward
from bridge_client.tasks.terms.quantities import Quantities
from bridge_client.tasks.terms.variables import refuse_double_setting
from bridge_client.wire.signals import Signal
from bridge_client.wire.values import FLOAT32_MAX

logger = logging.getLogger("bridge_client")


class End(NamedTuple):
    terminated: bool  # or else truncated
    stats: dict[str, float]


class Outcome(NamedTuple):
    """What a step has led to. Each column has a row for every copy, and those of `copies` count."""

    #: Those that acted or began, in rising order.
    copies: np.ndarray
    #: By agent: an array, or a list.
    observations: dict[str, Any]
    #: By agent.
    rewards: dict[str, np.ndarray]
    #: What only the critic sees, if the task has such entries.
    state: np.ndarray | None
    #: By copy, for the episodes that have ended.
    ends: dict[int, End]


class TaskEnv:
    """`reset` and `act` only give orders. One `step` carries them out, for all their copies.

    With `deploy`, whatever only training needs is left out. A subclass can replace the stages
    `draw_start`, `command`, `judge`, `observe` and `stats`.
    """

    def __init__(self, spec: Spec, backend: Backend, *, deploy: bool = False) -> None:
        self.spec, self.backend, self.count = spec, backend, backend.count
        self.shared_clock = backend.shared_clock
        self.horizon: float = spec.horizon
        self.episodes = episodes = Episodes(spec, backend)
        #: Each copy's generator of starts and set points.
        self.random = episodes.random
        self.quantities = quantities = Quantities(episodes)
        self.agents = {name: Agent(name, quantities, deploy=deploy) for name in spec.roles or [""]}
        self.endings = Endings(
            [] if deploy else spec.entries("success"),
            [node for node in spec.entries("failure") if not (deploy and is_for_training(node))],
            quantities,
        )
        self._resets = resets.bind([] if deploy else spec.entries("reset"), quantities)
        self._set_points = list(quantities.set_points.values())
        self._actuators = [own for each in self.agents.values() for own in each.actions.actuators]
        self._randomized: list[randomization.Randomize] = []
        self._pushes: list[randomization.Push] = []
        if backend.simulated and not deploy:
            pd_joints = [
                j for own in self._actuators if "pd" in own.node.attrib for j in own.joints
            ]
            self._randomized = randomization.bind(episodes, pd_joints)
            self._pushes = [randomization.Push(node, episodes) for node in spec.entries("push")]
        self._check(deploy=deploy)
        observed = [each.observations for each in self.agents.values()]
        has_state = any(term.for_critic for own in observed for term in own.terms)
        self._state_size = sum(own.state_size for own in observed) if has_state else 0
        # What `judge` sets.
        self.earned = self.rewards = {name: np.zeros(self.count) for name in self.agents}
        self.failed, self.succeeded = np.zeros((2, self.count), bool)
        #: The options that a warning has named.
        self.warned: set[str] = set()
        self._acting, self._starting = np.zeros((2, self.count), bool)
        self._stops: dict[int, Stop] = {}
        self._last_good = np.empty(self.count, object)
        backend.open()

    def declaration(self) -> dict[str, Any]:
        """The arguments of `connect`."""
        declared = {**declaration(self.spec, self.agents), "period_s": self.spec.step_s}
        if self._state_size:
            declared["state_space"] = spaces.Box(-np.inf, np.inf, (self._state_size,), np.float32)
        return declared

    def dead_ranges(self) -> list[str]:
        """A message for each action that asks more of a joint than it allows."""
        return [str(own.node.error(found)) for own in self._actuators for found in own.dead_ranges]

    def reset(self, copy: int, seed: int | None = None, options: Options | None = None) -> None:
        """With no seed, the copy's generators go on."""
        episodes = self.episodes
        if seed is not None:
            episodes.random[copy] = np.random.default_rng(seed)
            episodes.noise[copy] = np.random.default_rng([seed, 2])
        self.warn_of_unused(options or {})
        options = episodes.options[copy] = {**self.spec.options, **(options or {})}
        episodes.steps[copy] = 0
        episodes.sums.clear(copy)
        start = Start(seed, self.backend.start_time_s)
        start.joint_positions = {name: [at] for name, at in self.quantities.default_pose.items()}
        self.draw_start(copy, start)
        episodes.start_time[copy] = start.time_s
        for point in self._set_points:
            point.begin(copy, start)
        for term in self._randomized:
            term(start, episodes.noise[copy], options)
        for push in self._pushes:
            push.begin(copy)
        for agent in self.agents.values():
            agent.actions.begin(copy)
            agent.observations.begin(copy)
        self.backend.reset(copy, start)
        self._acting[copy], self._starting[copy] = False, True

    def act(self, copies: Sequence[int] | np.ndarray, actions: Any) -> None:
        """Takes copies in rising order, and an action for each. With agents, that is a dict."""
        copies = np.asarray(copies, np.int64)
        self.command(copies, actions)
        self._acting[copies] = True

    def step(self) -> Outcome:
        acting, starting, episodes = self._acting, self._starting, self.episodes
        self._acting, self._starting = np.zeros(self.count, bool), np.zeros(self.count, bool)
        (acted,) = acting.nonzero()
        if len(acted):
            for point in self._set_points:
                point.apply(acted)
            for push in self._pushes:
                push.apply(acted)
        self._stops = dict(self.backend.step(acted, starting.nonzero()[0]))
        episodes.note_step(acting, starting)
        # A simulation that diverges is found by its results.
        with np.errstate(over="ignore", invalid="ignore"):
            self._measure(acting)
            self.judge(acted)
            for point in self._set_points:
                point.move()
            outcome = Outcome(episodes.moved, self.observe(), self.rewards, self._state(), {})
            self._find_divergence(outcome, acting)
        over = (self.failed, self.succeeded, episodes.steps >= self.horizon)
        for copy in sorted({*self._stops}.union(*map(_flagged, over))):
            if acting[copy]:
                outcome.ends[copy] = self._end(copy, outcome)
        if self.backend.may_break:
            self._last_good[episodes.moved] = {"outcome": outcome}
        return outcome

    # The stages

    def warn_of_unused(self, options: Options) -> None:
        for name in options.keys() - self.spec.options.keys() - self.warned:
            self.warned.add(name)
            lacking = self.spec.node.an_option.format(name=name)
            hint = suggest(name, self.spec.options)
            logger.warning("options.%s changes nothing: the task has no %s.%s", name, lacking, hint)

    def draw_start(self, copy: int, start: Start) -> None:
        for reset in self._resets:
            with reset.node.blamed():
                reset(start, self.random[copy], self.episodes.options[copy])

    def command(self, copies: np.ndarray, actions: Any) -> None:
        for name, agent in self.agents.items():
            agent.actions(copies, [action[name] for action in actions] if name else actions)

    def judge(self, copies: np.ndarray) -> None:
        """Completes `rewards` for the copies that acted.

        It finds `failed`, `succeeded` and `earned` as the task's entries have them, and `rewards`
        equal to `earned`. It may change all four.
        """
        for copy in sorted({*_flagged(self.failed), *_flagged(self.succeeded), *self._stops}):
            self.succeeded[copy] &= not self.failed[copy]
            if self._stops.get(copy) is not Stop.BROKE:
                for name, rewards in self.rewards.items():
                    paid = rewards[copy] + self.ending_reward(copy, name)
                    rewards[copy] = max(paid, -FLOAT32_MAX)

    def ending_reward(self, copy: int, agent: str) -> float:
        """What the episode's end adds to its step's reward. It is 0 while the episode goes on."""
        if self.succeeded[copy]:
            return self.endings.success_reward
        # A model that ends its own simulation has reached its goal, unless the task has another.
        stop, endings = self._stops.get(copy), self.endings
        if not (self.failed[copy] or stop is Stop.BROKE or (stop and endings.has_success)):
            return 0.0
        rewards, measured = self.agents[agent].rewards, self.backend.usual_cost()
        return failure_reward(
            endings.failures_met(copy) if self.failed[copy] else [],
            mean_reward=rewards.mean(copy),
            usual_cost=rewards.usual_cost() if measured is None else measured,
            steps_left=max(self.spec.horizon - int(self.episodes.steps[copy]), 0),
        )

    def observe(self) -> dict[str, Any]:
        """By agent, each copy's observation. A second call in one step gives the same."""
        return {name: agent.observations() for name, agent in self.agents.items()}

    def stats(self, copy: int) -> dict[str, float]:
        stats: dict[str, float] = {}
        for name, agent in self.agents.items():
            own = agent.rewards.stats(copy)
            stats |= {f"{name}_{key}": value for key, value in own.items()} if name else own
        stats |= self.endings.stats(copy)
        if self.backend.may_break:
            stats["solver_failure"] = float(self._stops.get(copy) is Stop.BROKE)
        if self.endings.has_success:
            stats["success"] = float(self.succeeded[copy])
        if self.endings.failures:
            stats["failure"] = float(self.failed[copy])
        return stats

    def _check(self, *, deploy: bool) -> None:
        if (node := self.spec.setting("python")) is not None and not self.backend.runs_task_class:
            raise node.error(
                f"{self.backend.name} runs no Task class. Write each part as a term, such as "
                "reward: {python: MODULE:FUNCTION}."
            )
        if not deploy:
            self.quantities.check_named()
        inputs = [(p.node, p.name, p.variable) for p in self._set_points if p.is_input]
        acted: list[tuple[Node, str, object]]
        acted = [(own.node, *pair) for own in self._actuators for pair in own.inputs.items()]
        acted += [(own.node, name, name) for own in self._actuators for name in own.joints]
        drawn = [each for each in self._resets if isinstance(each, resets.VariableReset)]
        refuse_double_setting([*acted, *inputs])
        refuse_double_setting([*((each.node, each.name, each.variable) for each in drawn), *inputs])
        for point in self._set_points:
            if not (deploy or point.is_input or point.name in self.quantities.used):
                point.refuse_as_unread()
            if not any(each.is_time for each in drawn):
                point.check_starts(self.backend.start_time_s, self.backend.start_time_s)

    def _measure(self, acting: np.ndarray) -> None:
        self.earned = {name: agent.rewards() for name, agent in self.agents.items()}
        for mean in self.endings.means:
            mean.measure()
        if 0 in acting.tobytes():
            idle = _flagged(~acting)
            self.episodes.sums.latest[:, idle] = 0
            for earned in self.earned.values():
                earned[idle] = 0
        self.episodes.sums.add()
        self.rewards = {name: earned.copy() for name, earned in self.earned.items()}
        self.failed = self.endings.failed(acting)
        self.succeeded = self.endings.succeeded(acting, self.horizon)

    def _state(self) -> np.ndarray | None:
        if not self._state_size:
            return None
        parts = [agent.observations.state() for agent in self.agents.values()]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def _find_divergence(self, outcome: Outcome, acting: np.ndarray) -> None:
        """A model that diverges passes through numbers that are finite, yet too large to send."""
        columns: list[tuple[str, Any, Sequence[Signal]]] = []
        for name, agent in self.agents.items():
            columns.append(("the reward", self.earned[name][:, None], ()))
            columns.append(
                ("the observation", outcome.observations[name], agent.observations.signals)
            )
        for what, values, signals in [*columns, ("the state", outcome.state, ())]:
            if not isinstance(values, np.ndarray):
                continue
            fits = np.isfinite(values.astype(np.float32, copy=False))
            if 0 not in fits.tobytes():  # For a small array, `all` takes ten times as long.
                continue
            for copy in outcome.copies.tolist():
                if not fits[copy].all() and self._stops.get(copy) is not Stop.BROKE:
                    got = values[copy].flat[index := int(fits[copy].argmin())]
                    name = f"{what} {signals[index]}" if len(signals) == fits[copy].size else what
                    message = f"{name}: expected a number that fits float32, got {got:g}."
                    self.backend.diverged(copy, message)
                    if not acting[copy]:
                        raise self.spec.node.error(f"at an episode's start, {message}")
                    self._stops[copy] = Stop.BROKE

    def _end(self, copy: int, outcome: Outcome) -> End:
        if self._stops.get(copy) is not Stop.BROKE:
            early = self.succeeded[copy] and (self.endings.ends_early or not self.endings.means)
            return End(bool(self.failed[copy] or early or copy in self._stops), self.stats(copy))
        # The step counts for nothing.
        self.episodes.steps[copy] -= 1
        self.episodes.sums.take_back(copy)
        self.failed[copy] = self.succeeded[copy] = False
        before = self._last_good[copy]["outcome"]
        if outcome.state is not None:
            outcome.state[copy] = before.state[copy]
        for name in self.agents:
            outcome.observations[name][copy] = before.observations[name][copy]
            outcome.rewards[name][copy] = self.ending_reward(copy, name)
        # A learner adds the last observation's value after a truncation, and nothing after a
        # termination. Among costs the first is lower, whatever its gamma; else the second is.
        costs = any(rewards[copy] < 0 for rewards in outcome.rewards.values())
        return End(not costs, self.stats(copy))


def _flagged(flags: np.ndarray) -> list[int]:
    return flags.nonzero()[0].tolist()
