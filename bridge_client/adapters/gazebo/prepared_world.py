"""Turns the user's world into the files that Gazebo loads. This needs no Gazebo."""

import enum
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bridge_client.adapters.gazebo.world_file import (
    copies,
    edits,
    materials,
    mimics,
    needs,
    plugins,
    robot_world,
    sensors,
)
from bridge_client.adapters.gazebo.world_file.grid import Extent, Grid, Site
from bridge_client.adapters.gazebo.world_file.needs import Needs
from bridge_client.adapters.gazebo.world_file.outline import Outline
from bridge_client.adapters.gazebo.world_file.scene import Part, Scene, name_of, resolve
from bridge_client.errors import TaskError
from bridge_client.tasks.spec import Spec
from bridge_client.tasks.terms import randomization


@dataclass(frozen=True)
class Launch:
    """The command line's choices."""

    world: str
    spec: Spec
    copies: int | None = None
    real_time_factor: float | None = None
    gui: bool = False
    video: str | None = None
    camera: str | None = None
    #: For the masses and frictions. With None, all copies get the same.
    seed: int | None = 0
    options: Mapping[str, Any] = field(default_factory=dict)


class Reset(enum.Enum):
    IN_PLACE = enum.auto()  # puts models and joints back
    WORLD = enum.auto()  # Gazebo's own, which also restarts the clock and the plugins
    NEW_PROCESS = enum.auto()


class Use(enum.Enum):
    SURVEY = enum.auto()  # with no sensors, unless Python acts
    PROBE = enum.auto()  # at full speed, with no window, no video and no drawn masses or frictions
    PLAY = enum.auto()


@dataclass(frozen=True)
class Plan:
    """What the survey and the probe have found."""

    together: bool = False  # all copies in one Gazebo
    reset: Reset = Reset.IN_PLACE
    driven: Mapping[str, str] = field(default_factory=dict)  # joint -> mode
    claimed: Collection[str] = ()  # the joints that Gazebo's controllers must leave
    contested: Collection[str] = ()  # those that other plugins must leave too
    held: Collection[str] = ()  # the joints on which a plugin's force remains
    extent: Extent = field(default_factory=Extent)
    needs: Needs = field(default_factory=Needs)


@dataclass(frozen=True)
class PreparedWorld:
    world_file: Path
    plan: Plan
    outline: Outline
    tick_s: float
    ticks: int  # in a control step
    spec: Spec
    task_class: Any  # the user's subclass of Task, or None
    count: int  # of copies, wherever they are
    shared: set[str]
    grid: Grid
    sites: list[Site]  # of the copies in this Gazebo
    sensors: dict[str, sensors.SensorSpec]  # those that the task reads
    camera: str | None  # the one that the video shows
    has_readings: bool  # whether those sensors are on
    has_sensors: bool  # when it plays, of any kind
    has_fence: bool
    notes: list[str]  # for the user

    def new_tasks(self) -> list[Any]:
        """An instance of the task's class for each copy in this Gazebo, if it has a class."""
        return [] if self.task_class is None else [self.task_class() for _ in self.sites]


