"""Reads a project's `.env` file."""

import io
import os
from functools import lru_cache
from pathlib import Path

from dotenv import dotenv_values

from perdure.core.text import decode_text
from perdure.errors import Invalid


def read_dotenv(project: Path) -> dict[str, str]:
    """Return the variables in `.env`, if it exists. Raises `Invalid` if it is unreadable."""
    file = project / ".env"
    if not file.is_file():
        return {}
    try:
        return dict(_parse_dotenv(file, file.read_bytes()))
    except OSError as error:
        raise Invalid(f"{file} cannot be read: {error.strerror}") from None


@lru_cache(8)  # Every activity reads the file.
def _parse_dotenv(file: Path, data: bytes) -> dict[str, str]:
    values = dotenv_values(stream=io.StringIO(decode_text(data, file.name)), interpolate=False)
    for name, value in values.items():
        if "=" in name or "\0" in f"{name}{value}":
            raise Invalid(f"{file}: {name!r} has a character that no variable may hold; retype it")
    return {name: value for name, value in values.items() if value is not None}


def load_environment(project: Path) -> dict[str, str]:
    """Return the variables in `.env`, overridden by the process environment."""
    return {**read_dotenv(project), **os.environ}
