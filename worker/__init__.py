"""The Temporal plugin, worker processes and the embedded server."""
