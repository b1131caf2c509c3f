"""The agent's tool loop, in complete runs."""

import json
import sys
from base64 import b64encode

import pytest

from perdure.activities.runtime import deferred_tasks
from support import mcp_server
from support.agents import (
    build_function_tooling,
    fetch_history,
    get_event_details,
    list_scheduled_activities,
    script_tool_calls,
)
from support.graphs import agent, chain, edge, graph, keyword
from support.model import ModelReply

TOOL_SOURCE = """
import asyncio, os, pathlib
from perdure.functions import tool

directory = pathlib.Path(__file__).parent
items = []

@tool(read_only=True)
async def wait_at_barrier():
    (directory / f"{os.getpid()}.started").touch()
    async with asyncio.timeout(30):
        while len(list(directory.glob("*.started"))) < 2:
            await asyncio.sleep(0.01)
    await asyncio.sleep(0.2)  # Makes the local activity defer both calls.
    return len((directory / "items.txt").read_text())

async def append(item: str, delay: float | None = None):
    await asyncio.sleep(delay or 0)
    items.append(item)
    (directory / "items.txt").write_text("".join(items))
    return "".join(items)

def get_node_id(_context):
    return _context["node_id"]

def raise_error():
    raise ValueError("tool failed")
"""
MCP_SERVER_CONFIG = {
    "command": sys.executable,
    "args": [mcp_server.__file__],
}
LIST_DIRECTORY_CALL = ("list_directory", {})


@pytest.fixture(autouse=True)
def _write_custom_tools(project, monkeypatch):
    # Prevent CPU load from causing a fast read to be deferred.
    monkeypatch.setattr(deferred_tasks, "DEFER_AFTER_SECONDS", 20)
    project.write_file(TOOL_SOURCE, "functions/function_calling/custom.py")


def build_custom_tool_graph(**config):
    return chain(agent("A", tooling=build_function_tooling("custom:All"), **config))


async def test_reads_run_concurrently_and_writes_sequentially(run_graph, model):
    first, last = ("append", {"item": "a", "delay": 0.2}), ("append", {"item": "b"})
    model.reply = script_tool_calls([first, ("wait_at_barrier", {}), ("wait_at_barrier", {}), last])
    run, state = await run_graph(build_custom_tool_graph())
    assert state.output == "a|1|1|ab"
    assert await list_scheduled_activities(run) == ["call_model", *["call_tool"] * 2, "call_model"]


async def test_invalid_tool_calls_return_errors_to_the_model(run_graph, model):
    invalid_calls = [("append", '{"item": '), ("append", "[]"), ("apend", {}), ("raise_error", {})]
    model.reply = script_tool_calls(invalid_calls, [("append", {"item": "x"})], then="done")
    _, state = await run_graph(build_custom_tool_graph())
    *errors, valid_result = model.calls[-1].results
    for error, expected_text in zip(
        errors, ["JSON", "object", "'append'?", "tool failed"], strict=True
    ):
        assert (error.startswith("Error: "), expected_text in error) == (True, True)
    assert (state.output, valid_result) == ("done", "x")
    for call in model.calls[-1].body["messages"][2]["tool_calls"]:
        assert json.loads(call["function"]["arguments"]) == {}


async def test_tool_loop_limit_pauses_and_resume_continues(run_graph, model):
    model.reply = script_tool_calls(*([("append", {"item": letter})] for letter in "abc"))
    run, state = await run_graph(build_custom_tool_graph(params={"tool_loop_limit": 2}))
    assert (state.status, "tool_loop_limit" in state.error) == ("paused", True)
    assert len(await get_event_details(run, "tool")) == 2
    await run.resume()
    assert ((await run.result()).output, len(model.calls)) == ("a|ab|abc", 4)


async def test_each_call_has_its_own_context_and_a_typed_schema(run_graph, model):
    model.reply = script_tool_calls([("get_node_id", {})])
    nodes = [agent(name, tooling=build_function_tooling("custom:All")) for name in "AB"]
    await run_graph(graph(nodes, start=["A", "B"], end=["A", "B"]))
    assert {call.system: call.results for call in model.calls if call.results} == {
        "A": ["A"],
        "B": ["B"],
    }
    delay = model.calls[0].body["tools"][0]["function"]["parameters"]["properties"]["delay"]
    assert "number" in json.dumps(delay)


