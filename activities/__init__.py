"""Everything that touches the outside: models, code, files and user functions."""
