"""Computes the differences between two texts."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Literal

lazy from rapidfuzz.distance import Levenshtein

DiffSegment = tuple[Literal["same", "removed", "added"], str]
_MAX_COMPARISONS = 20_000_000_000
"""The running time grows with the token count times the edit count. This takes a few seconds."""
_TOKEN_PATTERNS = (re.compile(r"\w+ ?|\s+|."), re.compile(r"[^\n]*\n|[^\n]+"))
"""Words, and lines for texts whose words would exceed `_MAX_COMPARISONS`."""


def diff_texts(before: str, after: str) -> list[DiffSegment]:
    """Return the segments that are unchanged, only in `before` or only in `after`, in order."""
    segments: list[DiffSegment] = []
    for old_text, new_text in _align_texts(before, after):
        if old_text == new_text:
            segments.append(("same", new_text))
        else:
            segments += [("removed", old_text), ("added", new_text)]
    return [segment for segment in segments if segment[1]]


def _align_texts(before: str, after: str) -> Iterator[tuple[str, str]]:
    for pattern in _TOKEN_PATTERNS:
        old_tokens, new_tokens = pattern.findall(before), pattern.findall(after)
        token_count = max(len(old_tokens), len(new_tokens), 1)
        max_edits = _MAX_COMPARISONS // token_count
        # RapidFuzz compares strings by hash, and ids cannot collide.
        ids: dict[str, int] = {}
        old_ids, new_ids = (
            [ids.setdefault(token, len(ids)) for token in tokens]
            for tokens in (old_tokens, new_tokens)
        )
        edit_count = Levenshtein.distance(old_ids, new_ids, score_cutoff=max_edits, score_hint=64)
        if edit_count <= max_edits:
            opcodes = Levenshtein.opcodes(old_ids, new_ids, score_hint=edit_count)
            for _, group in groupby(opcodes, key=lambda opcode: opcode.tag == "equal"):
                first, last = (run := list(group))[0], run[-1]
                yield (
                    "".join(old_tokens[first.src_start : last.src_end]),
                    "".join(new_tokens[first.dest_start : last.dest_end]),
                )
            return
    yield before, after
