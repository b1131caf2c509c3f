"""File locks and external executables."""
