import asyncio
import json
from hashlib import sha256

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest

from perdure import Altered, verify_audit
from perdure.errors import Invalid
from perdure.temporal.histories import ExecutionId, fetch_histories
from support.audit_archives import (
    parse_jsonl,
    read_archive,
    replace_in_archive,
    replace_in_history,
    write_archive,
)
from support.graphs import agent, chain, edge, graph, human, keyword, map_graph, node, subgraph
from support.model import ModelReply
from support.project import wait_until
from support.workflow_limits import override_workflow_limits

CONTRACT = "The supplier pays. " * 200


def build_approval_graph():
    sign_off = human("Sign-off", choices=["approve", "reject"], approvers=["legal"])
    approval_condition = {"type": "choice", "config": {"any": ["approve"]}}
    edges = [("Draft", "Sign-off"), edge("Sign-off", "File", condition=approval_condition)]
    return graph([agent("Draft"), sign_off, agent("File")], edges)


@pytest.fixture
def export_archive(tmp_path):
    async def export_archive(run):
        path = tmp_path / "run.zip"
        exported_audit = await run.audit(path, replace=True)
        assert await verify_audit(path) == exported_audit
        return exported_audit, read_archive(path)

    return export_archive


@pytest.fixture
async def approved_run(client, run_graph, model):
    model.script_replies(CONTRACT, "filed")
    token = await client.people.add("counsel", ("legal",))
    run, _ = await run_graph(build_approval_graph())
    with pytest.raises(Invalid):
        await run.answer("no token", choice="reject")
    await run.answer("fine by me", choice="approve", token=token)
    assert (await run.ending()).status == "completed"
    return run, token


async def test_archive_records_approver_text_and_time(approved_run, export_archive):
    run, token = approved_run
    audit, files = await export_archive(run)
    accepted_answer, rejected_answer = parse_jsonl(files, "answers.jsonl")
    assert (accepted_answer["person"], accepted_answer["choice"], accepted_answer["text"]) == (
        "counsel",
        "approve",
        "fine by me",
    )
    assert accepted_answer["verified"] and accepted_answer["shown"][0]["text"] == CONTRACT
    assert (
        accepted_answer["digest"] == audit.answers[0].digest
        and rejected_answer["time"] < accepted_answer["time"]
    )
    assert (rejected_answer["counted"], rejected_answer["text"]) == (False, "no token")
    assert [row["step"] for row in parse_jsonl(files, "steps.jsonl")] == [
        "Draft.1",
        "Sign-off.1",
        "File.1",
    ]
    assert "approve" in parse_jsonl(files, "edges.jsonl")[1]["reason"]
    assert json.loads(files["costs.json"])["total"]["input_tokens"] == 20
    assert len(json.loads(files["graph.json"])["graph"]["nodes"]) == 3
    assert audit.digest == sha256(files["manifest.json"]).hexdigest()
    assert (await export_archive(run))[0].digest == audit.digest
    assert replace_in_archive(files, token.encode(), b"") == replace_in_archive(files, b"", b"")


