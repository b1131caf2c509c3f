"""The executor of the agent node."""
