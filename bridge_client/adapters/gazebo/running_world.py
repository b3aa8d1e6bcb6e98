"""Steps one Gazebo and all the copies in it. It knows nothing of the task."""

import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from bridge_client.adapters.gazebo.prepared_world import PreparedWorld, Reset
from bridge_client.adapters.gazebo.simulation.entities import Entities
from bridge_client.adapters.gazebo.simulation.sensors import PATIENCE_S, Feed, Feeds
from bridge_client.adapters.gazebo.simulation.simulator import Simulator
from bridge_client.adapters.gazebo.world_copy import WorldCopy, gazebo_seed, noise_generator
from bridge_client.adapters.gazebo.world_file.sensors import SensorSpec
from bridge_client.errors import TaskError

# Gazebo creates a sensor in one tick and wires it up in the next.
_TICKS_TO_START = 3
_FIRST_FRAME_S = 10.0
# A plugin acts on the last tick's state, and a PID controller on the last two.
_TICKS_FOR_PLUGINS = 3


class RunningWorld:
    def __init__(
        self,
        prepared: PreparedWorld,
        begin: Callable[["RunningWorld"], None],
        noise: np.random.Generator | None = None,
    ) -> None:
        """Loads the world. In its first tick, `begin` must begin an episode in each copy.

        `noise` is the first copy's generator.
        """
        self.prepared = prepared
        noises = [noise or noise_generator(0), *(noise_generator(0) for _ in prepared.sites[1:])]
        self._simulator = simulator = Simulator(
            prepared.world_file, prepared.tick_s, gazebo_seed(noises[0])
        )
        # Sensors report at multiples of a step, so a reset must end at one.
        in_steps = math.ceil(_TICKS_TO_START / prepared.ticks) * prepared.ticks
        self._reset_ticks = in_steps if prepared.has_sensors else 1
        self._placing_ticks = _TICKS_FOR_PLUGINS if prepared.outline.has_plugins else 1
        self._attaches = bool(prepared.plan.needs.holders)
        self._feeds: Feeds | None = None
        self._video_feed: Feed | None = None
        self.copies: list[WorldCopy] = []
        self.is_loaded = False

        def first_tick(ticks_left: int) -> None:
            self._discover(noises)
            begin(self)
            self._hold_at_start(fresh=True)

        simulator.begin(first_tick)
        self._await_rendering()
        self._hold(self._reset_ticks - 1)
        if self._attaches:  # Gazebo has begun by attaching everything.
            self._run(self._reset_ticks, self.copies)
        self._await_first_messages()
        self._finish_step(self.copies)
        self.is_loaded = self._is_at_first_start = True

    def frame(self) -> np.ndarray:
        """The video camera's picture of the latest step."""
        assert self._video_feed is not None
        return self._video_feed.read(self._simulator.gz.math)

    def step(self, playing: Sequence[WorldCopy]) -> None:
        """One control step. The first one finds the copies at their starts, from the load."""
        if len(playing) < len(self.copies):
            for copy in set(self.copies) - set(playing):
                copy.release()  # It is between episodes, and must not drive away.
        if self._is_at_first_start:
            self._is_at_first_start = False
        else:
            self.simulate(playing)
        for copy in playing:
            copy.finish_step()
            if len(self.copies) > 1:
                self._check_apart(copy)

    def simulate(self, playing: Sequence[WorldCopy]) -> None:
        """Runs one control step of physics. A copy that is resetting spends it on its reset."""
        resetting = [copy for copy in playing if copy.resetting]
        self._clear_touches(math.inf, self.copies)
        if not resetting or len(self.copies) > 1:
            self._run(self.prepared.ticks, resetting)
        elif self.prepared.plan.reset is Reset.WORLD:
            self._reset_world()
        else:
            self._simulator.seed(gazebo_seed(resetting[0].noise))
            ticks = self._reset_ticks if self.prepared.has_sensors else self._placing_ticks + 1
            self._run(ticks, resetting)
        self._finish_step(resetting)

    def _finish_step(self, resetting: Sequence[WorldCopy]) -> None:
        self._await_messages()
        # Only the last tick of a reset belongs to the new episode.
        self._clear_touches(self._simulator.time_s - self.prepared.tick_s / 2, resetting)

    def _run(self, ticks: int, resetting: Sequence[WorldCopy]) -> None:
        motors = [copy.motors for copy in self.copies]
        forces = [c.forces for c in self.copies if c.forces.wrenches or c.forces.pushes]
        # Parking takes a tick, and letting go of a model takes one before that.
        placing = max(1, min(self._placing_ticks, ticks - 1 - self._attaches))
        for copy in self.copies:
            if copy.attachments is not None:
                copy.attachments.send()

        def before_tick(ticks_left: int) -> None:
            for each in motors:
                each.drive()
            for pushed in forces:
                pushed.apply()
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
        simulator.rewind(lambda ticks_left: copy.motors.park(), gazebo_seed(copy.noise))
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
            if not self._attaches or self._simulator.ticks > self._reset_ticks:
                copy.motors.place(fresh=fresh)

    def _discover(self, noises: Sequence[np.random.Generator]) -> None:
        prepared, simulator = self.prepared, self._simulator
        if prepared.has_readings or prepared.camera or prepared.plan.needs.has_messages:
            if not simulator.gz.resets_in_place:
                raise TaskError(
                    "sensors, contacts, attachments and --video need Gazebo Jetty. "
                    "`make gazebo` installs it."
                )
            self._feeds = Feeds(simulator, prepared.has_fence)
        for site, noise in zip(prepared.sites, noises, strict=True):
            entities = Entities(simulator, site, prepared.sites, prepared.outline)
            if self.copies:  # Its floor is the first copy's plane.
                entities.collisions.update(self.copies[0].entities.collisions)
            self.copies.append(WorldCopy(prepared, entities, self._feeds, noise))
        if prepared.camera is not None and self._feeds is not None:
            first = self.copies[0].entities
            topic = first.topic(first.paths[prepared.camera])
            self._video_feed = self._feeds.subscribe(prepared.camera, SensorSpec("camera"), topic)

    def _await_rendering(self) -> None:
        if self._feeds is not None:
            self._feeds.await_rendering()

    def _await_first_messages(self) -> None:
        # Rendering starts on a thread of its own, and misses the steps before it is ready.
        deadline = time.monotonic() + PATIENCE_S
        while self._feeds is not None and self._feeds.wait(_FIRST_FRAME_S):
            if time.monotonic() > deadline:
                self._await_messages(0.0)
            self._hold(self.prepared.ticks)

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
        grid, own = self.prepared.grid, copy.entities.origin
        for name, model in copy.entities.models.items():
            if model.free or model.moved:
                pose = model.locator.world_pose(self._simulator.ecm)
                if grid.intrudes((pose.x(), pose.y(), pose.z()), own):
                    raise self.prepared.spec.node.error(
                        f'"{name}" has gone so far that it can meet or see another copy, '
                        f'{grid.spacing:g} m away. Give <copies> a larger spacing="", or use '
                        "bridge-server --num-sims in place of copies."
                    )
