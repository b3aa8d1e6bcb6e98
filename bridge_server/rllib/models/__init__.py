"""The default networks, RLModules and action distributions."""
