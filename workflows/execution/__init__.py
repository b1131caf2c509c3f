"""The graph interpreter, steps, routing and fan-out."""
