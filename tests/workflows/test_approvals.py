"""Approval choices, approver identity, quorums, escalation and deadlines."""

import asyncio
import time

import pytest

import perdure
from perdure.wire.approvals import Answer
from perdure.worker.process import start_worker
from support.approval_graphs import build_sign_off_graph
from support.graphs import chain, human, subgraph
from support.project import TIMEOUT_SECONDS, wait_until
from support.workflow_handles import get_workflow_handle


@pytest.fixture
async def tokens(client, tmp_path):
    """Personal tokens by short name. The stored names are unique because the home is shared."""
    groups = {"a": ("legal",), "b": ("finance",), "c": ("finance",), "boss": ("cfo",), "other": ()}
    return {
        key: await client.people.add(f"{key}-{tmp_path.name}", group_names)
        for key, group_names in groups.items()
    }


async def assert_answer_rejected(run, expected_error, *text, **options):
    initial_state = await run.state()
    with pytest.raises(perdure.Invalid, match=expected_error):
        await run.answer(*text, **options)
    assert (await run.state()).requests == initial_state.requests


async def test_only_the_choice_routes_and_the_comment_and_files_are_forwarded(run_graph, model):
    run, _ = await run_graph(build_sign_off_graph())
    await assert_answer_rejected(run, "one of these choices", "approve")
    await assert_answer_rejected(run, "one of these choices", choice="APPROVED")
    await run.answer("I do not approve", choice="reject", attach=[("note.txt", b"clause 4")])
    state = await run.result()
    assert "Signed" not in state.steps and "reject\n\nI do not approve" in state.output
    assert "clause 4" in state.output and next(iter(await run.files())).endswith("/note.txt")


async def test_a_quorum_counts_distinct_verified_approvers(run_graph, client, tokens, tmp_path):
    run, state = await run_graph(build_sign_off_graph(approvers=["legal", "finance"], quorum=2))
    [request] = state.requests
    await assert_answer_rejected(run, "personal token", choice="approve")
    await assert_answer_rejected(run, "may not answer", choice="approve", token=tokens["other"])
    await assert_answer_rejected(run, "stale", choice="approve", token=tokens["a"], digest="0" * 64)
    await client.people.revoke(f"c-{tmp_path.name}")
    await assert_answer_rejected(run, "revoked", choice="approve", token=tokens["c"])
    handle = await get_workflow_handle(client, run.id)
    for signature in (None, "00" * 64):
        forged_answer = Answer(choice="reject", person=f"b-{tmp_path.name}", signature=signature)
        await handle.signal("answer", forged_answer)

    await run.answer(choice="approve", token=tokens["a"])
    await assert_answer_rejected(run, "already answered", choice="approve", token=tokens["a"])

    async def is_in_inbox(person):
        return run.id in [entry.run_id for entry in await client.inbox(f"{person}-{tmp_path.name}")]

    async def has_expected_inboxes():
        return [await is_in_inbox(entry) for entry in ("a", "b", "other")] == [False, True, False]

    await wait_until(has_expected_inboxes)
    await run.answer(choice="approve", token=tokens["b"], digest=request.digest)
    assert (await run.result()).output == "Signed(approve)"
    stored_bytes = b"".join(
        file.read_bytes() for file in client._session.home.path.glob("store/people/*")
    )
    assert tokens["a"].rpartition(".")[2].encode() not in stored_bytes


async def test_two_members_of_one_group_do_not_cover_two_entries(run_graph, tokens):
    run, _ = await run_graph(build_sign_off_graph(approvers=["legal", "finance"], quorum=2))
    for name in ("b", "c"):
        await run.answer(choice="approve", token=tokens[name])
    assert (await run.result()).status == "waiting"
    await run.answer(choice="approve", token=tokens["a"])
    assert (await run.result()).output == "Signed(approve)"


async def test_a_non_approving_choice_resolves_the_request_and_discards_earlier_approvals(
    run_graph, tokens
):
    run, state = await run_graph(build_sign_off_graph(approvers=["legal", "finance"], quorum=2))
    await run.answer(choice="approve", token=tokens["a"])
    await run.answer("shorter", choice="revise", token=tokens["b"])
    [second_request] = (await run.result()).requests
    assert (second_request.answered_by, second_request.inputs[0].text) == (
        (),
        "Draft(revise\n\nshorter)",
    )
    await assert_answer_rejected(
        run, "already settled", choice="approve", token=tokens["c"], request=state.requests[0].id
    )


