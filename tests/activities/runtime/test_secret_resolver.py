"""Copies of an activity context share the secrets that they have resolved."""

from copy import replace

from perdure.graph.secrets import format_reference


def test_a_copied_context_redacts_what_the_original_resolved(tool_harness):
    tool_harness.environment["GREETING"] = "plain-looking-value"
    context = tool_harness.create_context()
    assert context.secrets.redact("plain-looking-value") == "plain-looking-value"
    context.secrets.resolve(format_reference("GREETING"))
    assert replace(context, attempt=2).secrets.redact("plain-looking-value") == "[redacted]"