async def test_tampered_archive_fails_verification(approved_run, export_archive, tmp_path):
    audit, files = await export_archive(approved_run[0])
    old, new, history = b"fine by me", b"not for me", "histories/00001.json"
    edited_report = {**files, "answers.jsonl": files["answers.jsonl"].replace(old, new)}
    blob_name = next(name for name in files if name.startswith("content/") and old in files[name])
    tampered_archives = {
        "answers.jsonl:1 is not what the histories say": edited_report,
        "do not bear out 'answered'": {
            **edited_report,
            history: replace_in_history(files[history], old, new),
        },
        "its SHA-256 is not its name": {
            **edited_report,
            blob_name: files[blob_name].replace(old, new),
        },
        "does not bear that person's signature": replace_in_archive(files, old, new),
        "edges.jsonl:1": {**files, "edges.jsonl": b""},
        "steps.jsonl was removed": {
            name: data for name, data in files.items() if name != "steps.jsonl"
        },
        "note.txt does not belong": {**files, "note.txt": b"approved by the board"},
        "it is damaged": {**files, history: b"{}"},
    }
    for expected_error, tampered_files in tampered_archives.items():
        with pytest.raises(Altered, match=expected_error):
            await verify_audit(write_archive(tampered_files, tmp_path / "tampered.zip"))
    with pytest.raises(Altered):
        await verify_audit(
            write_archive(replace_in_archive(files, b"pays", b"wins"), tmp_path / "tampered.zip")
        )
    with pytest.raises(Altered, match="not the one in the manifest"):
        await verify_audit(
            write_archive(edited_report, tmp_path / "tampered.zip", update_manifest=False)
        )
    assert await verify_audit(
        write_archive(files, tmp_path / "same.zip", update_manifest=False), audit.digest
    )
    with pytest.raises(Altered, match="not the one given"):
        await verify_audit(tmp_path / "same.zip", "0" * 64)


async def test_unsigned_answer_modified_in_the_history_fails_verification(
    run_graph, export_archive, tmp_path
):
    run, _ = await run_graph(chain(human("Ask"), agent("Use")))
    await run.answer("pay 100")
    await run.ending()
    _, files = await export_archive(run)
    tampered_files = replace_in_archive(files, b"pay 100", b"pay 900")
    mixed_files = {name: data for name, data in files.items() if name.startswith("content/")}
    mixed_files |= {
        name: data for name, data in tampered_files.items() if not name.startswith("content/")
    }
    mixed_files["histories/00001.json"] = replace_in_history(
        files["histories/00001.json"], b"y 100", b"y 900"
    )
    with pytest.raises(Altered, match=r"do not bear out 'answered' of Ask\.1"):
        await verify_audit(write_archive(mixed_files, tmp_path / "tampered.zip"))


async def test_export_includes_children_and_continuations_of_open_and_closed_runs(
    run_graph, export_archive, model, monkeypatch
):
    override_workflow_limits(monkeypatch, max_history_events=10)
    inner = chain(agent("A"), agent("B"), agent("C"), agent("D"), human("Check"))
    outer = map_graph(subgraph("Team", inner))
    run, state = await run_graph(outer, "x y")
    audit, files = await export_archive(run)
    assert (audit.run_status, audit.gaps) == ("waiting", ())
    assert sum("finished" not in row for row in parse_jsonl(files, "steps.jsonl")) == 5
    for request in state.requests:
        await run.answer("ok", request=request.id)
    await run.ending()
    audit, files = await export_archive(run)
    executions = json.loads(files["manifest.json"])["histories"].values()
    workflow_ids = [workflow for workflow, _ in executions if "/guard-" not in workflow]
    assert len(workflow_ids) > len(set(workflow_ids)) == 5
    assert (audit.run_status, audit.gaps, len(audit.answers)) == ("completed", (), 2)
    assert {row["step"] for row in parse_jsonl(files, "steps.jsonl")} == {
        step.id for step in await run.steps()
    }
    assert json.loads(files["costs.json"])["total"]["calls"] == len(model.calls) == 8


async def test_deleted_child_history_is_reported_as_a_gap(
    run_graph, client, export_archive, project
):
    run, _ = await run_graph(map_graph(agent("Work")), "x y")
    _, files = await export_archive(run)
    child = ExecutionId(*json.loads(files["manifest.json"])["histories"]["histories/00002.json"])
    temporal = await client._session.get_temporal_client()
    target = WorkflowExecution(workflow_id=child.workflow_id, run_id=child.run_id)
    await temporal.workflow_service.delete_workflow_execution(
        DeleteWorkflowExecutionRequest(namespace="default", workflow_execution=target)
    )

    async def is_deleted():
        return not [history async for history in fetch_histories(temporal, [child])]

    await wait_until(is_deleted)
    audit, after = await export_archive(run)
    assert child.workflow_id in audit.gaps[0] and after["steps.jsonl"] == files["steps.jsonl"]
    result = await asyncio.to_thread(project.run_json_command, "audit", "export", run.id)
    assert result["status"] == "incomplete"


