"""The server's gRPC port, and the simulators that it launches."""
