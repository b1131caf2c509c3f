"""The requests and responses of the `http` node."""
