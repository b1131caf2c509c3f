"""Writes edited text back in the encoding and with the line endings of the original file."""

import codecs
import re
from collections import Counter
from difflib import SequenceMatcher

from perdure.core.text import detect_encoding
from perdure.errors import Invalid

_LINE_PATTERN = re.compile(r"([^\r\n]*)(\r\n?|\n)|([^\r\n]+)")


def encode_like(original: bytes, text: str) -> bytes:
    """Encode `text` as an edit of the file content `original`.

    The encoding, byte order and byte-order mark are kept. Each unchanged line keeps its line
    ending, and new lines get the most frequent one.

    Raises:
        Invalid: The original's legacy encoding cannot represent a character of `text`.
    """
    encoding = detect_encoding(original)
    text = _restore_line_endings(original.decode(encoding), text.removeprefix("\ufeff"))
    if encoding in ("utf-16", "utf-32"):  # these codecs would write the machine's byte order
        is_big_endian = original.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE))
        encoding, text = f"{encoding}-{'be' if is_big_endian else 'le'}", f"\ufeff{text}"
    try:
        return text.encode(encoding)
    except UnicodeEncodeError as error:
        raise Invalid(
            f"the file's encoding, {encoding}, has no character {text[error.start]!r}; remove the "
            "character, or convert the file to UTF-8"
        ) from None


def _restore_line_endings(original: str, text: str) -> str:
    old_lines, old_endings = _split_lines(original)
    new_lines, new_endings = _split_lines(text)
    ending_counts = Counter(filter(None, old_endings))
    endings = [max(ending_counts, key=ending_counts.__getitem__, default="\n")] * len(new_lines)
    if len(ending_counts) > 1:
        for block in SequenceMatcher(None, old_lines, new_lines).get_matching_blocks():
            for offset in range(block.size):
                endings[block.b + offset] = old_endings[block.a + offset] or endings[0]
    return "".join(
        line + (ending if has_ending else "")
        for line, ending, has_ending in zip(new_lines, endings, new_endings, strict=True)
    )


def _split_lines(text: str) -> tuple[list[str], list[str]]:
    """Return the lines and their endings. Only the last ending can be empty."""
    matches = _LINE_PATTERN.findall(text)
    return [line or last_line for line, _, last_line in matches], [match[1] for match in matches]
