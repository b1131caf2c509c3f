"""Read-only tool calls run in a local activity, and are deferred if they are slow or fail."""

from support.agents import (
    build_function_tooling,
    fetch_history,
    list_scheduled_activities,
    script_tool_calls,
)
from support.graphs import agent, chain

SLOW_TOOL_SOURCE = """
import pathlib, time
from perdure.functions import tool

@tool(read_only=True)
def read_slowly(seconds: float) -> str:
    with pathlib.Path(__file__).with_name("calls.txt").open("a") as log:
        log.write("x")
    time.sleep(seconds)
    return "seen"
"""
FAILING_TOOL_SOURCE = """
from perdure.errors import StepError

@tool(read_only=True)
def fetch_data() -> str:
    if not pathlib.Path("ready").exists():
        raise StepError("add the file ready")
    return "fetched"
"""


async def test_slow_read_is_deferred_to_a_regular_activity_and_runs_once(run_graph, project, model):
    project.write_file(SLOW_TOOL_SOURCE, "functions/function_calling/reader.py")
    model.reply = script_tool_calls([("read_slowly", {"seconds": 1.5})])
    run, state = await run_graph(chain(agent("A", tooling=build_function_tooling("read_slowly"))))
    assert state.output == "seen" and "call_tool" in await list_scheduled_activities(run)
    assert (project.directory / "functions/function_calling/calls.txt").read_text() == "x"


async def test_reads_share_a_local_activity_up_to_the_next_write(run_graph, model):
    read_call = ("read_text_file_snippet", {"path": "a.txt"})
    write_call = ("save_file", {"path": "a.txt", "content": "new"})
    model.reply = script_tool_calls([read_call, ("get_current_time", {}), write_call, read_call])
    run, state = await run_graph(
        chain(agent("A", tooling=build_function_tooling("file:All", "get_current_time")))
    )
    before, _, _, after = state.output.split("|")
    assert "FileNotFoundError" in before and '"snippet": "new"' in after
    events = (await fetch_history(run)).events
    markers = [event for event in events if event.HasField("marker_recorded_event_attributes")]
    summaries = [event.user_metadata.summary.data.decode().strip('"') for event in markers]
    assert [text for text in summaries if ": tool " in text] == [
        "A.1: tool read_text_file_snippet, get_current_time",
        "A.1: tool read_text_file_snippet",
    ]


async def test_only_the_failed_read_is_repeated_on_resume(run_graph, project, model):
    project.write_file(
        SLOW_TOOL_SOURCE + FAILING_TOOL_SOURCE, "functions/function_calling/reader.py"
    )
    model.reply = script_tool_calls([("read_slowly", {"seconds": 0}), ("fetch_data", {})])
    run, state = await run_graph(
        chain(agent("A", tooling=build_function_tooling("read_slowly", "fetch_data")))
    )
    assert (state.status, state.error) == ("paused", "A.1: add the file ready")
    project.write_file("", "ready")
    await run.resume()
    assert (await run.result()).output == "seen|fetched"
    assert (project.directory / "functions/function_calling/calls.txt").read_text() == "x"
