"""Examines a simulator for the faults that keep a policy from learning. See `check`."""
