"""The workload that times each feature per interface, at a typical size and ten times that."""

import asyncio
import json
from collections.abc import AsyncIterator
from functools import partial
from io import BytesIO
from zipfile import ZipFile

import perdure
from benchmarks.expected_results import ExpectedResult
from benchmarks.graphs import build_agent, build_edge, build_graph, build_node
from benchmarks.implementations.perdure_api import get_output
from benchmarks.interfaces import FeatureCase, InterfaceClients, open_interface_clients
from benchmarks.replies import AgentSpec, compute_digest, pad_text
from benchmarks.report import Measurement, ResultRow
from benchmarks.runner import BenchmarkConfig
from benchmarks.scenarios import Chain

_SEARCH_TARGET = compute_digest("needle")
# The digest is split so that a search matches the last file and not this script.
_WRITE_FILES_SCRIPT = """\
from pathlib import Path
for n in range({count}):
    Path(f"note-{{n}}.txt").write_text(f"Note {{n}}. " * 400)
Path(f"note-{{n}}.txt").write_text("needle #" + "{digits}")
print("wrote", n + 1, "files")
"""


async def benchmark_features(config: BenchmarkConfig) -> AsyncIterator[ResultRow]:
    base_scale = config.select_size(30, 3)
    base_results = {
        (case.feature, interface): (case, seconds)
        async for case, interface, seconds in _time_cases(config, base_scale)
    }
    async for case, interface, seconds in _time_cases(config, base_scale * 10):
        base_case, base_seconds = base_results[case.feature, interface]
        yield ResultRow(
            f"{case.feature} ({interface}), {case.size_label}",
            seconds,
            base_case.size_label,
            base_seconds,
        )


async def _time_cases(
    config: BenchmarkConfig, scale: int
) -> AsyncIterator[tuple[FeatureCase, str, Measurement]]:
    async with open_interface_clients(config) as clients:
        for generate_cases in (
            _generate_memory_cases,
            _generate_file_cases,
            _generate_run_cases,
            _generate_listing_cases,
        ):
            async for case in generate_cases(clients, scale):
                for interface, seconds in (await clients.time_case(case)).items():
                    yield case, interface, seconds


async def _generate_memory_cases(
    clients: InterfaceClients, scale: int
) -> AsyncIterator[FeatureCase]:
    project, count = clients.environment.project, scale * 4
    (library_directory := project.directory / "library").mkdir()
    for index in range(count):
        text = pad_text(f"Page {index}", 4000) if index else f"The needle is {_SEARCH_TARGET}."
        (library_directory / f"page-{index}.txt").write_text(text)
    store = {"name": "library", "type": "file", "config": {"file_sources": [{"path": "library"}]}}
    reader = build_agent(AgentSpec("Reader"), memories=[{"name": "library"}])
    graph_file = project.write_graph(
        "memory", build_graph([reader], [], ["Reader"], "Reader", memory=[store])
    )
    expected_output = compute_digest("Reader", _SEARCH_TARGET)
    yield clients.create_run_case(
        "Memory search by words", f"{count:,} files", graph_file, "needle", expected_output, 1
    )


async def _generate_file_cases(clients: InterfaceClients, scale: int) -> AsyncIterator[FeatureCase]:
    project, count = clients.environment.project, scale * 2
    size_label, code = (
        f"{count:,} files",
        _WRITE_FILES_SCRIPT.format(count=count, digits=_SEARCH_TARGET[1:]),
    )
    writer = build_node("Write", "python")
    graph_file = project.write_graph("sync", build_graph([writer], [], ["Write"], "Write"))
    yield clients.create_run_case(
        "Write and sync a workspace", size_label, graph_file, code, f"wrote {count} files", 0
    )

    run = await clients.environment.client.start(graph_file, code)
    get_output(await run.result())
    names = [f"note-{index}.txt" for index in range(count)]
    yield FeatureCase(
        "`files`",
        size_label,
        names,
        ["files", run.id],
        run.files,
        clients.create_get_call(f"runs/{run.id}/files"),
    )

    search = json.dumps({"pattern": "needle #[0-9a-f]+|absent@"})
    agent = AgentSpec("Searcher", tool_turns=5, tool_name="search_in_files", tool_arguments=search)
    nodes = [writer, build_agent(agent)]
    graph_file = project.write_graph(
        "search", build_graph(nodes, [build_edge("Write", agent.name)], ["Write"], agent.name)
    )
    expected_output = compute_digest(agent.name, _SEARCH_TARGET)
    yield clients.create_run_case(
        "Write, then search 5 times",
        size_label,
        graph_file,
        code,
        expected_output,
        agent.tool_turns + 1,
    )


