"""The embedded Temporal server and its local workers."""
