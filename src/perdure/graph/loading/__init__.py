"""Loads and validates a YAML graph file, and produces an immutable plan."""
