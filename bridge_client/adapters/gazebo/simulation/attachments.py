"""Fixes models to links, and lets them go, through Gazebo's DetachableJoint system."""

from collections.abc import Mapping

from bridge_client.adapters.gazebo.simulation.sensors import Feeds
from bridge_client.adapters.gazebo.world_file.grid import Site
from bridge_client.adapters.gazebo.world_file.needs import attachment_topic


class Attachments:
    """Those of one copy. Each is known by the root link of the model that is held."""

    def __init__(self, feeds: Feeds, site: Site, holders: Mapping[str, str]) -> None:
        self.wanted = dict.fromkeys(holders, False)
        self._feeds = feeds
        self._attached = dict.fromkeys(holders, True)  # The system begins by attaching.
        self._senders = {
            (held, end == "attach"): feeds.advertise(attachment_topic(site, holders, held, end))
            for held in holders
            for end in ("attach", "detach")
        }

    def release(self) -> None:
        self.wanted = dict.fromkeys(self.wanted, False)

    def send(self) -> None:
        """The next tick attaches before it moves anything, and detaches afterwards."""
        if self.wanted != self._attached:
            for held, wanted in self.wanted.items():
                if wanted != self._attached[held]:
                    self._senders[held, wanted]()
            self._attached = dict(self.wanted)
            self._feeds.flush()
