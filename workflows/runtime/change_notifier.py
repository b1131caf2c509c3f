"""Wakes a workflow's main loop when its state has changed."""


class ChangeNotifier:
    """A component calls `notify_change` from its own mutators, and never for another component."""

    def __init__(self) -> None:
        self._change_count = 0

    @property
    def change_count(self) -> int:
        """The number of notifications so far. Compare two readings to detect a change."""
        return self._change_count

    def notify_change(self) -> None:
        self._change_count += 1
