"""The scheduler, its state, the graph layout and fan-out. No I/O."""
