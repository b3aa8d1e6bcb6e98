"""What one call hands in."""

from collections.abc import Sequence

from bridge_client.steps.records import Lane, Record
from bridge_client.steps.rows import Packed
from bridge_client.wire import messages
from bridge_client.wire.layout import Columns

# Room for a Start, a Join and a reward, or for a Start and the framing of a state or an End.
_ENTRY_BYTES = 64


class PendingRows:
    """What one call adds to a Step. All of it has been checked."""

    __slots__ = ("ends", "rewards", "rows", "states")

    def __init__(
        self, rows: Sequence[Packed] = (), ends: dict[Record, messages.End] | None = None
    ) -> None:
        self.rows = rows
        self.ends = ends or {}
        self.rewards: dict[Lane, float] = {}
        self.states: dict[Record, Columns] = {}

    def size(self) -> int:
        """The most bytes that it takes on the wire."""
        size = 0
        for packed in self.rows:
            size += packed.size
        if self.rewards or self.states or self.ends:
            size += _ENTRY_BYTES * (len(self.rewards) + len(self.states) + len(self.ends))
            size += sum(lane.name_bytes() for lane in self.rewards)
            size += sum(column.nbytes for columns in self.states.values() for column in columns)
            size += sum(end.ByteSize() for end in self.ends.values())
        return size
