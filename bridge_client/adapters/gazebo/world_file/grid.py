"""Where copies stand: so far apart that they can neither meet nor see each other."""

import math
from dataclasses import dataclass

Point = tuple[float, ...]

# Metres to roam in, between one copy's reach and the next copy.
_LEAST_ROOM, _USUAL_ROOM = 10.0, 100.0
_FLOOR = 1000.0  # DART's "endless" plane ends a little beyond this


@dataclass(frozen=True)
class Site:
    """Where one copy stands, and what its models are called in Gazebo."""

    number: int
    origin: Point
    names: dict[str, str]  # the name in the user's file -> the name of this copy's model

    def rename(self, scoped: str) -> str:
        head, separator, rest = scoped.partition("::")
        return self.names.get(head, head) + separator + rest


@dataclass(frozen=True)
class Extent:
    """A sphere around all of one copy."""

    centre: Point = (0.0, 0.0, 0.0)
    radius: float = 0.0


@dataclass(frozen=True)
class Grid:
    origins: list[Point]
    spacing: float
    centre: Point  # of the first copy
    reach: float  # nothing of another copy's may come so near to it

    @classmethod
    def of(cls, extent: Extent, sight: float, count: int, wanted: float) -> "Grid":
        """`sight` is how far sensors see. `wanted` is the user's spacing, or 0."""
        columns = math.ceil(math.sqrt(count))
        reach = extent.radius + sight
        least = math.ceil(reach + extent.radius)
        if wanted >= least and wanted:
            spacing = wanted
        else:
            spacing = max(least + _LEAST_ROOM, min(least + _USUAL_ROOM, _FLOOR // columns))
        origins = [(spacing * (i % columns), spacing * (i // columns), 0.0) for i in range(count)]
        return cls(list(origins), spacing, extent.centre, reach)

    def intrudes(self, position: Point, own: Point) -> bool:
        """Whether a body of the copy at `own` has come within the reach of another."""
        x, y, z = position[0] - self.centre[0], position[1] - self.centre[1], position[2]
        if math.hypot(x - own[0], y - own[1]) < self.spacing - self.reach:
            return False
        others = (origin for origin in self.origins if origin != own)
        return any(math.dist((x, y, z - self.centre[2]), other) < self.reach for other in others)
