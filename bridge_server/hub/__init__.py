"""Checks what clients send, and holds it for a consumer. It knows neither gRPC nor Ray."""
