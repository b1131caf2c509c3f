import csv
import json
import threading
from uuid import uuid4

import pytest

from perdure.errors import Invalid
from support.graphs import agent, chain, edge, graph, human, keyword
from support.model import ModelReply, echo_request
from support.project import TIMEOUT_SECONDS, wait_until_sync

SINGLE_AGENT_GRAPH = chain(agent("A"))


def list_requested_tasks(model):
    return sorted(call.texts[0] for call in model.calls)


@pytest.fixture
def run_batch(project, client):
    name = uuid4().hex

    async def run_batch(content, rows, max_parallel=5, retry_failed=False, **options):
        rows = [{"task": row} if isinstance(row, str) else row for row in rows]
        batch = await client.batch(project.write_file(content), rows, id=name, **options)
        return await batch.run(max_parallel=max_parallel, retry_failed=retry_failed)

    return run_batch


async def test_rows_respect_max_parallel_and_keep_their_order(run_batch, model):
    lock, active_tasks, concurrency_samples, last_row_requested = (
        threading.Lock(),
        set(),
        [],
        threading.Event(),
    )

    def reply(call):
        with lock:
            active_tasks.add(call.texts[0])
            concurrency_samples.append(len(active_tasks))
        if call.texts == ["0"]:
            last_row_requested.wait(TIMEOUT_SECONDS)
        with lock:
            active_tasks.remove(call.texts[0])
        if call.texts == ["5"]:
            last_row_requested.set()
        return echo_request(call)

    model.reply = reply
    result = await run_batch(SINGLE_AGENT_GRAPH, "012345", max_parallel=2)
    assert [row.output for row in result.rows] == [f"A({index})" for index in range(6)]
    assert (len(model.calls), max(concurrency_samples), result.usage.calls) == (6, 2, 6)
    assert max(result.rows, key=lambda row: row.started).row == 6


async def test_only_new_and_edited_rows_run_again(run_batch, model):
    await run_batch(SINGLE_AGENT_GRAPH, ["a", "a", "b"])
    result = await run_batch(SINGLE_AGENT_GRAPH, ["new", "a", "a", "B"])
    assert [row.output for row in result.rows] == ["A(new)", "A(a)", "A(a)", "A(B)"]
    assert list_requested_tasks(model) == ["B", "a", "a", "b", "new"]


async def test_changed_graph_or_model_is_rejected(run_batch, model):
    await run_batch(SINGLE_AGENT_GRAPH, ["a"])
    for content, options in ((chain(agent("B")), {}), (SINGLE_AGENT_GRAPH, {"model": "other"})):
        with pytest.raises(Invalid, match="was started with another graph"):
            await run_batch(content, ["a", "b"], **options)
    assert len(model.calls) == 1


async def test_invalid_row_prevents_all_runs(run_batch, model):
    rows = [{"task": "a", "vars": {"WHO": "x"}}, "b", {"attachments": "gone", "vars": {"WHO": "x"}}]
    with pytest.raises(Invalid, match=r"(?s)row 2: .*WHO.* is not set.*row 3: cannot attach gone"):
        await run_batch(chain(agent("A", role="${WHO}")), rows)
    assert model.paths == []


@pytest.mark.parametrize(
    ("on_failure", "status", "expected_call_count"), [("pause", "paused", 5), ("fail", "failed", 6)]
)
async def test_only_failed_rows_are_retried(
    run_batch, model, on_failure, status, expected_call_count
):
    content = chain(agent("A"), agent("B"))
    model.reply = lambda call: (
        ModelReply(status=401) if call.texts == ["A(bad)"] else echo_request(call)
    )
    first_result = await run_batch(content, ["good", "bad"], on_failure=on_failure)
    assert (first_result.status, first_result.counts) == (status, {"completed": 1, status: 1})
    model.reply = echo_request
    assert (await run_batch(content, ["good", "bad"], on_failure=on_failure)).status == status
    assert len(model.calls) == 4
    for retry in (True, False):
        rerun_result = await run_batch(
            content, ["good", "bad"], retry_failed=retry, on_failure=on_failure
        )
        assert [row.output for row in rerun_result.rows] == ["B(A(good))", "B(A(bad))"]
    assert len(model.calls) == expected_call_count


async def test_retry_uses_the_updated_graph(run_batch, model, client):
    model.reply = lambda call: (
        ModelReply(status=400) if echo_request(call) == "A(bad)" else echo_request(call)
    )
    first_result = await run_batch(SINGLE_AGENT_GRAPH, ["good", "bad"])
    retry_result = await run_batch(chain(agent("B")), ["good", "bad"], retry_failed=True)
    assert [row.output for row in retry_result.rows] == ["A(good)", "B(bad)"]
    assert (await client.run(first_result.rows[1].run_id).state()).status == "cancelled"


async def test_retry_uses_the_updated_api_key_and_budget(run_batch, model):
    content = chain(agent("A", api_key="${KEY}"), agent("B"))
    model.reply = lambda call: (
        ModelReply(status=401) if "wrong" in str(call.headers) else echo_request(call)
    )
    assert (await run_batch(content, ["a"], variables={"KEY": "sk-wrong-0123"})).status == "paused"
    options = {"variables": {"KEY": "sk-right-0123"}, "retry_failed": True}
    assert (await run_batch(content, ["a", "b"], budget="calls=1", **options)).counts == {
        "paused": 2
    }
    assert (await run_batch(content, ["a", "b"], budget="calls=5", **options)).status == "completed"
    assert list_requested_tasks(model) == ["A(a)", "A(b)", "a", "a", "b"]


