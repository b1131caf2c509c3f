"""Project operations that need no Temporal server."""
