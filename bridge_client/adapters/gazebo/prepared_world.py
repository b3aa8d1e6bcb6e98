"""Turns the user's world into the files that Gazebo loads. This needs no Gazebo."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from bridge_client.adapters.gazebo.tasks.rules import Rules, at
from bridge_client.adapters.gazebo.tasks.task import Task
from bridge_client.adapters.gazebo.world_file import copies, edits
from bridge_client.adapters.gazebo.world_file.scene import Part, Scene
from bridge_client.adapters.gazebo.world_file.sdf import Node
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


@dataclass(frozen=True)
class PreparedWorld:
    world_file: Path
    tick_s: float
    ticks: int  # in a control step
    reset_world: bool
    task: Node
    make_task: Callable[[], Task]
    sites: list[copies.Site]
    anchored: set[str]
    sensors: dict[str, edits.SensorSpec]  # those that the task reads
    camera: str | None  # the one that the video shows


def prepare(launch: Launch, folder: Path) -> PreparedWorld:
    scene = Scene(Path(launch.world), folder)
    rules = Rules(scene.task())
    task_class = _task_class(rules, scene.path)
    factor = float(launch.gui) if launch.real_time_factor is None else launch.real_time_factor
    tick_s, ticks = edits.set_pace(scene, rules.control_rate, factor)

    read = [at(n, edits.find_sensor, scene, n.word("sensor")) for n in rules.sensor_nodes()]
    names = [task_class.sensors] if isinstance(task_class.sensors, str) else task_class.sensors
    read += [at(rules.node, edits.find_sensor, scene, name) for name in names]
    filming = [_find_camera(scene, launch.camera)] if launch.video else []
    specs = edits.set_sensors(scene, read + filming, tick_s * ticks)
    edits.set_systems(scene, specs.values(), launch.gui)
    edits.drop_controllers(scene, rules.driven_joints())

    anchored = edits.anchored_models(scene)
    count = launch.copies or rules.copies
    shared = [*rules.shared, *([edits.OVERVIEW] if filming and not launch.camera else [])]
    sites = at(rules.node, copies.repeat, scene, count, rules.spacing, shared)
    return PreparedWorld(
        scene.write(),
        tick_s,
        ticks,
        _resets_world(rules, count, specs.values()),
        rules.node,
        task_class,
        sites,
        anchored,
        {part.name: specs[part.name] for part in read},
        filming[0].name if filming else None,
    )


def _resets_world(rules: Rules, count: int, sensors: Iterable[edits.SensorSpec]) -> bool:
    # Gazebo's contact sensors fall silent for good after a reset of the world.
    possible = count == 1 and all(spec.kind != "contact" for spec in sensors)
    if rules.reset_world is None:
        return possible
    wanted = rules.reset_world.word(None) == "true"
    if wanted and not possible:
        raise rules.reset_world.error("cannot be true with several copies or a contact sensor.")
    return wanted


def _find_camera(scene: Scene, name: str | None) -> Part:
    try:
        camera = edits.find_sensor(scene, name or edits.add_overview(scene))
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
