"""Starting, resuming, forking and inspecting runs."""
