"""The return values of users' condition and processor functions."""

import re
from types import SimpleNamespace

import pytest

from perdure.core.messages import Attachment, Blob, Message, format_message_text
from perdure.errors import StepError
from perdure.functions import chatdev
from perdure.functions.invocation import call_user_function
from perdure.graph.edges.evaluation import evaluate_edge_async
from perdure.graph.format import Edge
from support.graphs import edge, graph, node

FUNCTION = {"type": "function", "config": {"name": "user_function", "in_catalog": True}}
ATTACHMENTS = tuple(
    Attachment(
        id=name, name=name, mime_type="image/png", content=Blob(sha256=name, size=1), path=name
    )
    for name in ("a.png", "b.png")
)


async def evaluate_edge(key, function, is_async=False, text="hello"):
    async def call_async(*arguments):
        return function(*arguments)

    functions = {"user_function": SimpleNamespace(function=call_async if is_async else function)}
    context = {"_catalog": SimpleNamespace(conditions=functions, processors=functions)}
    message = Message(text=text, attachments=ATTACHMENTS)
    configured_edge = Edge.model_validate(edge("A", "B", **{key: FUNCTION}))
    return await evaluate_edge_async(
        configured_edge,
        message,
        format_message_text(text, ATTACHMENTS),
        context,
        call_user_function,
    )


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("result", ["False", "", None, 0, 1, [False], {}, re.match("", "")])
async def test_a_condition_must_return_bool(result, is_async):
    with pytest.raises(StepError, match=f"'user_function' returned {type(result).__name__},"):
        await evaluate_edge("condition", lambda text: result, is_async)


@pytest.mark.parametrize("result", [True, False])
async def test_a_bool_decides_the_edge(result):
    assert (await evaluate_edge("condition", lambda text: result)).has_fired is result


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (["a"], "list"),
        (b"a", "bytes"),
        (False, "bool"),
        (3, "int"),
        ({"text": "a"}, "a dict with the unknown key 'text'"),
        ({"content": ["a"]}, "a dict whose 'content' is list"),
        ({"drop": "False"}, "a dict whose 'drop' is str"),
        ({"metadata": "a"}, "a dict whose 'metadata' is str"),
    ],
)
async def test_a_processor_must_return_a_supported_type(result, expected, is_async):
    with pytest.raises(StepError, match=f"'user_function' returned {expected},"):
        await evaluate_edge("process", lambda text, context: result, is_async)


@pytest.mark.parametrize("text", ["hello", "", "trailing newline\n", "[image attachment: a.png]"])
@pytest.mark.parametrize(
    "wrap", [str, lambda text: {"content": text}, lambda text: chatdev.Message("user", text)]
)
async def test_unchanged_text_preserves_the_message(text, wrap):
    edge_result = await evaluate_edge("process", lambda text, context: wrap(text), text=text)
    assert edge_result.rewritten_message == Message(text=text, attachments=ATTACHMENTS)


@pytest.mark.parametrize(
    ("transform", "expected_text", "expected_attachments"),
    [
        (lambda text: f"Note: {text}\nEnd", "Note: hello\nEnd", ATTACHMENTS),
        (lambda text: text.replace("\n[image attachment: a.png]", ""), "hello", ATTACHMENTS[1:]),
        (lambda text: "summary", "summary", ()),
    ],
)
async def test_an_attachment_is_preserved_with_its_label(
    transform, expected_text, expected_attachments
):
    edge_result = await evaluate_edge("process", lambda text, context: transform(text))
    assert edge_result.rewritten_message == Message(
        text=expected_text, attachments=expected_attachments
    )


async def test_a_wrong_return_type_pauses_until_the_function_is_fixed(run_graph, project):
    project.write_file("def is_ready(text):\n    return 'False'\n", "functions/edge/conditions.py")
    project.write_file(
        "def copy(text, context):\n    return text\n", "functions/edge_processor/copy.py"
    )
    process = {"type": "function", "config": {"name": "copy"}}
    content = graph(
        [node("A", "passthrough"), node("B", "passthrough")],
        [edge("A", "B", condition="is_ready", process=process)],
    )
    run, state = await run_graph(content, attach=[("notes.txt", b"notes")])
    assert state.status == "paused"
    assert "'is_ready' returned str" in state.error
    project.write_file("def is_ready(text):\n    return True\n", "functions/edge/conditions.py")
    await run.resume()
    assert (await run.result()).status == "completed"
    [output] = (await run.steps())[-1].outputs
    assert output.text == "task\n[file attachment: notes.txt]"
    assert [file.name for file in output.attachments] == ["notes.txt"]
