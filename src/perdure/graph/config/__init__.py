"""Base models, and the config sections that several node types use."""
