"""JSON path and regex splitters."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perdure.errors import StepError
from perdure.graph.config import patterns
from perdure.graph.edges.splitters import JsonPathSplitter, RegexSplitter


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        ("$.items[*]", '{"items": ["a", {"é": 1}]}', ["a", '{"é": 1}']),
        ("items", 'Here:\n```json\n{"items": ["```py\\nx\\n```"]}\n```\nDone', ["```py\nx\n```"]),
        ("items", '```json{"items": [1]}```', ["1"]),
        ("items", '{"items": []}', []),
        ("items", '{"items": [true, null]}', ["true", "null"]),
        ("rows.1.name", '{"rows": [0, {"name": "b"}]}', ["b"]),
        ("rows[*].name", '{"rows": [{"name": "a"}, {"name": "b"}]}', ["a", "b"]),
        ("", "[1, 2]", ["1", "2"]),
    ],
)
def test_json_path_splitter_returns_the_selected_values(path, text, expected):
    assert JsonPathSplitter(json_path=path).parts(text) == expected


@pytest.mark.parametrize(("text", "cause"), [("prose", "is not JSON"), ("{}", "has no 'items'")])
def test_missing_key_or_non_json_input_is_an_error(text, cause):
    splitter = JsonPathSplitter(json_path="items")
    assert splitter.parts(text) is None
    with pytest.raises(StepError, match=cause):
        splitter.fallback(text)


JSON_VALUES = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda children: st.lists(children) | st.dictionaries(st.sampled_from("a0*"), children),
    max_leaves=8,
)


@given(
    st.lists(st.sampled_from(["a", "0", "*", "[*]", "$"])).map(".".join),
    st.text("`json\n[{") | JSON_VALUES.map(json.dumps),
)
def test_json_path_splitter_never_raises(path, text):
    parts = JsonPathSplitter(json_path=path).parts(text)
    assert parts is None or all(isinstance(part, str) for part in parts)


def test_too_deeply_nested_json_is_treated_as_non_json():
    assert JsonPathSplitter(json_path="").parts("[" * 200_000) is None


def test_regex_timeout_error_names_the_pattern(monkeypatch):
    monkeypatch.setattr(patterns, "REGEX_TIMEOUT_SECONDS", 0.05)
    with pytest.raises(StepError, match=r"'\(a\|aa\)\+\$' ran for"):
        RegexSplitter(pattern="(a|aa)+$").parts("a" * 80 + "!")
