"""Plays a task on a co-simulation unit of the Functional Mock-up Interface, through FMPy."""
