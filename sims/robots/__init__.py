"""Robots with their tasks, and the walking demo."""
