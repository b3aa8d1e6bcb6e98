"""All that depends on RLlib. The rest of the server loads it only when it is needed."""

import os
import sys

# Left alone, Ray probes an outside address to learn its own, binds the LAN interface, and reports
# usage. This is done here for a Ray that Tune starts by itself.
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
if "RAY_ADDRESS" not in os.environ and "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER" not in os.environ:
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    if "ray" in sys.modules:
        from bridge_server.rllib.compat.ray_processes import stay_on_loopback

        stay_on_loopback()
