"""A simulation scripts events, and advances its virtual clock for timers."""

import json

import pytest

import perdure
from perdure.errors import Invalid
from support.error_graphs import build_handled_graph
from support.graphs import chain, node

SCHEMA = {"type": "object", "required": ["amount"], "properties": {"amount": {"type": "number"}}}
PAYMENT = node("Wait", "wait", event="paid", timeout="30d", schema=SCHEMA)


@pytest.fixture
def simulate(isolated_project):
    return lambda content, task="task", **replies: perdure.simulate(
        isolated_project.write_file(content), task, replies=replies
    )


def test_the_reply_is_the_event_data(simulate):
    assert simulate(chain(PAYMENT), Wait={"data": {"amount": 5}}).output == '{"amount": 5}'
    assert "amount" in json.loads(simulate(chain(PAYMENT)).output)
    with pytest.raises(Invalid, match="'schema' of 'Wait'"):
        simulate(chain(PAYMENT), Wait={"data": {"amount": "5"}})


def test_a_reply_after_the_timeout_crosses_the_error_edge(simulate):
    result = simulate(build_handled_graph(PAYMENT), Wait={"after": "31d"})
    assert json.loads(result.output)["code"] == "timeout"


@pytest.mark.parametrize(("timeout", "expected_status"), [("2d", "paused"), ("4d", "completed")])
def test_a_timer_advances_the_clock(simulate, timeout, expected_status):
    content = chain(node("Wait", "wait", duration="3d") | {"timeout": timeout})
    assert simulate(content).status == expected_status


@pytest.mark.parametrize(
    ("config", "task", "expected_error"),
    [
        ({"until": "{{ text }}"}, "2030-01-01", "'until' must be an ISO time with a zone"),
        ({"event": "paid", "key": "{{ text }}"}, " ", "'key' must have 1 to 256 characters"),
    ],
)
def test_an_invalid_template_result_fails_the_step(simulate, config, task, expected_error):
    error = json.loads(simulate(build_handled_graph(node("Wait", "wait", **config)), task).output)
    assert error["code"] == "expression_error"
    assert expected_error in error["message"]


@pytest.mark.parametrize(
    ("config", "expected_error"),
    [
        ({}, "exactly one of"),
        ({"duration": "1s", "event": "paid"}, "exactly one of"),
        ({"duration": "1s", "key": "a"}, "'key' requires 'event'"),
        ({"duration": 1e30}, "duration"),
        ({"until": "2030-01-01T00:00"}, "ISO time with a zone"),
        ({"event": "paid", "key": "{{ text"}, "valid template"),
        ({"event": "paid", "schema": {"type": "money"}}, "not a JSON Schema"),
    ],
)
def test_an_invalid_config_does_not_load(simulate, config, expected_error):
    with pytest.raises(Invalid, match=expected_error):
        simulate(chain(node("Wait", "wait", **config)))
