"""One model client for each provider."""
