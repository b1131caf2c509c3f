"""Forms in a simulation."""

import json

import pytest

import perdure
from support.form_graphs import INVOICE_JSON, build_review_graph


@pytest.fixture
def simulate_review(isolated_project):
    def simulate_review(task, reply, **options):
        path = isolated_project.write_file(build_review_graph(**options))
        return perdure.simulate(path, task, replies={"Review": reply})

    return simulate_review


@pytest.mark.parametrize(
    ("reply", "expected_output"),
    [
        (None, INVOICE_JSON),
        ("approve", INVOICE_JSON),
        ({"data": {"amount": 5}}, '{"vendor": "Acme", "amount": 5}'),
        ({"choice": "reject", "data": {"amount": -1}}, '{"vendor": "Acme", "amount": -1}'),
        ({"choice": "approve", "data": {"amount": 5}, "after": "2d"}, INVOICE_JSON),
    ],
)
def test_a_reply_edits_the_form(simulate_review, reply, expected_output):
    result = simulate_review(INVOICE_JSON, reply, timeout="1d", on_timeout="reject")
    assert result.output == expected_output


def test_an_invalid_approval_names_the_node_and_the_field(simulate_review):
    with pytest.raises(perdure.Invalid, match="'Review' is invalid: amount"):
        simulate_review(INVOICE_JSON, {"choice": "approve", "data": {"amount": -1}})


def test_a_placeholder_fills_an_invalid_form(simulate_review):
    assert json.loads(simulate_review("task", None).output).keys() == {"vendor", "amount"}


def test_a_form_must_be_a_json_schema(simulate_review):
    with pytest.raises(perdure.Invalid, match=r"form.*is not a JSON Schema"):
        simulate_review("task", None, form={"type": "money"})
