"""Each adapter plays one kind of simulator, and is a subcommand of bridge-client."""
