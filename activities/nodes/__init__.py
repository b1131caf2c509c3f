"""The activities of single node types."""
