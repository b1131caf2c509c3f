"""Handling of an agent's model responses, in complete runs."""

import json
import threading
from base64 import b64encode

import pytest

from support.agents import (
    build_function_tooling,
    fetch_history,
    get_event_details,
    list_scheduled_activities,
    script_tool_calls,
)
from support.graphs import agent, chain, node
from support.model import FakeModel, ModelReply
from support.project import wait_until

REFLECTION_CONFIG = {"type": "reflection", "config": {"reflection_prompt": "Improve it."}}
OUTPUT_SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
PNG = b"\x89PNG\r\n\x1a\n\0pixels"


async def test_agent_without_tools_schedules_one_activity(run_graph):
    run, state = await run_graph(chain(agent("A"), agent("B", price={"input": 1e6, "output": 0})))
    assert state.output == "B(A(task))"
    assert await list_scheduled_activities(run) == ["call_model"] * 2
    usage = state.usage
    assert (usage.calls, usage.input_tokens, usage.cost, usage.unpriced_calls) == (2, 20, 10, 1)


async def test_streamed_output_is_readable_before_completion(project, client, model):
    stream_released = threading.Event()
    model.script_replies(ModelReply("abcdef", on_half_streamed=stream_released.wait))
    run = await client.start(project.write_file(chain(agent("A"))), "task")
    assert await wait_until(run.get_streaming_output) == {"A.1": (3, "abc")}
    stream_released.set()
    assert (await run.result()).output == "abcdef"


async def test_model_error_pauses_and_resume_repeats_only_the_failed_call(run_graph, model):
    not_found_reply = ModelReply("The model `old` does not exist", status=404)
    model.reply = lambda call: not_found_reply if call.body["model"] == "old" else call.system
    run, state = await run_graph(chain(agent("A"), agent("B", name="old"), agent("C")))
    assert (state.status, state.output) == ("paused", None)
    assert "has no model 'old'" in state.error
    await run.resume(model="new")
    assert (await run.result()).output == "C"
    requested_models = [(call.system, call.body["model"]) for call in model.calls]
    assert requested_models == [("A", "m"), ("B", "old"), ("B", "new"), ("C", "new")]


async def test_model_overrides_need_no_key_for_the_original_provider(run_graph):
    graph = chain(
        agent("A", provider="gemini", api_key="${API_KEY}"), agent("B", api_key="${API_KEY}")
    )
    with FakeModel() as local_model:
        _, state = await run_graph(
            graph, provider="openai", model="small", base_url=local_model.url
        )
    assert state.output == "B(A(task))"
    assert [call.body["model"] for call in local_model.calls] == ["small"] * 2


async def test_truncated_response_pauses_and_resume_doubles_max_tokens(run_graph, model):
    model.script_replies(ModelReply("half", finish="length"), "whole")
    run, state = await run_graph(chain(agent("A", params={"max_tokens": 50})))
    assert (state.status, "token limit of 50" in state.error) == ("paused", True)
    await run.resume()
    state = await run.result()
    assert (state.output, state.usage.calls) == ("whole", 2)
    assert [call.body["max_tokens"] for call in model.calls] == [50, 100]


@pytest.mark.parametrize("responses", [False, True])
async def test_refusal_pauses_the_run(run_graph, model, responses):
    model.responses = responses
    model.script_replies(ModelReply(refusal="I cannot help"))
    _, state = await run_graph(chain(agent("A"), agent("B")))
    assert (state.status, "I cannot help" in state.error, len(model.calls)) == ("paused", True, 1)


async def test_empty_response_is_forwarded_and_flagged(run_graph, model):
    model.script_replies("", "after")
    run, state = await run_graph(chain(agent("A"), agent("B")))
    assert (state.output, model.calls[1].texts) == ("after", [""])
    assert [details.get("empty") for details in await get_event_details(run, "model")] == [
        True,
        None,
    ]


