"""Persistent storage for the data that does not belong in workflow history."""
