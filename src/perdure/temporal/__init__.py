"""The data converter, payload codec, RPC retries and history reading."""
