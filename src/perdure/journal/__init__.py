"""Read models that are derived from the events of a run's journal."""
