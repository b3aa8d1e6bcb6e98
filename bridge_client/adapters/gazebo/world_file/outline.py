"""What a world's files say, and Gazebo's bindings do not."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from bridge_client.adapters.gazebo.world_file import copies, needs, plugins, sensors, urdf
from bridge_client.adapters.gazebo.world_file.mimics import Mimic
from bridge_client.adapters.gazebo.world_file.scene import Scene


@dataclass(frozen=True)
class Outline:
    world_joints: dict[str, str]  # each joint of the world itself -> the model that it carries
    floors: set[str]  # the models with a plane
    shape_reaches: dict[str, float]  # by link
    half_sizes: dict[tuple[str, str], list[float] | None]  # by link and collision
    meshed: set[str]  # the links whose size only Gazebo can tell
    mimics: Mapping[str, Mimic]  # those that the physics engine leaves to us
    # The names of a URDF that Gazebo's conversion has changed.
    merged_links: dict[str, tuple[str, list[list[float]]]]
    collision_owners: dict[tuple[str, str], str]  # (link, collision) -> its link in the URDF
    own_centres: dict[str, list[float]]  # of each link's mass, without those merged into it
    sensor_aliases: dict[str, str]
    # Which ways to copy and reset are worth a probe.
    has_plugins: bool
    unknown: list[str]
    survives_world_reset: bool
    against_copies: str

    @classmethod
    def of(cls, scene: Scene, shared: Collection[str], mimics: Mapping[str, Mimic]) -> "Outline":
        """To be called before the world is copied."""
        collisions = scene.parts("collision")
        shapes = ("geometry/mesh", "geometry/heightmap", "geometry/polyline")
        return cls(
            world_joints={
                joint.get("name", ""): joint.findtext("child", "").strip().partition("::")[0]
                for joint in scene.world.findall("joint")
            },
            floors={part.name.partition("::")[0] for part in copies.planes(scene)},
            shape_reaches=copies.shape_reaches(scene),
            half_sizes=copies.half_sizes(scene),
            meshed={p.scope for p in collisions if any(p.node.findall(tag) for tag in shapes)},
            mimics=mimics,
            merged_links=scene.merged_links(),
            collision_owners={
                (part.scope, part.node.attrib["name"]): needs.own_link(part)
                for part in collisions
                if urdf.OWN_LINK in part.node.attrib
            },
            own_centres={
                part.name: part.node.numbers(urdf.OWN_INERTIAL)[1:4]
                for part in [*scene.parts("link"), *scene.parts("frame")]
                if urdf.OWN_INERTIAL in part.node.attrib
            },
            sensor_aliases=sensors.aliases(scene),
            has_plugins=bool(plugins.active(scene) or scene.opaque()),
            unknown=plugins.unknown(scene),
            survives_world_reset=plugins.survives_world_reset(scene),
            against_copies=copies.obstacle(scene, shared),
        )
