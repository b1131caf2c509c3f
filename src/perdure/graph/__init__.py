"""The graph file format and its semantics. This package does not depend on Temporal."""
