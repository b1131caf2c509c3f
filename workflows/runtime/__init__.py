"""The base workflow and the state that its steps share."""
