"""A run on disk and on the terminal: its directory, ports, logs and stop conditions."""