async def test_schema_mismatch_triggers_one_repair_request(run_graph, model):
    model.script_replies('{"n": "one"}', 'Here:\n```json\n{"n": 1}\n```')
    _, state = await run_graph(chain(agent("A", output_schema=OUTPUT_SCHEMA)))
    first, repair_call = model.calls
    assert json.loads(state.output) == {"n": 1}
    assert first.body["response_format"]["json_schema"]["schema"] == OUTPUT_SCHEMA
    assert repair_call.texts[1] == '{"n": "one"}'
    assert "$.n" in repair_call.texts[2]


async def test_failed_schema_repair_pauses_the_run(run_graph, model):
    model.script_replies("no", '{"n": NaN}', '{"n": 2}')
    run, state = await run_graph(chain(agent("A", output_schema=OUTPUT_SCHEMA)))
    assert (state.status, "output_schema" in state.error, len(model.calls)) == ("paused", True, 2)
    await run.resume()
    assert (await run.result()).output == '{"n": 2}'


async def test_reflection_sends_the_input_once_without_tools_and_keeps_attachments(
    run_graph, model
):
    model.script_replies(ModelReply("my draft", image=PNG), "final")
    writer = agent("A", thinking=REFLECTION_CONFIG, tooling=build_function_tooling("wait"))
    run, state = await run_graph(chain(writer), "the question")
    first, second = model.calls
    assert first.texts == ["the question"]
    assert (second.system, second.tools, len(second.turns)) == ("", [], 1)
    assert second.texts[0].count("the question") == 1
    assert second.texts[0].endswith("my draft\n\nImprove it.")
    assert state.output.startswith("final\n[image attachment: ")
    assert [await run.read(file) for file in (await run.files("generated/A")).values()] == [PNG]


async def test_generated_files_stay_in_the_workspace_and_reach_the_next_agent(run_graph, model):
    model.script_replies(ModelReply(image=PNG), "seen")
    run, _ = await run_graph(chain(agent("../../up"), agent("B")))
    [path] = await run.files()
    assert (path.split("/")[0], path.count("/")) == ("generated", 2)
    assert b64encode(PNG).decode() in json.dumps(model.calls[1].body)


@pytest.mark.parametrize("mode", ["messages", "prompt"])
async def test_memories_precede_the_last_user_message(run_graph, model, mode):
    store = {"name": "board", "type": "blackboard", "config": {}}
    memory_references = [{"name": "board"}]
    model.script_replies("noted fact", "done")
    reader = agent("B", memories=memory_references, input_mode=mode)
    await run_graph(
        chain(
            agent("A", memories=memory_references),
            node("P", "literal", content="go"),
            reader,
            memory=[store],
        )
    )
    texts = model.calls[1].texts
    assert len(texts) == (2 if mode == "messages" else 1)
    assert texts[0].startswith("===== Related Memories =====")
    assert ("noted fact" in texts[0], texts[-1].endswith("go")) == (True, True)


async def test_log_output_false_omits_text_from_the_journal(run_graph, model):
    model.reply = script_tool_calls(
        [("save_file", {"path": "a.txt", "content": "private"})], then="private"
    )
    run, _ = await run_graph(
        chain({**agent("A", tooling=build_function_tooling("save_file")), "log_output": False})
    )
    assert [details["tool"] for details in await get_event_details(run, "tool")] == ["save_file"]
    assert "private" not in str(await run.steps())


async def test_secret_in_the_role_reaches_tools_but_not_history(project, run_graph, model):
    project.write_file("SITE_TOKEN=tok-123456789", ".env")
    project.write_file(
        "def size(token: str):\n    return len(token)", "functions/function_calling/t.py"
    )
    model.reply = lambda call: script_tool_calls([("size", {"token": call.system})])(call)
    run, state = await run_graph(
        chain(agent("A", role="${SITE_TOKEN}", tooling=build_function_tooling("size")))
    )
    assert state.output == "13"
    events = (await fetch_history(run)).events
    assert not any(b"tok-123456789" in event.SerializeToString() for event in events)
