"""From an algorithm's name, settings and spaces to RLlib's config."""
