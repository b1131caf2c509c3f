"""Audit archives: their format, and their verification without a server or an encryption key."""
