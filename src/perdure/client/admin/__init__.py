"""Diagnostics, pruning, the operator token and the payload codec."""
