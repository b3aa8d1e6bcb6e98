"""Tests any client against the protocol: python -m bridge_server.conformance -- COMMAND."""
