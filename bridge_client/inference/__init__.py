"""Runs a policy's ONNX file."""
