"""Episodes as Parquet files. docs/demonstrations.md has the format."""