async def test_function_timeout_is_enforced(run_graph, model):
    model.reply = script_tool_calls([("append", {"item": "a", "delay": 600})])
    tooling = [{"type": "function", "config": {"tools": [{"name": "append"}], "timeout": 0.2}}]
    _, state = await run_graph(chain(agent("A", tooling=tooling)))
    assert "did not finish within 0.2 seconds" in state.output


async def test_tool_call_trace_is_visible_only_to_its_agent(run_graph, model):
    writer_replies = iter([ModelReply(calls=[("append", {"item": "x"})]), "first", "second"])
    model.reply = lambda call: next(writer_replies) if call.system == "A" else "again"
    nodes = [agent("A", -1, tooling=build_function_tooling("append")), agent("B"), agent("C")]
    edges = [
        edge("A", "B", condition=keyword(any=["first"])),
        edge("B", "A"),
        edge("A", "C", condition=keyword(any=["second"])),
    ]
    await run_graph(graph(nodes, edges))
    _, _, other_agent_call, later_call, _ = model.calls
    assert other_agent_call.turns == [("user", "first")]
    assert later_call.texts == ["task", "", "x", "first", "again"]
    _, _, call_message, result_message, *_ = later_call.body["messages"]
    assert call_message["tool_calls"][0]["id"] == result_message["tool_call_id"]


async def test_fast_reads_schedule_no_activity_and_history_grows_linearly(run_graph, model):
    history_sizes = []
    for turn_count in (8, 16):
        model.reply = script_tool_calls(*[[LIST_DIRECTORY_CALL] * 3] * turn_count, then="done")
        run, _ = await run_graph(
            chain(agent("A", tooling=build_function_tooling("list_directory")))
        )
        assert await list_scheduled_activities(run) == ["call_model"] * (turn_count + 1)
        history_sizes.append(sum(event.ByteSize() for event in (await fetch_history(run)).events))
    assert history_sizes[1] < 2.2 * history_sizes[0]


async def test_tools_can_request_human_input_and_start_a_timer(run_graph, model):
    model.reply = script_tool_calls(
        [("call_user", {"instruction": "Which one?"}), ("wait", {"seconds": 0.1})]
    )
    run, state = await run_graph(
        chain(agent("A", tooling=build_function_tooling("call_user", "wait")))
    )
    assert [request.description for request in state.requests] == ["Which one?"]
    await run.answer("the red one")
    assert (await run.result()).output.startswith("the red one|")
    assert any(
        event.HasField("timer_fired_event_attributes")
        for event in (await fetch_history(run)).events
    )


@pytest.mark.parametrize("protocol", ["chat", "responses", "gemini"])
async def test_an_image_from_a_tool_reaches_the_model(project, run_graph, model, protocol):
    (project.directory / "cat.png").write_bytes(b"\x89PNG\0pixels")
    model.responses = protocol == "responses"
    model.reply = lambda call: script_tool_calls(
        [("load_file", {"path_or_id": call.texts[0].split()[-1].rstrip("]")}), LIST_DIRECTORY_CALL],
        then="ok",
    )(call)
    provider = "gemini" if protocol == "gemini" else "openai"
    image_agent = agent(
        "A", provider=provider, base_url=model.url, tooling=build_function_tooling("file:All")
    )
    await run_graph(chain(image_agent), attach=["cat.png"])
    last = model.calls[-1]
    assert [role for role, _ in last.turns[-3:]] == ["tool", "tool", "user"]
    assert json.dumps(last.body).count(b64encode(b"\x89PNG\0pixels").decode()) == 2


