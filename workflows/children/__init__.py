"""Starting, tracking and signalling child workflows."""
