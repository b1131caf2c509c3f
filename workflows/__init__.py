"""The Temporal workflows. All code here is deterministic and performs no I/O."""
