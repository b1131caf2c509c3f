"""Schemas, argument validation and results of user-defined function tools."""

import asyncio
import sys

import pytest

from perdure.activities.tool_calls.function_tools import call_function

TOOL_FILE = "functions/function_calling/mine.py"


async def test_schemas_come_from_type_hints_and_docstrings(tool_harness):
    tool_harness.write_file(
        TOOL_FILE,
        '''
        from __future__ import annotations
        import enum
        from typing import Annotated, Optional
        from perdure.functions import tool
        from utils.function_catalog import ParamMeta

        class Size(enum.Enum):
            BIG = "big"

        @tool(at_most_once=True)
        async def order(json: Annotated[str, ParamMeta(description="What", enum=["a"])],
                        price: float | None, size: Size, loose, odd: Missing = None,
                        tags: Optional[list[int]] = None, count: int = 1, _context=None):
            """Order a
            thing.

            Args:
                count: How many.
            """
            return [json, price, size.name, loose, count]
        ''',
    )
    spec = tool_harness.load_catalog().tools["order"].spec
    assert (spec.description, spec.at_most_once) == ("Order a thing.", True)
    assert spec.parameters == {
        "type": "object",
        "required": ["json", "size", "loose"],
        "properties": {
            "json": {"type": "string", "description": "What", "enum": ["a"]},
            "price": {"type": "number"},
            "size": {"type": "string", "enum": ["big"], "title": "Size"},
            "loose": {"type": "string"},
            "odd": {"type": "string"},
            "tags": {"type": "array", "items": {"type": "integer"}},
            "count": {"type": "integer", "default": 1, "description": "How many."},
        },
    }
    valid_arguments = {"json": "a", "size": "big", "loose": 5}
    assert await tool_harness.call_json_tool("order", **valid_arguments, count="2") == [
        "a",
        None,
        "BIG",
        5,
        2,
    ]
    assert await tool_harness.call_json_tool("order", **valid_arguments, count=None) == [
        "a",
        None,
        "BIG",
        5,
        1,
    ]
    assert "count: Input should be" in await tool_harness.call_failing_tool(
        "order", **valid_arguments, count="many"
    )
    assert "unknown argument _context" in await tool_harness.call_failing_tool(
        "order", **valid_arguments, _context={}
    )


async def test_each_call_has_its_own_context(tool_harness):
    tool_harness.write_file(
        TOOL_FILE,
        """
        import pathlib, time
        directory = pathlib.Path(__file__).parent
        def get_call_identity(**kwargs):
            (directory / f"{kwargs['_context']['node_id']}.started").touch()
            while len(list(directory.glob("*.started"))) < 2:
                time.sleep(0.01)
            return kwargs["_context"]["node_id"] + kwargs["_context"]["idempotency_key"]
        """,
    )
    contexts = [tool_harness.create_context("a"), tool_harness.create_context("b")]
    outputs = await asyncio.gather(
        *(call_function(context, "get_call_identity", {}) for context in contexts)
    )
    assert [output.text for output in outputs] == [
        context.metadata.node + context.idempotency_key for context in contexts
    ]


async def test_timeout_and_system_exit_become_errors(tool_harness):
    tool_harness.write_file(
        TOOL_FILE,
        "import sys, time\ndef block_thread(): time.sleep(30)\ndef call_exit(): sys.exit(2)",
    )
    output = await call_function(tool_harness.create_context(), "block_thread", {}, 0.3)
    assert output.is_error and "did not finish within 0.3 seconds" in output.text
    assert "exit(2)" in await tool_harness.call_failing_tool("call_exit")


async def test_questions_and_sleeps_are_delegated_to_the_workflow(tool_harness):
    arguments = {"instruction": "Which?"}
    assert (
        await call_function(tool_harness.create_context(), "call_user", arguments)
    ).question == "Which?"
    assert (
        await call_function(tool_harness.create_context(), "call_user", arguments, None, ["B"])
    ).text == "B"
    assert (
        await call_function(tool_harness.create_context(), "wait", {"seconds": "86400"})
    ).sleep_seconds == 86400


async def test_chatdev_blocks_become_text_and_attachments(tool_harness):
    tool_harness.write_file(
        TOOL_FILE,
        """
        import entity.messages
        from entity.messages import Message, MessageBlock, MessageRole
        def draw(_context):
            from utils.attachments import AttachmentStore
            store = _context["attachment_store"]
            assert isinstance(store, AttachmentStore)
            record = store.register_bytes(b"png", mime_type="image/png", persist=True)
            blocks = [MessageBlock.text_block("a"), record.as_message_block()]
            return Message(MessageRole.TOOL, blocks)
        def nothing():
            return entity.messages.MessageBlock.text_block("")
        """,
    )
    output = await call_function(tool_harness.create_context(), "draw", {})
    assert (output.text, output.attachments[0].kind) == ("a", "image")
    assert await tool_harness.call_tool("nothing") == ""
    assert not {"utils", "entity", "functions"} & set(sys.modules)


async def test_a_credential_is_redacted_inside_json_too(tool_harness):
    tool_harness.environment |= {
        "DB_PASSWORD": 'pa"ss\\wörd-123',
        "PRIVATE_KEY": "first-line\nsecond\n",
    }
    tool_harness.write_file(
        TOOL_FILE, "def settings(_context):\n    return _context['environment']"
    )
    settings = await tool_harness.call_json_tool("settings")
    assert (settings["DB_PASSWORD"], settings["PRIVATE_KEY"].strip()) == (
        "[redacted]",
        "[redacted]",
    )


async def test_unresolvable_type_hint_is_not_validated(tool_harness):
    tool_harness.write_file(
        TOOL_FILE, "import os\ndef greet(who: 'a name', how: 'os.Absent'): return who + how"
    )
    assert await tool_harness.call_tool("greet", who="a", how="b") == "ab"


async def test_a_default_may_be_a_pydantic_field(tool_harness):
    tool_harness.write_file(
        TOOL_FILE,
        """
        from pydantic import Field
        def top(word: str = Field(description="What"), count: int = Field(3, gt=0)):
            return word * count
        """,
    )
    parameters = tool_harness.load_catalog().tools["top"].spec.parameters
    assert parameters["required"] == ["word"]
    assert parameters["properties"]["word"]["description"] == "What"
    assert await tool_harness.call_tool("top", word="a") == "aaa"
    assert "greater than 0" in await tool_harness.call_failing_tool("top", word="a", count=0)


async def test_parameters_may_be_positional_only(tool_harness):
    tool_harness.write_file(
        TOOL_FILE,
        "def row(_context, a, b=2, c=3, /, d=4): return [_context['node_id'], a, b, c, d]",
    )
    assert await tool_harness.call_json_tool("row", a=1, c=5, d=6) == ["node", 1, 2, 5, 6]


@pytest.mark.parametrize(
    "source",
    [
        "def count(n: int): yield from range(n)",
        "async def count(n: int):\n  for index in range(n): yield index",
        "async def count(n: int): return map(abs, range(n))",
    ],
)
async def test_iterator_result_becomes_a_list(tool_harness, source):
    tool_harness.write_file(TOOL_FILE, source)
    assert await tool_harness.call_json_tool("count", n=3) == [0, 1, 2]
    assert "over 100,000 items" in await tool_harness.call_failing_tool("count", n=10**15)
