"""Conditions, processors, splitters and edge evaluation."""
