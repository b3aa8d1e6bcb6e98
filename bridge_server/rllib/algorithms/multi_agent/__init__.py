"""Algorithms that train an episode's agents as one team."""
