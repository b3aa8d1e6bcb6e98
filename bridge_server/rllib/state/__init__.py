"""What a trainer starts from, and what it saves."""
