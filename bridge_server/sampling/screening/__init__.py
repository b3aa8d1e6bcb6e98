"""Tells implausible values from real ones, and keeps them out of a run."""
