"""Merging, validating and comparing the values of a form."""

import json

import pytest

from perdure.errors import Invalid
from perdure.graph.form_values import (
    MAX_DATA_BYTES,
    format_form_changes,
    merge_form_data,
    validate_form_value,
)

SCHEMA = json.dumps(
    {
        "type": "object",
        "required": ["amount"],
        "properties": {
            "amount": {"type": "number", "multipleOf": 0.01},
            "count": {"type": "integer"},
            "due": {"type": "string", "format": "date"},
            "note": {"type": ["string", "null"]},
            "address": {"$ref": "#/$defs/address"},
            "lines": {"type": "array", "items": {"type": "number"}},
        },
        "$defs": {
            "address": {
                "additionalProperties": False,
                "properties": {"city": {"type": "string"}, "zip": {"type": "string"}},
            }
        },
    }
)


@pytest.mark.parametrize(
    ("value", "data", "expected"),
    [
        (
            '{"amount": 19.90}',
            '{"count": 12345678901234567890}',
            '{"amount": 19.90, "count": 12345678901234567890}',
        ),
        ('{"amount": 5}', '{"amount": 5.0}', '{"amount": 5}'),
        ('{"count": 1}', '{"count": true}', '{"count": true}'),
        ('{"lines": [1, 2]}', '{"lines": [3]}', '{"lines": [3]}'),
        (
            '{"address": {"city": "A", "zip": "1"}}',
            '{"address": {"zip": "2"}}',
            '{"address": {"city": "A", "zip": "2"}}',
        ),
        ('{"due": "x", "note": "y"}', '{"due": null, "note": null}', '{"note": null}'),
        (
            '{"address": {"zip": "1", "x": 1}}',
            '{"address": {"zip": null, "x": null}}',
            '{"address": {}}',
        ),
    ],
)
def test_data_is_merged_into_the_value(value, data, expected):
    assert merge_form_data(SCHEMA, value, data) == expected


def test_complete_data_replaces_the_value():
    assert merge_form_data(SCHEMA, '{"a": 1, "b": 2}', '{"a": 1}', is_complete=True) == '{"a": 1}'


@pytest.mark.parametrize(
    ("data", "expected_error"),
    [
        ("{amount: 5}", "not JSON"),
        ('{"amount": NaN}', "not JSON"),
        ("[1]", "must be a JSON object"),
        ('{"amout": 5}', "did you mean 'amount'"),
        pytest.param(json.dumps({"note": "x" * MAX_DATA_BYTES}), "exceeds", id="oversized"),
    ],
)
def test_malformed_data_is_rejected(data, expected_error):
    with pytest.raises(Invalid, match=expected_error):
        merge_form_data(SCHEMA, "{}", data)


@pytest.mark.parametrize(
    ("value", "expected_error"),
    [
        ("{}", "'amount' is a required property"),
        ('{"amount": 1.005}', "^amount: 1.005 is not a multiple of 0.01"),
        ('{"amount": 19.99, "count": 2.0, "lines": [1, "2"]}', r"^lines\[1\]: '2' is not of type"),
        ('{"amount": 1, "due": "2027-13-01", "count": 1.5}', "^count: .*; due: "),
    ],
)
def test_validation_names_each_invalid_field(value, expected_error):
    with pytest.raises(Invalid, match=expected_error):
        validate_form_value(SCHEMA, value)


def test_changes_list_added_removed_and_changed_fields():
    changes = format_form_changes('{"a": {"b": 1.50}, "c": [1]}', '{"a": {"b": 2}, "d e": "\\n"}')
    assert changes.splitlines() == [
        "a.b: 1.50 → 2",
        "c: [1] → (absent)",
        '["d e"]: (absent) → "\\n"',
    ]
