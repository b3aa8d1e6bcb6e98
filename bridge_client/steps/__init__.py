"""From the calls of a simulator to the protocol's Step."""
