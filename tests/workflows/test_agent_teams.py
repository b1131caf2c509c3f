"""Multi-agent graphs that use the built-in tools end to end."""

import json

import pytest

from support.agents import build_function_tooling, script_tool_calls
from support.graphs import agent, chain, dynamic_edge, edge, graph, keyword, node, subgraph


def script_agents(model, **handlers):
    """Route each call by its system prompt to a handler that returns text or a reply function."""

    def build_reply(call):
        reply_or_script = handlers[call.system](call)
        return reply_or_script if isinstance(reply_or_script, str) else reply_or_script(call)

    model.reply = build_reply


async def read_file_text(run, path):
    return (await run.read((await run.files(path))[path])).decode()


async def test_coder_and_tester_loop_until_the_program_passes(run_graph, model):
    save_call = ("save_file", {"path": "main.py", "content": "print(2 - 3)\n"})
    edit_call = (
        "apply_text_edits",
        {"path": "main.py", "start_line": 1, "replacement": "print(2 + 3)"},
    )

    def build_tester_reply(call):
        if not call.results:
            return script_tool_calls([("uv_run", {"script": "main.py"})])
        return "PASS" if json.loads(call.results[0])["stdout"] == "5\n" else "FAIL"

    manual_call = ("save_file", {"path": "manual.md", "content": "Run main.py"})
    script_agents(
        model,
        Coder=lambda call: (
            script_tool_calls([save_call], [edit_call])
            if "FAIL" in call.texts
            else script_tool_calls([save_call])
        ),
        Tester=build_tester_reply,
        Writer=lambda call: script_tool_calls([("list_directory", {})], [manual_call]),
    )
    nodes = [
        agent("Coder", -1, tooling=build_function_tooling("file:All")),
        agent("Tester", tooling=build_function_tooling("uv_related:All")),
        agent("Writer", tooling=build_function_tooling("file:All")),
    ]
    edges = [
        edge("Coder", "Tester"),
        edge("Tester", "Coder", condition=keyword(any=["FAIL"])),
        edge("Tester", "Writer", condition=keyword(any=["PASS"])),
    ]
    run, state = await run_graph(graph(nodes, edges))
    assert state.steps == {"Coder": 2, "Tester": 2, "Writer": 1}
    assert await read_file_text(run, "main.py") == "print(2 + 3)\n"
    assert await read_file_text(run, "manual.md") == "Run main.py"


async def test_search_results_of_mapped_subgraphs_become_a_report(run_graph, model):
    pytest.importorskip("typst")

    def build_search_reply(call):
        search_result = {
            "url": f"notes/{call.texts[0]}",
            "title": call.texts[0],
            "abs": "a",
            "detail": "d",
        }
        return script_tool_calls([("search_save_result", search_result)])

    def build_writer_reply(call):
        chapter = {"title": "Tides", "level": 1, "content": "".join(call.results[:1])}
        return script_tool_calls(
            [("search_load_all", {})],
            [("report_create_chapter", chapter), ("report_export_pdf", {})],
        )

    script_agents(
        model,
        Planner=lambda call: "moon sun wind",
        Finder=build_search_reply,
        Writer=build_writer_reply,
    )
    gemini_config = {
        "provider": "gemini",
        "base_url": model.url,
        "tooling": build_function_tooling("deep_research:All"),
    }
    nodes = [
        agent("Planner"),
        subgraph("Search", chain(agent("Finder", **gemini_config))),
        agent("Writer", **gemini_config),
    ]
    edges = [edge("Planner", "Search", dynamic=dynamic_edge()), edge("Search", "Writer")]
    run, state = await run_graph(graph(nodes, edges))
    report = await read_file_text(run, "deep_research/report.md")
    assert [f"notes/{topic}" in report for topic in ("moon", "sun", "wind")] == [True] * 3
    assert (await run.files())["deep_research/report.pdf"].size > 1000
    assert state.usage.calls == len(model.calls) == 10


async def test_attached_csv_is_plotted_and_the_chart_is_loaded(project, run_graph, model):
    project.write_file("Jan,3\nMar,5\n", "sales.csv")

    def build_plotter_reply(call):
        if not call.results:
            return script_tool_calls([("describe_available_files", {})])
        [path] = {
            file["path"]
            for file in json.loads(call.results[0])["files"]
            if file["name"] == "sales.csv"
        }
        bars = f"''.join(f'<rect height=\"{{r[4]}}\"/>' for r in open({path!r}))"
        return f"```python\nopen('chart.svg', 'w').write({bars})\n```"

    script_agents(
        model,
        Plotter=build_plotter_reply,
        Critic=lambda call: script_tool_calls([("load_file", {"path_or_id": "chart.svg"})]),
    )
    nodes = [
        agent("Plotter", tooling=build_function_tooling("describe_available_files")),
        node("Run", "python"),
        agent("Critic", tooling=build_function_tooling("load_file")),
    ]
    edges = [edge("Plotter", "Run"), edge("Run", "Critic", condition="code_pass")]
    _, state = await run_graph(graph(nodes, edges), attach=["sales.csv"])
    assert state.output.endswith('<rect height="3"/><rect height="5"/>')


async def test_drafts_are_merged_in_a_tree_and_the_result_is_run(run_graph, model):
    def build_merge_reply(call):
        total = " + ".join(text.split("print(")[1].split(")")[0] for text in call.texts)
        return f"main.py\n```python\nprint({total})\n```"

    script_agents(model, Draft=lambda call: f"print({call.texts[0]})", Merge=build_merge_reply)
    nodes = [node("In", "passthrough"), agent("Draft"), agent("Merge"), node("Out", "passthrough")]
    message_split = {"type": "message", "config": {}}
    edges = [
        edge("In", "Draft", dynamic=dynamic_edge()),
        edge("Draft", "Merge", dynamic=dynamic_edge("tree", split=message_split, group_size=2)),
        edge("Merge", "Out", process={"type": "function", "config": {"name": "code_save_and_run"}}),
    ]
    run, state = await run_graph(graph(nodes, edges), "1 2 3 4")
    assert await read_file_text(run, "main.py") == "print(1 + 2 + 3 + 4)\n"
    assert "\n10\n" in state.output