async def test_rejected_tool_attachment_is_omitted_but_rejected_user_attachment_pauses(
    project, run_graph, model
):
    project.write_file("%PDF-1.7", "a.pdf")
    build_tool_reply = script_tool_calls(
        [
            ("save_file", {"path": "b.pdf", "content": "%PDF"}),
            ("load_file", {"path_or_id": "b.pdf"}),
        ]
    )
    error_reply = ModelReply("invalid message format", status=400)
    model.reply = lambda call: (
        error_reply if "file_data" in str(call.body) else build_tool_reply(call)
    )
    reader_graph = chain(agent("A", tooling=build_function_tooling("file:All")))
    run, state = await run_graph(reader_graph)
    assert (state.status, "cannot be shown" in model.calls[-1].texts[-1]) == ("completed", True)
    assert (await get_event_details(run, "model"))[-1]["files_withheld"]
    assert (await run_graph(reader_graph, attach=["a.pdf"]))[1].status == "paused"


async def test_mcp_tools_are_offered_with_their_prefix(run_graph, model):
    model.reply = script_tool_calls([("calc_add", {"a": 2, "b": 3})])
    _, state = await run_graph(
        chain(
            agent(
                "A", tooling=[{"type": "mcp_local", "prefix": "calc", "config": MCP_SERVER_CONFIG}]
            )
        )
    )
    assert state.output == "5"


async def test_each_call_waits_for_its_own_approval(run_graph, model):
    model.reply = script_tool_calls(
        [("append", {"item": "a"}), ("append", {"item": "b"}), ("get_node_id", {})]
    )
    tooling = build_function_tooling(
        "custom:All", {"name": "get_node_id", "approve": False}, approve=True
    )
    run, state = await run_graph(chain(agent("A", tooling=tooling)))
    first, second = state.requests
    assert [json.loads(request.inputs[0].text) for request in state.requests] == [
        {"item": "a"},
        {"item": "b"},
    ]
    assert (first.choices, await get_event_details(run, "tool")) == (("approve", "reject"), [])
    await run.answer(choice="approve", request=second.id)
    await run.answer("Not that one.", choice="reject", request=first.id)
    rejected_result, approved_result, unguarded_result = (await run.result()).output.split("|")
    assert ("was not run" in rejected_result, approved_result, unguarded_result) == (True, "b", "A")
    assert model.calls[-1].texts[-1].endswith("Not that one.")


async def test_approval_timeout_rejects_an_mcp_call(run_graph, model):
    model.reply = script_tool_calls([("add", {"a": 2, "b": 3})])
    approve = {"timeout": 0.2, "on_timeout": "reject"}
    tooling = [{"type": "mcp_local", "config": {**MCP_SERVER_CONFIG, "approve": approve}}]
    run, _ = await run_graph(chain(agent("A", tooling=tooling)))
    assert "not run. The deadline passed" in (await run.ending()).output


async def test_skills_are_listed_activated_and_confined(project, run_graph, model):
    skill_template = (
        "---\nname: {}\ndescription: Tidy <things>\nallowed-tools: {}\n---\nSee more.md"
    )
    project.write_file(skill_template.format("tidy", "get_node_id"), ".agents/skills/tidy/SKILL.md")
    project.write_file(
        skill_template.format("other", "execute_code"), ".agents/skills/other/SKILL.md"
    )
    project.write_file("the details", ".agents/skills/tidy/more.md")

    def build_read_call(path):
        return "read_skill_file", {"skill_name": "tidy", "relative_path": path}

    model.reply = script_tool_calls(
        [build_read_call("more.md"), ("activate_skill", {"skill_name": "tidy"})],
        [
            build_read_call("more.md"),
            build_read_call("../other/SKILL.md"),
            ("append", {"item": "a"}),
            ("get_node_id", {}),
        ],
    )
    run, _ = await run_graph(build_custom_tool_graph(skills={"enabled": True}))
    first, _, last = model.calls
    assert "<name>tidy</name><description>Tidy &lt;things&gt;" in first.system
    assert ("See more.md" in first.system, "See more.md" in last.system) == (False, True)
    assert "<name>other" not in first.system
    expected = [
        "before reading",
        "See more.md",
        "the details",
        "outside",
        "allows only: get_node_id",
        "A",
    ]
    assert [
        expected_text in result
        for expected_text, result in zip(expected, last.results, strict=True)
    ] == [True] * 6
    assert "other is skipped" in str(await get_event_details(run, "skills"))
