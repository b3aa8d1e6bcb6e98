"""Steps one Gazebo and all the copies in it. It knows nothing of the server."""

import math
import time
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from bridge_client.adapters.gazebo.prepared_world import PreparedWorld
from bridge_client.adapters.gazebo.simulation.entities import Entities
from bridge_client.adapters.gazebo.simulation.sensors import PATIENCE_S, Feed, Feeds
from bridge_client.adapters.gazebo.simulation.simulator import NOT_LOADED, Simulator
from bridge_client.adapters.gazebo.world_copy import WorldCopy
from bridge_client.adapters.gazebo.world_file.edits import SensorSpec
from bridge_client.errors import TaskError
from bridge_client.wire.spaces import difference

# Gazebo creates a sensor in one tick and wires it up in the next.
_TICKS_TO_START = 3


class Backend:
    def __init__(self, prepared: PreparedWorld) -> None:
        self._prepared = prepared
        self._simulator = simulator = Simulator(prepared.world_file, prepared.tick_s)
        self._ticks_to_start = math.ceil(_TICKS_TO_START / prepared.ticks) * prepared.ticks
        self._entities: list[Entities] = []
        simulator.begin(self._discover)
        if not self._entities[0].models:  # Jetty goes on with an empty world
            raise TaskError(NOT_LOADED)
        self._has_free_bodies = any(model.free for model in self._entities[0].models.values())
        if self._has_free_bodies and len(prepared.sites) > 1 and not simulator.gz.resets_in_place:
            raise TaskError(
                "Gazebo Harmonic cannot reset one copy's free bodies while the others run. "
                "Use one copy and bridge-server --num-sims, or Gazebo Jetty."
            )
        self._feeds: Feeds | None = None
        self._video_feed: Feed | None = None
        self.copies = [
            WorldCopy(prepared, entities, feeds)
            for entities, feeds in zip(self._entities, self._subscribe(), strict=True)
        ]
        self._await_first_messages()

    def trial_step(self) -> dict[str, Any]:
        """Plays a step, so that faults show before the server is dialled. Returns the spaces."""
        for copy in self.copies:
            copy.reset(0, {})
        self.step(self.copies)
        for copy in self.copies:
            copy.rules.check(copy.world, copy.entities)
            copy.rules.observe(copy.world)
            actions = copy.action_spaces()
            observations = copy.observation_spaces()
            sampled = {name: _seeded(space).sample() for name, space in actions.items()}
            copy.act(sampled if copy.rules.has_agents else sampled[""])
        self.step(self.copies)
        for copy in self.copies:
            copy.stats()
            copy.world.random = np.random.default_rng()
        if not copy.rules.has_agents:
            return {"observation_space": observations[""], "action_space": actions[""]}
        roles: dict[str, Any] = {}
        for name, agent in copy.rules.agents.items():
            first = roles.setdefault(agent.role, (observations[name], actions[name]))
            found = difference("observation", first[0], observations[name])
            if found := found or difference("action", first[1], actions[name]):
                raise agent.node.error(f'agents of the role "{agent.role}" must be alike. {found}.')
        return {"roles": roles}

    def step(self, playing: Sequence[WorldCopy]) -> None:
        """Simulates one control step. A copy that is resetting spends it on its reset."""
        resetting = [copy for copy in playing if copy.resetting]
        self._clear_touches(math.inf, self.copies)
        if not resetting or len(self.copies) > 1:
            self._advance(self._prepared.ticks, resetting)
        elif self._simulator.gz.resets_in_place:
            self._restart(resetting[0])
        else:
            self._restart_harmonic(resetting[0])
        self._await_messages()
        # Only the last tick of a reset belongs to the new episode.
        self._clear_touches(self._simulator.time_s - self._prepared.tick_s / 2, resetting)
        for copy in playing:
            copy.measure()

    def frame(self) -> np.ndarray:
        """The video camera's picture of the latest step."""
        assert self._video_feed is not None
        return self._video_feed.read(self._simulator.gz.math)

    def _advance(self, ticks: int, resetting: Sequence[WorldCopy] = ()) -> None:
        motors = [copy.motors for copy in self.copies]

        def before_tick(ticks_left: int) -> None:
            for each in motors:
                each.drive()
            if ticks_left == 1:
                for copy in resetting:
                    copy.motors.park()
            elif ticks_left == 0:
                for copy in resetting:
                    copy.motors.place()
                for entities in self._entities:
                    entities.note_poses(self._simulator.ecm)

        self._simulator.advance(ticks, before_tick)

    def _restart(self, copy: WorldCopy) -> None:
        """Resets the only copy, which may take as many ticks as it needs."""
        simulator = self._simulator
        if self._prepared.reset_world:
            simulator.rewind()
            self._entities[0].watch(simulator.ecm)
            if self._feeds is not None:
                self._feeds.forget()
        self._advance(self._ticks_to_start - 2)
        # Gazebo's sensors draw their noise from this one generator.
        simulator.gz.math.Rand.seed(int(copy.world.random.integers(2**31)))
        self._advance(2, [copy])

    def _restart_harmonic(self, copy: WorldCopy) -> None:
        def only_tick(ticks_left: int) -> None:
            self._entities[0].watch(self._simulator.ecm)
            copy.motors.drive()
            copy.motors.place()
            self._entities[0].note_poses(self._simulator.ecm)

        if self._has_free_bodies:
            self._simulator.reload()
            self._simulator.begin(only_tick)
        else:
            self._simulator.advance(1, only_tick)

    def _discover(self, ticks_left: int) -> None:
        sites = self._prepared.sites
        for site in sites:
            entities = Entities(self._simulator, site, sites, self._prepared.anchored)
            entities.watch(self._simulator.ecm)
            self._entities.append(entities)

    def _subscribe(self) -> list[dict[str, Feed]]:
        """Runs to the end of a step, and returns each copy's sensors."""
        prepared = self._prepared
        if not prepared.sensors and prepared.camera is None:
            return [{} for _ in self._entities]
        if not self._simulator.gz.resets_in_place:
            raise TaskError("sensors and --video need Gazebo Jetty. `make gazebo` installs it.")
        self._feeds = feeds = Feeds(self._simulator)
        self._simulator.advance(self._ticks_to_start - 1)
        if prepared.camera is not None:
            topic = self._entities[0].topic(prepared.camera)
            self._video_feed = feeds.subscribe(prepared.camera, SensorSpec("camera"), topic)
        return [
            {
                name: feeds.subscribe(name, spec, entities.topic(name))
                for name, spec in prepared.sensors.items()
            }
            for entities in self._entities
        ]

    def _await_first_messages(self) -> None:
        # Rendering starts on a thread of its own, and misses the steps before it is ready.
        deadline = time.monotonic() + PATIENCE_S
        while self._feeds is not None and time.monotonic() < deadline:
            self._advance(self._prepared.ticks)
            if not self._feeds.wait(1.0):
                return
        self._await_messages(0.0)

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


def _seeded(space: Any) -> Any:
    space = deepcopy(space)
    space.seed(0)
    return space
