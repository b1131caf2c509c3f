"""The activity context, registry and deduplication."""
