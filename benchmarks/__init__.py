"""Benchmarks of Perdure and baseline implementations. Run with `python -m benchmarks`."""
