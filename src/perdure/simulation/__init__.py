"""Runs the real scheduler and node executors on scripted replies, without Temporal."""
