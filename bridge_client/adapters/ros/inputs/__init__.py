"""What the node hears, and how old that is."""
