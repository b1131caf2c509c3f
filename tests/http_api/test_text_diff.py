"""The "What changed" view finds each edit, in long texts too."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perdure.http_api.text_diff import diff_texts

pytestmark = pytest.mark.slow


@given(st.text("ab .\n\r\u2028"), st.text("ab .\n\r\u2028"))
def test_diff_segments_reconstruct_both_texts(before, after):
    segments = diff_texts(before, after)
    assert "".join(text for kind, text in segments if kind != "added") == before
    assert "".join(text for kind, text in segments if kind != "removed") == after


@pytest.mark.parametrize("separator", [" ", "\n\n"])
def test_an_inserted_clause_does_not_hide_a_changed_number(separator):
    rng = random.Random(1)
    clauses = [" ".join(f"w{rng.randrange(900)}" for _ in range(50)) for _ in range(2000)]

    def format_contract(clauses, penalty):
        texts = [*clauses[:-9], f"penalty {penalty} euros", *clauses[-9:]]
        return separator.join(f"{number}. {text}" for number, text in enumerate(texts, 1))

    segments = diff_texts(
        format_contract(clauses, "ten"), format_contract(["a new clause", *clauses], "ninety")
    )
    assert ("removed", "ten ") in segments
    assert ("added", "ninety ") in segments
    assert not any("w" in text for kind, text in segments if kind == "removed")
