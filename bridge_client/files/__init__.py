"""Reads the files that users write, for the client and for the server."""
