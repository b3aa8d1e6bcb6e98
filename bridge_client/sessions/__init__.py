"""The ways in which a client gets its actions and reports its steps."""
