"""The node executors. They use only `StepContext`, so they run on Temporal and in simulations."""
