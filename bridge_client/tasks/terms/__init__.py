"""The entries of the task language, each computed for all copies at once."""
