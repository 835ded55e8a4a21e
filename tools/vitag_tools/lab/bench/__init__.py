"""What `vitag bench` measures. Each module has a `measure` that yields rows of one table."""
