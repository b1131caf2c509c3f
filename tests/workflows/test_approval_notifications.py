"""Webhook and Slack notifications for approval requests."""

import base64
import hmac
import json

import pytest

from support.approval_graphs import build_sign_off_graph
from support.graphs import chain, human, literal
from support.project import wait_until, wait_until_sync
from support.webhooks import run_webhook_receiver


@pytest.fixture
def receiver(isolated_project):
    with run_webhook_receiver(isolated_project) as server:
        yield server


async def test_notifications_are_signed_retried_and_escaped_for_slack(receiver, run_graph):
    options = {"remind_every": "1s", "escalate": {"after": "1s", "to": ["cfo"]}}
    run, _ = await run_graph(
        chain(literal("L", "confidential"), human("H", description="<!channel>", **options))
    )
    await wait_until(
        lambda: (
            {"request.opened", "request.reminded", "request.escalated"}
            <= receiver.get_event_types()
        )
    )
    await run.answer("ok")
    await wait_until(lambda: {"request.settled", "run.completed"} <= receiver.get_event_types())
    for path, headers, body in receiver.deliveries:
        assert b"confidential" not in body
        if path == "/slack":
            assert "<" not in json.loads(body)["text"]
        else:
            signed_content = (
                f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
            )
            digest = base64.b64encode(
                hmac.digest(b"hook-secret", signed_content, "sha256")
            ).decode()
            assert headers["webhook-signature"] == f"v1,{digest}"
    assert any(b"&lt;!channel&gt;" in body for _, _, body in receiver.deliveries)


async def test_a_reopened_request_sends_a_notification(receiver, project, client):
    run = await client.start(project.write_file(chain(human("H", timeout="1s"))))
    await run.result(until=lambda snapshot: snapshot.status == "paused")
    await run.resume()

    def list_deadlines():
        events = (json.loads(body) for path, _, body in receiver.deliveries if path == "/hook")
        return {e["data"]["request"]["deadline"] for e in events if e["type"] == "request.opened"}

    await wait_until(lambda: len(list_deadlines()) == 2)


def test_an_escalated_quorum_completes_across_a_restart(isolated_project, receiver):
    project = isolated_project
    tokens_by_person = {
        name: project.run_json_command("people", "add", name)["token"] for name in ("legal", "cfo")
    }
    options = {"remind_every": "3s", "escalate": {"after": "2s", "to": ["cfo"]}, "timeout": "5m"}
    project.write_file(
        build_sign_off_graph(
            approvers=["legal", "finance"], quorum=2, on_timeout="reject", **options
        )
    )
    start_result = project.run_command("run", "graph.yaml", "--task", "NDA", "--id", "nda")
    assert start_result.returncode == 3
    approve_arguments = ("answer", "nda", "--choice", "approve")
    assert project.run_json_command(*approve_arguments)["status"] == "invalid"
    [request] = project.run_json_command(
        *approve_arguments, env={"PERDURE_TOKEN": tokens_by_person["legal"]}
    )["requests"]
    assert request["answered_by"] == ["legal"]
    project.close()
    project.spawn_command("serve", "--port", "0")
    wait_until_sync(lambda: project.run_json_command("inbox", "--person", "cfo")["requests"])
    assert (
        project.run_json_command(
            *approve_arguments, env={"PERDURE_TOKEN": tokens_by_person["cfo"]}
        )["output"]
        == "Signed(approve)"
    )
    [step] = project.run_json_command("show", "nda", "Sign-off")["steps"]
    answer_details = [note["detail"] for note in step["notes"] if note["kind"] == "answered"]
    assert [(detail["answer"]["person"], detail["digest"]) for detail in answer_details] == [
        ("legal", request["digest"]),
        ("cfo", request["digest"]),
    ]
