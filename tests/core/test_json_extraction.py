"""Extraction of the JSON value from a reply."""

import pytest

from perdure.core.structured_output import extract_valid_json

VALUE = '{"n": 1}'


@pytest.mark.parametrize(
    "template",
    [
        "%s",
        "Here it is: ```json\n%s\n``` Anything else?",
        "Here: ```json %s``` Done.",
        "```%s```",
        "1. Result:\r\n   ```JSON\r\n   %s\r\n   ```\r\n2. See [1] and {braces}.",
        "~~~json\n%s\n~~~",
        "````json\n%s\n````",
        '```python\nprint({"a": 2})\n```\nIt gives:\n```\n%s\n```\nRun:\n```sh\nls\n```',
        '```json\n%s\n```\nAgain:\n```json\n{ "n":1 }\n```',
        "```json\n%s\n```\nI used a ```json fence, as asked.",
        "```\nnot JSON\n```\n```json\n%s\n```",
    ],
)
def test_text_around_the_fence_is_ignored(template):
    assert extract_valid_json(template % VALUE, {"type": "object"}) == VALUE


@pytest.mark.parametrize(
    "value", ['{"code": "```json\\n[1]\\n```"}', "[1, 2]", "true", '"on"', "7"]
)
@pytest.mark.parametrize("template", ["%s", "Result:\n```json\n%s\n```\nDone.", "```\n%s\n```"])
def test_any_json_value_is_extracted_unchanged(template, value):
    assert extract_valid_json(template % value, {}) == value


@pytest.mark.parametrize(
    "second_candidate", ['```json\n{"n": 2}\n```', '```\n{"n": true}\n```', 'Correction: {"n": 2}']
)
def test_two_different_candidates_are_rejected(second_candidate):
    with pytest.raises(ValueError, match="2 different JSON values"):
        extract_valid_json(f"```json\n{VALUE}\n```\n{second_candidate}", {})


@pytest.mark.parametrize(
    "text",
    [
        f'```json\n{VALUE}\n```\nCorrection:\n```json\n{{"n": 2,}}\n```',
        f'```json\n{VALUE}\n{{"n": 2}}\n```',
        f"I cannot confirm {VALUE}.",
        '```json\n{"n": NaN}\n```',
    ],
)
def test_invalid_json_is_rejected(text):
    with pytest.raises(ValueError, match="not JSON"):
        extract_valid_json(text, {})
