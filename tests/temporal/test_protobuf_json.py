import pytest
from google.protobuf.json_format import MessageToJson, ParseError
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.api.history.v1 import History

from perdure.temporal.protobuf_json import parse_message

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("snake_case", [False, True])
def test_bytes_round_trip_without_a_warning_and_strings_are_unchanged(snake_case):
    payload = Payload(data=bytes(range(256)), metadata={"a+b/c": b"\xfb\xff\xfe"})
    history = History()
    attributes = history.events.add().workflow_execution_started_event_attributes
    attributes.identity = "a+b/c"
    attributes.input.payloads.append(payload)
    attributes.memo.fields["data"].CopyFrom(payload)
    data = MessageToJson(history, preserving_proto_field_name=snake_case)
    assert "+//+" in data
    assert parse_message(data, History()) == history


def test_url_safe_base64_and_unknown_fields_are_accepted():
    parsed = parse_message('{"payloads": [{"data": "-__-", "added": "+"}]}', Payloads())
    assert parsed.payloads[0].data == b"\xfb\xff\xfe"


@pytest.mark.parametrize("data", [b"{", b"\xff", b"3", b'{"payloads": [{"data": 3}]}'])
def test_invalid_input_raises_parse_error(data):
    with pytest.raises(ParseError):
        parse_message(data, Payloads())