async def test_retry_drops_a_removed_model_override(run_batch, model):
    model.reply = lambda call: (
        ModelReply(status=404) if call.body["model"] == "typo" else echo_request(call)
    )
    assert (await run_batch(SINGLE_AGENT_GRAPH, ["a"], model="typo")).status == "paused"
    assert (await run_batch(SINGLE_AGENT_GRAPH, ["a"], retry_failed=True)).status == "completed"


async def test_infinite_variable_does_not_count_as_a_graph_change(run_batch, model):
    content = {"vars": {"LIMIT": float("inf")}, **SINGLE_AGENT_GRAPH}
    assert [(await run_batch(content, ["a"])).status for _ in range(2)] == ["completed"] * 2


async def test_overlong_attachment_path_is_rejected_with_its_row_number(run_batch):
    with pytest.raises(Invalid, match="row 2: cannot attach long"):
        await run_batch(SINGLE_AGENT_GRAPH, ["a", {"attachments": "long " * 80}])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("rows.csv", 'task,vars\na,"{""N"": 7, ""V"": 1.10}"'),
        ("rows.jsonl", '{"task": "a", "vars": {"N": 7, "V": 1.10}}'),
    ],
)
async def test_numeric_row_variables_keep_their_source_text(project, client, name, text):
    content = chain(agent("A", role="${N}"), agent("B", role="version ${V}"))
    batch = await client.batch(project.write_file(content), project.write_file(text, name))
    assert (await batch.run()).rows[0].output == "version 1.10(7(a))"


def test_results_file_inside_an_attached_directory_is_rejected(project, model):
    arguments = [
        "batch",
        project.write_file(SINGLE_AGENT_GRAPH),
        project.write_file("task\na", "in/rows.csv"),
        "--attach",
        "in",
    ]
    assert "--out" in project.run_json_command(*arguments)["error"] and model.calls == []
    assert project.run_json_command(*arguments, "--out", "results.csv")["status"] == "completed"


def test_restarted_rows_are_not_counted_as_previously_started(project, model):
    model.reply = lambda call: (
        ModelReply(status=401) if call.texts == ["bad"] else echo_request(call)
    )
    arguments = [
        "batch",
        project.write_file(SINGLE_AGENT_GRAPH),
        project.write_file("task\ngood\nbad", "rows.csv"),
    ]
    project.run_command(*arguments, "--on-failure", "fail")
    assert (
        "1 of 2 rows were started before"
        in project.run_command(*arguments, "--retry-failed").stderr
    )


async def test_waiting_row_releases_its_concurrency_slot(run_batch, model, client):
    content = graph([agent("A"), human("H")], [edge("A", "H", condition=keyword(any=["ask"]))])
    first_result = await run_batch(content, ["ask", "b", "c"], max_parallel=1)
    assert [row.status for row in first_result.rows] == ["waiting", "completed", "completed"]
    await client.run(first_result.rows[0].run_id).answer("fine")
    rerun_result = await run_batch(content, ["ask", "b", "c"], max_parallel=1)
    assert (rerun_result.status, rerun_result.rows[0].output, len(model.calls)) == (
        "completed",
        "fine",
        3,
    )


def test_cli_reads_vars_and_attachments_and_escapes_formulas(project, model):
    project.write_file("the file's words", "in/note.txt")
    rows = 'id;task;attachments;vars\n007;one;note.txt;\n@2;two;;"{""WHO"": ""row""}"\n'
    model.reply = lambda call: f"={call.system}"
    arguments = ["batch", project.write_file(chain(agent("A", role="${WHO}")))]
    arguments += [project.write_file(rows, "in/rows.csv"), "--var", "WHO=all"]
    process = project.run_command(*arguments)
    assert (process.returncode, "2 completed" in process.stdout) == (0, True)
    assert any("note.txt" in json.dumps(call.body) for call in model.calls)
    with (project.directory / "in/rows-results.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = [(row["task_id"], row["results"]) for row in csv.DictReader(file)]
    assert cells == [("007", "'=all"), ("'@2", "'=row")]
    assert project.run_json_command(*arguments, "--out", "exact.jsonl")["counts"] == {
        "completed": 2
    }
    lines = (project.directory / "exact.jsonl").read_text().splitlines()
    assert [json.loads(line)["results"] for line in lines] == ["=all", "=row"]
    assert (
        "overwrite the sheet"
        in project.run_json_command(*arguments, "--out", "in/rows.csv")["error"]
    )
    assert len(model.calls) == 2


def test_finished_rows_are_not_rerun_after_a_crash(isolated_project, model):
    release = threading.Event()
    model.reply = lambda call: (
        (call.texts != ["c"] or release.wait(TIMEOUT_SECONDS)) and echo_request(call)
    )
    arguments = [
        "batch",
        isolated_project.write_file(SINGLE_AGENT_GRAPH),
        isolated_project.write_file("task\na\nb\nc\nd", "rows.csv"),
    ]
    isolated_project.spawn_command(*arguments, "--max-parallel", 1)
    wait_until_sync(lambda: len(model.calls) == 3)
    while isolated_project.kill_processes():
        pass
    release.set()
    result = isolated_project.run_json_command(*arguments)
    assert [row["output"] for row in result["rows"]] == ["A(a)", "A(b)", "A(c)", "A(d)"]
    assert list_requested_tasks(model) == ["a", "b", "c", "c", "d"]  # c was in flight
