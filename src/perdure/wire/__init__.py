"""The payloads that clients, workflows and activities exchange. All are stored formats."""