async def _generate_run_cases(clients: InterfaceClients, scale: int) -> AsyncIterator[FeatureCase]:
    """Yield the cases that read one graph or one completed run."""
    client, project, scenario = (
        clients.environment.client,
        clients.environment.project,
        Chain(scale, reply_bytes=2000),
    )
    graph_file, size_label, last_node = (
        project.get_graph_file(scenario),
        f"{scale} steps",
        scenario.build_agents()[-1].name,
    )
    digests = list((await ExpectedResult.compute(scenario)).finish_seconds_by_digest)
    run = await client.start(graph_file, scenario.build_task())
    get_output(await run.result())
    path, archive = f"runs/{run.id}", project.directory / "audit.zip"

    async def post_graph_check() -> str:
        response = await clients.http.post("graph/check", params={"name": graph_file.name}, json={})
        return response.raise_for_status().text

    async def fork_run() -> str:
        return get_output(await (await client.fork(run.id, last_node)).result())

    async def post_fork() -> str:
        return await clients.wait_for_output(
            await clients.http.post(f"{path}/fork", json={"at": last_node})
        )

    async def download_audit() -> bytes:
        response = await clients.http.get(f"{path}/audit")
        files = ZipFile(BytesIO(response.raise_for_status().content))
        return b"".join(files.read(name) for name in files.namelist() if "/" not in name)

    validate = partial(asyncio.to_thread, perdure.validate, graph_file)
    yield FeatureCase("`validate`", size_label, [], ["validate", graph_file], validate)
    yield FeatureCase(
        "`draw`", size_label, ["<svg", last_node], ["draw", graph_file], http_call=post_graph_check
    )
    yield FeatureCase(
        "`status`",
        size_label,
        ["completed"],
        ["status", run.id],
        run.state,
        clients.create_get_call(path),
    )
    steps = clients.create_get_call(f"{path}/steps", limit=1000)
    yield FeatureCase("`show`", size_label, digests, ["show", run.id], run.steps, steps)
    why = partial(run.why, last_node), clients.create_get_call(f"{path}/why", node=last_node)
    yield FeatureCase("`why`", size_label, [last_node], ["why", run.id, last_node], *why)
    export = partial(run.audit, archive, replace=True)
    arguments = ["audit", "export", run.id, "--to", archive, "--force", "--json"]
    yield FeatureCase(
        "`audit export`", size_label, [run.id, "completed"], arguments, export, download_audit
    )
    verify = partial(perdure.verify_audit, archive)
    yield FeatureCase(
        "`audit verify`", size_label, [run.id], ["audit", "verify", archive, "--json"], verify
    )
    arguments = ["fork", run.id, "--at", last_node]
    yield FeatureCase(
        "`fork` at the last step",
        size_label,
        digests[-1:],
        arguments,
        fork_run,
        post_fork,
        request_count=1,
    )
    forked_run = await client.fork(run.id, last_node)
    get_output(await forked_run.result())
    diff = partial(client.diff, run.id, forked_run.id)
    get_diff = clients.create_get_call(f"runs/{forked_run.id}/diff", against=run.id)
    yield FeatureCase(
        "`diff`", size_label, [forked_run.id], ["diff", run.id, forked_run.id], diff, get_diff
    )


async def _generate_listing_cases(
    clients: InterfaceClients, scale: int
) -> AsyncIterator[FeatureCase]:
    client, size_label, limit = clients.environment.client, f"{scale} waiting runs", scale * 2
    graph_file = clients.environment.project.write_graph(
        "ask", build_graph([build_node("Ask", "human")], [], ["Ask"], "Ask")
    )
    runs = [await client.start(graph_file, "May I?") for _ in range(scale)]
    await asyncio.gather(*(run.result() for run in runs))
    async with asyncio.timeout(60):
        while len(await client.inbox()) < scale:  # Temporal visibility is eventually consistent
            await asyncio.sleep(0.1)
    run_ids, list_runs = [run.id for run in runs], partial(client.runs, limit=limit)
    yield FeatureCase(
        "`list`",
        size_label,
        run_ids,
        ["list", "--limit", limit],
        list_runs,
        clients.create_get_call("runs", limit=limit),
    )
    yield FeatureCase(
        "`inbox`", size_label, run_ids, ["inbox"], client.inbox, clients.create_get_call("inbox")
    )
