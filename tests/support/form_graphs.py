"""Graphs for the form tests."""

from support.graphs import chain, human, node

INVOICE_SCHEMA = {
    "type": "object",
    "required": ["vendor", "amount"],
    "properties": {"vendor": {"type": "string"}, "amount": {"type": "number", "minimum": 0}},
}
INVOICE_JSON = '{"vendor": "Acme", "amount": 19.90}'


def build_review_graph(**options):
    """Build a graph whose form starts with the task, and whose output is the form's value."""
    config = {"choices": ["approve", "reject"], "form": INVOICE_SCHEMA} | options
    return chain(human("Review", **config), node("Result", "template", data="{{ data }}"))
