"""Searches over settings with Ray Tune: `bridge-server tune` and BridgeTrainable."""
