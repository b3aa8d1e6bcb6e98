"""Turns the user's world into the files that Gazebo loads. This needs no Gazebo."""

import enum
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bridge_client.adapters.gazebo.tasks.rules import Rules, at
from bridge_client.adapters.gazebo.tasks.task import Task
from bridge_client.adapters.gazebo.world_file import copies, edits, mimics, plugins, sensors
from bridge_client.adapters.gazebo.world_file.grid import Extent, Grid, Site
from bridge_client.adapters.gazebo.world_file.outline import Outline
from bridge_client.adapters.gazebo.world_file.scene import Part, Scene, name_of, resolve
from bridge_client.adapters.robot_files.xml_tree import Node
from bridge_client.errors import InvalidData, TaskError
from bridge_client.loading import load_callable


@dataclass(frozen=True)
class Launch:
    """The command line's choices."""

    world: str
    copies: int | None = None
    real_time_factor: float | None = None
    gui: bool = False
    video: str | None = None
    camera: str | None = None


class Reset(enum.Enum):
    IN_PLACE = enum.auto()  # puts models and joints back
    WORLD = enum.auto()  # Gazebo's own, which also restarts the clock and the plugins
    NEW_PROCESS = enum.auto()


class Use(enum.Enum):
    SURVEY = enum.auto()  # with no sensors, unless Python acts
    PROBE = enum.auto()  # at full speed, with no window and no video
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


@dataclass(frozen=True)
class PreparedWorld:
    world_file: Path
    plan: Plan
    outline: Outline
    tick_s: float
    ticks: int  # in a control step
    task: Node
    make_task: Callable[[], Task]
    count: int  # of copies, wherever they are
    shared: set[str]
    grid: Grid
    sites: list[Site]  # of the copies in this Gazebo
    sensors: dict[str, sensors.SensorSpec]  # those that the task reads
    camera: str | None  # the one that the video shows
    has_sensors: bool  # when it plays
    notes: list[str]  # for the user


def prepare(launch: Launch, folder: Path, plan: Plan, use: Use = Use.PLAY) -> PreparedWorld:
    scene = Scene(Path(launch.world), folder)
    rules = Rules(scene.task())
    task_class = _task_class(rules, scene.path)
    gui = launch.gui and use is Use.PLAY
    factor = float(gui) if launch.real_time_factor is None else launch.real_time_factor
    tick_s, ticks = edits.set_pace(scene, rules.control_rate, factor if use is Use.PLAY else 0)
    notes = plugins.drop_ros_plugins(scene)
    notes += plugins.step_aside(scene, plan.claimed, plan.contested)

    read = [at(n, sensors.find, scene, n.word("sensor")) for n in rules.sensor_nodes()]
    names = [task_class.sensors] if isinstance(task_class.sensors, str) else task_class.sensors
    read += [at(rules.node, sensors.find, scene, name) for name in names]
    has_sensors = bool(read or launch.video)
    if has_sensors:
        _refuse_initial_states(scene)
    filming = [_find_camera(scene, launch.camera)] if launch.video and use is Use.PLAY else []
    specs = sensors.set_up(scene, read + filming, tick_s * ticks)
    if use is Use.SURVEY and task_class.act is Task.act:
        read, specs = [], {name: spec for name, spec in specs.items() if not spec.rendered}
    edits.set_systems(scene, specs.values(), gui)
    plugins.run_before_the_task(scene)

    count = launch.copies or rules.copies
    models = [name_of(model) for model in scene.models()]
    shared = {at(rules.node, resolve, name, models, "model") for name in rules.shared}
    shared = (shared if count > 1 else set()) | ({edits.OVERVIEW} & set(models))
    outline = Outline.of(scene, shared, mimics.take(scene))
    if use is Use.SURVEY:
        plugins.drop_batteries(scene)
    if any(spec.kind == "contact" for spec in specs.values()):
        edits.add_fence(scene)
    used = {part.name: specs[part.name] for part in read}
    sight = _sight(scene, used.values(), plan.extent)
    grid = Grid.of(plan.extent, sight, count if plan.together else 1, rules.spacing)
    if 0 < rules.spacing < grid.spacing and plan.together:
        notes.append(
            f"{rules.node.where}: copies stand {grid.spacing:g} m apart, not {rules.spacing:g}, "
            "so that they cannot meet or see each other."
        )
    sites = copies.repeat(scene, grid.origins, shared)
    return PreparedWorld(
        scene.write(),
        plan,
        outline,
        tick_s,
        ticks,
        rules.node,
        task_class,
        count,
        shared,
        grid,
        sites,
        used,
        filming[0].name if filming else None,
        has_sensors,
        notes,
    )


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


def _task_class(rules: Rules, world_file: Path) -> type[Task]:
    found: object = Task
    if rules.python is not None:
        sys.path.insert(0, str(world_file.resolve().parent))
        try:
            found = load_callable(rules.python.word(None))
        except InvalidData as error:
            raise rules.python.error(f"{error} It may also lie beside the world.") from None
    if not (isinstance(found, type) and issubclass(found, Task)):
        raise rules.node.error(
            f"<python>: expected a subclass of bridge_client.adapters.gazebo.Task, got {found!r}."
        )
    for agent in rules.agents.values():
        if not agent.observes and found.observe is Task.observe:
            raise agent.node.error("needs an <observe>, or a Python Task with observe().")
        if not agent.acts and (found.act is Task.act or found.action_space is None):
            raise agent.node.error("needs an <act>, or a Python Task with action_space and act().")
    return found
