"""All that depends on RLlib. The rest of the server loads it only when it is needed."""

import os

# Ray reads these as it is imported. Left alone, it probes an outside address to learn its own,
# binds the LAN interface, and reports usage.
if "RAY_ADDRESS" not in os.environ:
    os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
