"""The tool of the `tools` workload."""

from perdure.functions import tool


@tool(read_only=True)
async def get_record(key: int) -> str:
    """Return the record for `key`."""
    return f"#{key:08x}"
