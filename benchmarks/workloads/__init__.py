"""Workloads: async generators that take a `BenchmarkConfig` and yield `ResultRow` objects."""
