"""Activities for the edge rules, splitters and extension nodes that cannot run in a workflow."""

from operator import not_

from pydantic import Field

from perdure.core.messages import Message, MessageBundle
from perdure.core.record import Record
from perdure.graph.config.base import Config
from perdure.graph.edges.evaluation import EdgeResult
from perdure.graph.format import Edge, Node, SplitConfig
from perdure.wire.activity_spec import ActivitySpec, ReplyReader
from perdure.wire.templates import TemplateScope


class MessageList(Record):
    items: tuple[Message, ...] = ()


class EdgeList(Config):
    items: tuple[Edge, ...]
    crash_decision: str | None = None
    """A person's choice after `EdgeResults.in_doubt_functions`: `repeat`, `done` or `skip`."""
    call_key: str | None = None
    """The key of the first activity for these edges, from which the idempotency key derives."""
    template_scope: TemplateScope | None = Field(default=None, exclude_if=not_)
    """Set if one of `items` has an expression or a template."""


class EdgeResults(Record):
    by_edge: tuple[tuple[EdgeResult, ...], ...]
    in_doubt_functions: tuple[str, ...] = Field(default=(), exclude_if=not_)
    """The `at_most_once` functions that an earlier attempt may have called."""


class SplitRequest(Record):
    messages: MessageBundle
    only_matches: bool = False
    """If true, a text in which the splitter finds no match produces no units."""


def _simulate_work_node(node: Node, inputs: MessageBundle, read_reply: ReplyReader) -> MessageList:
    return MessageList(items=(Message(role="assistant", text=read_reply().text),))


CHECK_EDGES = ActivitySpec("check_edges", EdgeList, MessageList, EdgeResults, is_local=True)
RUN_EDGE_FUNCTIONS = ActivitySpec(
    "run_edge_functions",
    EdgeList,
    MessageList,
    EdgeResults,
    writes_workspace=True,
    runs_generated_code=True,
)
SPLIT_MESSAGES = ActivitySpec("split", SplitConfig, SplitRequest, MessageList)
RUN_NODE = ActivitySpec(
    "run_node",
    Node,
    MessageBundle,
    MessageList,
    writes_workspace=True,
    simulate=_simulate_work_node,
)
