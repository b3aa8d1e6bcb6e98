"""Runs modules on the sampler's rows, and makes chunks of the steps."""