def prepare(
    launch: Launch,
    folder: Path,
    plan: Plan,
    task_class: Any = None,
    use: Use = Use.PLAY,
    first_copy: int = 0,
) -> PreparedWorld:
    spec, settings = launch.spec, launch.spec.section("gazebo")
    scene = Scene(Path(launch.world), folder, settings=settings, part=f"copy{first_copy}")
    robot_world.check_settings(settings, scene.is_robot)
    gui = launch.gui and use is Use.PLAY
    factor = float(gui) if launch.real_time_factor is None else launch.real_time_factor
    tick_s, ticks = edits.set_pace(scene, spec, factor if use is Use.PLAY else 0)
    notes = plugins.drop_ros_plugins(scene)
    notes += plugins.step_aside(scene, plan.claimed, plan.contested)

    read = _read_sensors(scene, spec, task_class)
    has_sensors = bool(read or launch.video or plan.needs.has_messages)
    if has_sensors:
        _refuse_initial_states(scene)
    filming = [_find_camera(scene, launch.camera)] if launch.video and use is Use.PLAY else []
    specs = sensors.set_up(scene, read + filming, tick_s * ticks)
    needs.add_sensors(scene, plan.needs, sensors.update_rate(tick_s * ticks))
    is_on = use is not Use.SURVEY or (task_class is not None and task_class.overrides("act"))
    kinds = {own.kind for own in specs.values() if is_on or not own.rendered}
    kinds |= plan.needs.sensor_kinds
    edits.set_systems(scene, kinds, gui)
    plugins.run_before_the_task(scene)

    count, (spacing, shared) = launch.copies or spec.copies, _read_copies(scene, spec)
    shared = shared if count > 1 else set()
    shared |= {edits.OVERVIEW} & {name_of(model) for model in scene.models()}
    outline = Outline.of(scene, shared, mimics.take(scene))
    if use is Use.SURVEY:
        plugins.drop_batteries(scene)
    if has_fence := "contact" in kinds or bool(plan.needs.holders):
        edits.add_fence(scene)
    used = {part.name: specs[part.name] for part in read}
    sight = _sight(scene, used.values(), plan.extent)
    grid = Grid.of(plan.extent, sight, count if plan.together else 1, spacing)
    if 0 < spacing < grid.spacing and plan.together:
        notes.append(
            f"{spec.node.where}: copies stand {grid.spacing:g} m apart, not {spacing:g}, "
            "so that they cannot meet or see each other."
        )
    links = [*(part.name for part in scene.parts("link")), *outline.merged_links]
    sites = copies.repeat(scene, grid.origins, shared)
    needs.add_attachments(scene, plan.needs.holders, sites)
    for site in sites if use is Use.PLAY else ():
        notes += _draw_materials(scene, launch, links, site, first_copy + site.number)
    return PreparedWorld(
        scene.write(),
        plan,
        outline,
        tick_s,
        ticks,
        spec,
        task_class,
        count,
        shared,
        grid,
        sites,
        used,
        filming[0].name if filming else None,
        is_on and bool(used),
        has_sensors,
        has_fence,
        notes,
    )


def _read_sensors(scene: Scene, spec: Spec, task_class: Any) -> list[Part]:
    nodes: list[Any] = [node for node in spec.node.iter() if "sensor" in node.attrib]
    named = [(node, node.word("sensor")) for node in nodes]
    own = () if task_class is None else task_class.sensors
    named += [(spec.node, name) for name in ([own] if isinstance(own, str) else own)]
    found = []
    for node, name in named:
        with node.blamed():
            found.append(sensors.find(scene, name))
    return found


def _read_copies(scene: Scene, spec: Spec) -> tuple[float, set[str]]:
    """The spacing that the task asks for, or 0; and the models that its copies share."""
    if (node := spec.setting("copies")) is None:
        return 0.0, set()
    models = [name_of(model) for model in scene.models()]
    with node.blamed():
        names = node.words("shared") if "shared" in node.attrib else []
        shared = {resolve(name, models, "model") for name in names}
    return node.positive("spacing") if "spacing" in node.attrib else 0.0, shared


def _draw_materials(
    scene: Scene, launch: Launch, links: list[str], site: Site, number: int
) -> list[str]:
    """Returns what to tell the user."""
    random = np.random.default_rng([0] if launch.seed is None else [launch.seed, number])
    drawn = randomization.draw(launch.spec, links, random, launch.options)
    if not drawn.masses and not drawn.frictions:
        return []
    node = launch.spec.entries("randomize")[0]
    with node.blamed():
        masses = {resolve(name, links, "link"): own for name, own in drawn.masses.items()}
        materials.set_masses(scene, site, masses)
        frictions = {resolve(name, links, "link"): own for name, own in drawn.frictions.items()}
        materials.set_frictions(scene, site, frictions)
    return [
        f"{node.where}: Gazebo takes masses and frictions only as it loads, so each copy keeps "
        "one draw for all its episodes. More copies give more draws."
    ]


def _sight(scene: Scene, used: Iterable[sensors.SensorSpec], extent: Extent) -> float:
    """From how far away another copy would show in a sensor, itself or by its lamps."""
    rendered = [spec for spec in used if spec.rendered]
    lamps = 0.0
    if any(spec.kind == "camera" for spec in rendered):
        lamps = copies.light_reach(scene, extent.centre)
    return max([lamps, *(spec.far for spec in rendered)])


def _refuse_initial_states(scene: Scene) -> None:
    for part in scene.parts("model_state"):
        raise part.node.error(
            "lasts for the first tick only, and sensors need several to start. "
            'Say how joints start with <reset joint="">.'
        )


def _find_camera(scene: Scene, name: str | None) -> Part:
    try:
        camera = sensors.find(scene, name or edits.add_overview(scene))
    except TaskError as error:
        raise TaskError(f"--camera: {error}") from None
    if camera.node.get("type") != "camera":
        raise TaskError(f'--camera: "{name}" is a {camera.node.get("type")}, not a camera.')
    return camera
