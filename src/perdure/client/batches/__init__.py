"""Runs that start from the rows of a sheet."""
