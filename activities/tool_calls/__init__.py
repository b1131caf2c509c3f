"""Discovery and dispatch of tool calls."""
