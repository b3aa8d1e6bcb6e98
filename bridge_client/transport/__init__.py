"""The client's gRPC connection."""
