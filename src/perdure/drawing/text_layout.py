"""Truncates and wraps text to a width in cells. A CJK character occupies two cells."""

from rich.cells import cell_len, chop_cells, set_cell_size


def truncate_text(text: str, width: int) -> str:
    """Return `text` as one line of printable characters, at most `width` cells wide."""
    line = " ".join("".join(char if char.isprintable() else " " for char in text[:1000]).split())
    return line if cell_len(line) <= width else set_cell_size(line, width - 1).rstrip() + "…"


def wrap_text(text: str, width: int, max_lines: int) -> list[str]:
    """Return at most `max_lines` lines of `width` cells. The last line is truncated."""
    lines: list[str] = []
    for word in truncate_text(text, 1000).split():
        if lines and cell_len(f"{lines[-1]} {word}") <= width:
            lines[-1] += f" {word}"
        else:
            lines += chop_cells(word, width)
    last_line = " ".join(lines[max_lines - 1 :])
    return lines[: max_lines - 1] + ([truncate_text(last_line, width)] if last_line else [])
