"""The HTTP API and the web UI. They use the client, and run in their own process."""