async def test_concurrent_answers_resolve_a_request_once(run_graph):
    run, state = await run_graph(chain(subgraph("Sub", chain(human("First"))), human("Second")))
    answers = [run.answer(text, request=state.requests[0].id) for text in ("x", "y")]
    outcomes = await asyncio.gather(*answers, return_exceptions=True)
    [second_request] = (await run.result()).requests
    assert [message.text for message in second_request.inputs] == ["xy"[outcomes.index(None)]]
    assert outcomes.count(None) == 1


async def test_escalation_adds_approvers(run_graph, tokens):
    run, _ = await run_graph(
        build_sign_off_graph(approvers=["legal"], escalate={"after": "1s", "to": ["cfo"]})
    )

    async def is_escalated():
        return (await run.state()).requests[0].awaited == ("legal", "cfo")

    await wait_until(is_escalated)
    await run.answer(choice="approve", token=tokens["boss"])
    assert "Signed" in (await run.result()).steps


async def test_on_timeout_selects_the_choice_at_the_deadline(project, client):
    run = await client.start(
        project.write_file(build_sign_off_graph(timeout="1s", on_timeout="reject"))
    )
    assert (await run.ending()).output == "Declined(reject)"


async def test_without_on_timeout_the_run_pauses_and_resume_reopens_the_request(project, client):
    run = await client.start(project.write_file(build_sign_off_graph(timeout="4s")))
    state = await run.result(until=lambda snapshot: snapshot.status == "paused")
    assert "deadline" in state.error
    await assert_answer_rejected(run, "late", choice="approve")
    await run.resume()
    await run.answer(choice="approve")
    assert "Signed" in (await run.result()).steps


@pytest.mark.parametrize(
    ("signal_time", "expected_output"),
    [("before", "Signed(approve)"), ("after", "Declined(reject)")],
)
async def test_the_signal_timestamp_is_compared_with_the_deadline_after_worker_downtime(
    project, signal_time, expected_output
):
    async with perdure.connect() as client:
        async with start_worker(project.directory, None, print), perdure.connect() as start_client:
            run = await start_client.start(
                project.write_file(build_sign_off_graph(timeout="6s", on_timeout="reject"))
            )
            deadline = (await run.result()).requests[0].deadline.timestamp()
        handle = await get_workflow_handle(client, run.id)
        if signal_time == "before":
            await handle.signal("answer", {"choice": "approve"})
        await wait_until(lambda: time.time() > deadline + 0.1)
        if signal_time == "after":
            await handle.signal("answer", {"choice": "approve"})
        async with start_worker(project.directory, None, print), perdure.connect() as result_client:
            assert (await result_client.run(run.id).ending()).output == expected_output


async def test_a_signal_with_invalid_arguments_is_ignored(run_graph, client, tmp_path):
    run, _ = await run_graph(chain(human("H")))
    handle = await get_workflow_handle(client, run.id)
    for arguments in ([], [None], ["fine"], [b"fine"], [{"text": "one"}, {"text": "two"}]):
        await handle.signal("answer", args=arguments)
        await handle.signal("resume", args=arguments)
    await handle.signal("answer", {"text": "fine"})
    assert (await asyncio.wait_for(run.ending(), TIMEOUT_SECONDS)).output == "fine"
    assert len((await run.audit(tmp_path / "audit.zip")).answers) == 1


def test_an_escalation_that_became_due_during_downtime_applies(isolated_project):
    escalate = {"after": "5s", "to": ["cfo"]}
    approval_node = human(
        "Ask", choices=["approve", "reject"], approvers=["finance"], escalate=escalate
    )
    token = isolated_project.run_json_command("people", "add", "cfo")["token"]
    isolated_project.run_json_command(
        "run", isolated_project.write_file(chain(approval_node)), "--task", "t", "--id", "r"
    )
    isolated_project.close()
    time.sleep(5)  # `escalate.after` must elapse while no process is running
    open_requests = isolated_project.run_json_command("inbox", "--person", "cfo")["requests"]
    result = isolated_project.run_json_command(
        "answer", "r", "--choice", "approve", "--token", token
    )
    assert (len(open_requests), result["status"], result["error"]) == (1, "completed", None)
