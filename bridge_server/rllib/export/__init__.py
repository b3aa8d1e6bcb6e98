"""A run's policies as one ONNX file. docs/export.md holds the file's contract."""
