"""Plays tasks in MuJoCo, with many copies in one process."""
