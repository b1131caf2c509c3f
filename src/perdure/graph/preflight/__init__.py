"""Static analysis of a loaded graph: warnings and bounds on its model calls."""
