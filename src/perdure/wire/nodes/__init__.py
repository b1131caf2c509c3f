"""Payloads and activity specs of single node types."""