@pytest.mark.parametrize("outcome", ["paused", "failed", "cancelled", "terminated"])
async def test_export_of_runs_that_did_not_complete(
    run_graph, client, export_archive, model, outcome
):
    model.reply = lambda call: ModelReply("no", status=401) if "y" in call.texts else "done"
    options = {"on_failure": "fail"} if outcome == "failed" else {}
    run, _ = await run_graph(map_graph(agent("Work")), "x y", **options)
    if outcome == "cancelled":
        await run.cancel()
    if outcome == "terminated":
        await (await client._session.get_temporal_client()).get_workflow_handle(run.id).terminate()
    audit, files = await export_archive(run)
    assert audit.run_status == outcome.replace("terminated", "failed")
    assert b"401" in files["steps.jsonl"]


def test_encrypted_run_verifies_without_its_key_and_executes_no_user_code(project, model, tmp_path):
    key, secret, marker_file = "k" * 40, "sk-typed-9876543210", tmp_path / "ran"
    code = f"open({str(marker_file)!r}, 'w').close()\ndef long_enough(text):\n    return True\n"
    project.write_file(code, "functions/edge/rules.py")
    nodes = [agent("Draft", api_key=secret, role="Be exact. " * 3000), node("End", "passthrough")]
    graph_file = project.write_file(graph(nodes, [edge("Draft", "End", condition="long_enough")]))
    # Use a separate home: other tests lack the key and could not list an encrypted run.
    env = {"PERDURE_ENCRYPTION_KEY": key, "PERDURE_HOME": None}
    run_id = project.run_json_command("run", graph_file, "--task", "classified", env=env)["run_id"]
    exported_audit = project.run_json_command("audit", "export", run_id, "--to", "a.zip", env=env)
    second_export = project.run_json_command("audit", "export", run_id, "--to", "a.zip", env=env)
    assert "--force" in second_export["error"]
    project.kill_processes()
    marker_file.unlink()
    process = project.run_command("audit", "verify", "a.zip", env={"PERDURE_HOME": "unused"})
    assert (process.returncode, process.stdout.strip()) == (0, exported_audit["digest"])
    assert not marker_file.exists() and not (project.directory / "unused").exists()
    assert (project.directory / "a.zip").stat().st_mode & 0o777 == 0o600
    files = read_archive(project.directory / "a.zip")
    assert b"classified" in files["run.json"]
    for credential in (key, secret, "sk-test-0123456789"):
        assert replace_in_archive(files, credential.encode(), b"") == replace_in_archive(
            files, b"", b""
        )
    write_archive({**files, "costs.json": b"{}"}, project.directory / "b.zip")
    assert project.run_json_command("audit", "verify", "b.zip")["status"] == "failed"


async def test_history_inconsistent_with_the_graph_fails_replay(
    run_graph, export_archive, tmp_path
):
    edges = [edge("Judge", "Pay", condition=keyword(any=["YES"]))]
    run, _ = await run_graph(graph([agent("Judge"), agent("Pay")], edges), "YES")
    _, files = await export_archive(run)
    tampered_files = replace_in_archive(files, b"Judge(YES)", b"Judge(NAY)")
    with pytest.raises(Altered, match="does not replay"):
        await verify_audit(write_archive(tampered_files, tmp_path / "tampered.zip"))


async def test_file_that_is_not_an_archive_is_rejected(tmp_path):
    (tmp_path / "text.zip").write_text("hello")
    write_archive({"other.txt": b""}, tmp_path / "other.zip", update_manifest=False)
    for name, expected_error in [
        ("text", "not an audit"),
        ("other", "no manifest"),
        ("none", "no file"),
    ]:
        with pytest.raises(Invalid, match=expected_error):
            await verify_audit(tmp_path / f"{name}.zip")
