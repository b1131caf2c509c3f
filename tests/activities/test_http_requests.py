"""Rendering and encoding of an http node's request. Nothing is sent."""

import pytest
from pydantic import ValidationError

from perdure.activities.http.request import build_http_request, render_http_request
from perdure.expressions.errors import ExpressionError
from perdure.graph.nodes.http import HttpNode

ORIGIN = "https://erp.example"


def build_request(value, **config):
    rendered = render_http_request(HttpNode(**config), {"text": value}, lambda _: ORIGIN)
    return build_http_request(rendered, "clé")


def test_a_value_in_the_url_is_percent_encoded():
    request = build_request("../a?b#c@%2F", url=ORIGIN + "/v/{{ text }}/x?q={{ text }}")
    encoded = "..%2Fa%3Fb%23c%40%252F"
    assert str(request.url) == f"{ORIGIN}/v/{encoded}/x?q={encoded}"


def test_query_extends_the_query_of_the_url():
    query = {"q": "{{ text }}", "tag": [1, True], "omitted": None}
    request = build_request("a&b=c d", url=ORIGIN + "/?page=2", query=query)
    assert request.url.query == b"page=2&q=a%26b%3Dc%20d&tag=1&tag=true"


@pytest.mark.parametrize("value", ["", ".", ".."])
def test_a_value_cannot_remove_a_path_segment(value):
    with pytest.raises(ExpressionError, match="url: a value cannot make a path segment"):
        build_request(value, url=ORIGIN + "/v/{{ text }}/x")


def test_a_value_cannot_extend_a_host_that_is_a_credential():
    with pytest.raises(ExpressionError, match="cannot set the scheme, host or port"):
        build_request(".other.example", url="${secret:URL}{{ text }}/x")


def test_a_value_cannot_add_a_header():
    with pytest.raises(ExpressionError, match=r"headers\.X-Note: the value has a line break"):
        build_request("a\r\nX-Role: admin", url=ORIGIN, headers={"X-Note": "{{ text }}"})


def test_headers_are_utf8_and_override_the_defaults():
    headers = {"X-Note": "{{ text }}", "content-type": "text/csv"}
    request = build_request("é", url=ORIGIN, headers=headers, body="{{ text }}")
    assert {(b"X-Note", "é".encode()), (b"Idempotency-Key", "clé".encode())} < {
        *request.headers.raw
    }
    assert (request.headers["Content-Type"], request.content) == ("text/csv", "é".encode())


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"url": "{{ text }}"}, "cannot set the scheme"),
        ({"url": "https://{{ text }}.example/"}, "cannot set the scheme"),
        ({"url": "erp.example/x"}, "must start with http"),
        ({"headers": {"a b": "c"}}, "not a valid header name"),
        ({"headers": {"Content-Length": "1"}}, "computed from the body"),
        ({"json": {}, "body": "a"}, "either 'json' or 'body'"),
    ],
)
def test_an_invalid_config_is_rejected(config, expected):
    with pytest.raises(ValidationError, match=expected):
        HttpNode(**{"url": ORIGIN} | config)
