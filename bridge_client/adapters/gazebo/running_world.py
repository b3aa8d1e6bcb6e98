"""Steps one Gazebo and all the copies in it. It knows nothing of the server."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from bridge_client.adapters.gazebo.prepared_world import PreparedWorld, Reset
from bridge_client.adapters.gazebo.simulation.entities import Entities
from bridge_client.adapters.gazebo.simulation.sensors import PATIENCE_S, Feed, Feeds
from bridge_client.adapters.gazebo.simulation.simulator import Simulator
from bridge_client.adapters.gazebo.world_copy import Memory, Outcome, WorldCopy
from bridge_client.adapters.gazebo.world_file.sensors import SensorSpec
from bridge_client.errors import TaskError
from bridge_client.wire.spaces import difference

# Gazebo creates a sensor in one tick and wires it up in the next.
_TICKS_TO_START = 3
_FIRST_FRAME_S = 10.0
# A plugin acts on the last tick's state, and a PID controller on the last two.
_TICKS_FOR_PLUGINS = 3


class Backend:
    def __init__(
        self,
        prepared: PreparedWorld,
        memories: Sequence[Memory],
        begin: Callable[[WorldCopy], None],
    ) -> None:
        """Loads the world, and starts each copy's first episode as `begin` chooses it."""
        self._prepared = prepared
        self._simulator = simulator = Simulator(
            prepared.world_file, prepared.tick_s, memories[0].gazebo_seed()
        )
        # Sensors report at multiples of a step, so a reset must end at one.
        in_steps = math.ceil(_TICKS_TO_START / prepared.ticks) * prepared.ticks
        self._reset_ticks = in_steps if prepared.has_sensors else 1
        self._placing_ticks = _TICKS_FOR_PLUGINS if prepared.outline.has_plugins else 1
        self._feeds: Feeds | None = None
        self._video_feed: Feed | None = None
        self.copies: list[WorldCopy] = []

        def first_tick(ticks_left: int) -> None:
            self._discover(memories)
            for copy in self.copies:
                begin(copy)
            self._hold_at_start(fresh=True)

        simulator.begin(first_tick)
        self.count, self.rules = len(self.copies), self.copies[0].rules
        self._await_rendering()
        self._hold(self._reset_ticks - 1)
        self._await_first_messages()
        self._finish_step(self.copies)

    @classmethod
    def load(cls, prepared: PreparedWorld) -> "Backend":
        """A world that is ready for `trial_step`."""
        memories = [Memory(prepared.make_task()) for _ in prepared.sites]
        for memory in memories:
            memory.seed(0)
        return cls(prepared, memories, lambda copy: copy.reset({}))

    def trial_step(self) -> dict[str, Any]:
        """Plays a step, so that faults show before the server is dialled.

        Returns the spaces and their signals, as `connect` takes them.
        """
        for copy in self.copies:
            copy.measure()
            copy.rules.observe(copy.world)
            actions = copy.action_spaces()
            observations = copy.observation_spaces()
            copy.act(next(copy.random_actions()))
        self.step(self.copies)
        for copy in self.copies:
            copy.stats()
            copy.memory.forget_seed()
        if not copy.rules.has_agents:
            observed, commanded = copy.signals_of("")
            return {
                "observation_space": observations[""],
                "action_space": actions[""],
                "observation_signals": observed,
                "action_signals": commanded,
            }
        roles: dict[str, Any] = {}
        for name, agent in copy.rules.agents.items():
            first = roles.setdefault(agent.role, (observations[name], actions[name]))
            found = difference("observation", first[0], observations[name])
            if found := found or difference("action", first[1], actions[name]):
                raise agent.node.error(f'agents of the role "{agent.role}" must be alike. {found}.')
        signals = {role: copy.signals_of(role) for role in roles}
        return {
            "roles": roles,
            "observation_signals": {role: own[0] for role, own in signals.items()},
            "action_signals": {role: own[1] for role, own in signals.items()},
        }

    def reset(self, index: int, seed: int | None, options: Mapping[str, Any]) -> None:
        self.copies[index].memory.seed(seed)
        self.copies[index].reset(options)

    def act(self, index: int, action: Any) -> None:
        self.copies[index].act(action)

    def advance(self, playing: Sequence[int]) -> None:
        """One control step for the copies with these numbers."""
        copies = [self.copies[index] for index in playing]
        self.step(copies)
        if self.count > 1:
            for copy in copies:
                self._check_apart(copy)

    def outcome(self, index: int) -> Outcome:
        return self.copies[index].outcome()

    def frame(self) -> np.ndarray:
        """The video camera's picture of the latest step."""
        assert self._video_feed is not None
        return self._video_feed.read(self._simulator.gz.math)

    def step(self, playing: Sequence[WorldCopy]) -> None:
        self.simulate(playing)
        for copy in playing:
            copy.measure()

    def simulate(self, playing: Sequence[WorldCopy]) -> None:
        """Runs one control step of physics. A copy that is resetting spends it on its reset."""
        resetting = [copy for copy in playing if copy.resetting]
        self._clear_touches(math.inf, self.copies)
        if not resetting or self.count > 1:
            self._run(self._prepared.ticks, resetting)
        elif self._prepared.plan.reset is Reset.WORLD:
            self._reset_world()
        else:
            self._simulator.seed(resetting[0].memory.gazebo_seed())
            ticks = self._reset_ticks if self._prepared.has_sensors else self._placing_ticks + 1
            self._run(ticks, resetting)
        self._finish_step(resetting)

    def _finish_step(self, resetting: Sequence[WorldCopy]) -> None:
        self._await_messages()
        # Only the last tick of a reset belongs to the new episode.
        self._clear_touches(self._simulator.time_s - self._prepared.tick_s / 2, resetting)

    def _run(self, ticks: int, resetting: Sequence[WorldCopy]) -> None:
        motors = [copy.motors for copy in self.copies]
        placing = max(1, min(self._placing_ticks, ticks - 1))

        def before_tick(ticks_left: int) -> None:
            for each in motors:
                each.drive()
            for copy in resetting:
                if ticks_left == placing:
                    copy.motors.park()
                elif ticks_left < placing:
                    copy.motors.place()
            if ticks_left < placing:
                # A falling body ends each tick of its placing at the same pose.
                for copy in self.copies:
                    if ticks_left == (placing - 1 if copy.resetting else 0):
                        copy.entities.note_poses(self._simulator.ecm)

        self._simulator.advance(ticks, before_tick)

    def _reset_world(self) -> None:
        simulator, (copy,) = self._simulator, self.copies
        simulator.rewind(lambda ticks_left: copy.motors.park(), copy.memory.gazebo_seed())
        if self._feeds is not None:
            self._feeds.forget()
        simulator.advance(1, lambda ticks_left: self._hold_at_start(fresh=True))
        self._hold(self._reset_ticks - 1)

    def _hold(self, ticks: int) -> None:
        if ticks:
            self._simulator.advance(ticks, lambda ticks_left: self._hold_at_start(fresh=False))

    def _hold_at_start(self, *, fresh: bool) -> None:
        for copy in self.copies:
            if fresh:
                copy.entities.watch(self._simulator.ecm)
                # Only now: a falling body ends each of these ticks at the same place.
                copy.entities.note_poses(self._simulator.ecm)
            copy.motors.drive()
            copy.motors.place(fresh=fresh)

    def _discover(self, memories: Sequence[Memory]) -> None:
        prepared, simulator = self._prepared, self._simulator
        if prepared.sensors or prepared.camera is not None:
            if not simulator.gz.resets_in_place:
                raise TaskError("sensors and --video need Gazebo Jetty. `make gazebo` installs it.")
            self._feeds = Feeds(simulator)
        for site, memory in zip(prepared.sites, memories, strict=True):
            entities = Entities(simulator, site, prepared.sites, prepared.outline)
            if self.copies:  # Its floor is the first copy's plane.
                entities.collisions.update(self.copies[0].entities.collisions)
            feeds = {n: self._subscribe(entities, n, spec) for n, spec in prepared.sensors.items()}
            self.copies.append(WorldCopy(prepared, entities, feeds, memory))
        if prepared.camera is not None:
            first = self.copies[0].entities
            self._video_feed = self._subscribe(first, prepared.camera, SensorSpec("camera"))

    def _subscribe(self, entities: Entities, name: str, spec: SensorSpec) -> Feed:
        assert self._feeds is not None
        return self._feeds.subscribe(name, spec, entities.topic(name))

    def _await_rendering(self) -> None:
        if self._feeds is not None:
            self._feeds.await_rendering()

    def _await_first_messages(self) -> None:
        # Rendering starts on a thread of its own, and misses the steps before it is ready.
        deadline = time.monotonic() + PATIENCE_S
        while self._feeds is not None and self._feeds.wait(_FIRST_FRAME_S):
            if time.monotonic() > deadline:
                self._await_messages(0.0)
            self._hold(self._prepared.ticks)

    def _await_messages(self, patience_s: float = PATIENCE_S) -> None:
        if self._feeds is not None and (silent := self._feeds.wait(patience_s)):
            raise TaskError(
                f"{', '.join(dict.fromkeys(silent))} sent nothing for the time "
                f"{self._simulator.time_s:g} s. Look for Gazebo's own message above; cameras "
                "and lidars need EGL, from a GPU's driver or from Mesa."
            )

    def _clear_touches(self, before_s: float, copies: Sequence[WorldCopy]) -> None:
        for copy in copies:
            for feed in copy.feeds.values():
                feed.touches = [touch for touch in feed.touches if touch[0] >= before_s]

    def _check_apart(self, copy: WorldCopy) -> None:
        """No probe can tell how far a policy will drive."""
        grid, own = self._prepared.grid, copy.entities.origin
        for name, model in copy.entities.models.items():
            if model.free or model.moved:
                pose = model.locator.world_pose(self._simulator.ecm)
                if grid.intrudes((pose.x(), pose.y(), pose.z()), own):
                    raise self._prepared.task.error(
                        f'"{name}" has gone so far that it can meet or see another copy, '
                        f'{grid.spacing:g} m away. Give <copies> a larger spacing="", or use '
                        "bridge-server --num-sims in place of copies."
                    )
