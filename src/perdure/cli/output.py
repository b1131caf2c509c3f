"""Standard output and standard error of the commands, as text or JSON, and their exit codes."""

import io
import json
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

lazy from pydantic_core import to_jsonable_python
lazy from rich.cells import cell_len

EXIT_CODES = {
    **dict.fromkeys(("completed", "valid", "running"), 0),
    **{"failed": 1, "invalid": 2, "waiting": 3, "incomplete": 4, "paused": 5, "cancelled": 6},
}
EXIT_CODE_INTERRUPTED = 130
_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_EMPTY_RESULT: dict[str, Any] = {"run_id": None, "output": None, "steps": {}, "requests": []}

_is_json_mode = False
_stdout = sys.stdout


def configure_output(as_json: bool) -> None:
    """Switch both streams to UTF-8. With `as_json`, reserve standard output for the result."""
    global _is_json_mode
    _is_json_mode = as_json
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    if as_json:
        sys.stdout = sys.stderr  # a user's function may print while it is imported


def is_json_mode() -> bool:
    return _is_json_mode


def escape_control_characters(text: str) -> str:
    """Escape control and bidirectional characters, so that `text` cannot control the terminal."""
    return _CONTROL_CHARACTER_PATTERN.sub(
        lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n")
    )


def print_progress(text: str) -> None:
    """Print a progress message, warning or hint to standard error."""
    print(escape_control_characters(text), file=sys.stderr, flush=True)


def print_result(result: dict[str, Any], text: str | None = None) -> None:
    """Print the command's result to standard output: `result` in JSON mode, otherwise `text`."""
    if _is_json_mode:
        print(json.dumps(result, default=_convert_to_jsonable), file=_stdout, flush=True)
    elif text:
        print(escape_control_characters(text).removesuffix("\n"), file=_stdout, flush=True)


def print_error(status: str, error: str) -> int:
    """Print `error`, and return the exit code of `status`."""
    if _is_json_mode:
        with suppress(OSError):  # standard output may be what failed
            print_result({**_EMPTY_RESULT, "status": status, "error": error})
            return EXIT_CODES[status]
    print_progress(error)
    return EXIT_CODES[status]


def print_valid_result(text: str, **fields: Any) -> None:
    print_result({**_EMPTY_RESULT, "status": "valid", "error": None, **fields}, text)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Format `rows` in columns aligned by display width, with one line for each row."""
    lines = [
        [" ".join(escape_control_characters(str(cell)).split()) for cell in row]
        for row in (headers, *rows)
    ]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    padded_lines = (
        "  ".join(
            cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)
        )
        for line in lines
    )
    return "\n".join(line.rstrip() for line in padded_lines)


def _convert_to_jsonable(value: Any) -> Any:
    return to_jsonable_python(value)
