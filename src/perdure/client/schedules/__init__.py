"""Runs that start on a Temporal schedule."""
