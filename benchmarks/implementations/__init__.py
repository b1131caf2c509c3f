"""Implementations: context managers that yield a function from a scenario to its output."""
