"""Forms of human nodes: validation, signatures, quorums, deadlines and audit."""

import json
from copy import replace

import pytest

import perdure
from perdure.storage.people import sign_answer
from perdure.wire.approvals import Answer
from support.audit_archives import parse_jsonl, read_archive, replace_in_archive, write_archive
from support.form_graphs import INVOICE_JSON, INVOICE_SCHEMA, build_review_graph
from support.graphs import chain, human, map_graph, subgraph
from support.project import wait_until
from support.workflow_handles import get_workflow_handle
from support.workflow_limits import override_workflow_limits


async def wait_for_status(run, status):
    async def has_status():
        return (await run.state()).status == status

    await wait_until(has_status)
    return await run.state()


async def test_an_invalid_value_leaves_the_request_open_and_a_valid_one_is_the_output(run_graph):
    run, state = await run_graph(build_review_graph(), f"```json\n{INVOICE_JSON}\n```")
    [request] = state.requests
    assert (request.form, request.form_value) == (INVOICE_SCHEMA, INVOICE_JSON)
    with pytest.raises(perdure.Invalid, match="form of 'Review' is invalid: amount: -1 is less"):
        await run.answer(choice="approve", data={"amount": -1})
    assert (await run.state()).requests == state.requests

    await run.answer("typo", choice="approve", data={"vendor": "Apex"})
    expected_value = '{"vendor": "Apex", "amount": 19.90}'
    assert (await run.result()).output == expected_value
    [step] = await run.steps("Review")
    assert (step.outputs[0].text, step.outputs[0].data) == ("approve\n\ntypo", expected_value)


async def test_only_the_first_choice_needs_a_valid_value(run_graph):
    run, _ = await run_graph(build_review_graph(), "not JSON")
    with pytest.raises(perdure.Invalid, match="'vendor' is a required property"):
        await run.answer(choice="approve")
    await run.answer(choice="reject", data={"amount": -1})
    assert (await run.result()).output == '{"amount": -1}'


async def test_a_plain_signal_edits_a_form_without_choices_in_a_subgraph(run_graph, client):
    inner_graph = build_review_graph(choices=[])
    run, _ = await run_graph(chain(subgraph("Sub", inner_graph)), INVOICE_JSON)
    handle = await get_workflow_handle(client, run.id)
    await handle.signal("answer", {"data": {"amount": "many"}})
    await handle.signal("answer", {"data": {"amount": 12345678901234567890}})
    state = await wait_for_status(run, "completed")
    assert state.output == '{"vendor": "Acme", "amount": 12345678901234567890}'


async def test_each_map_unit_has_its_own_form(run_graph):
    unit_node = human("Review", choices=["approve"], form={"type": "object"})
    run, _ = await run_graph(map_graph(unit_node), '{"n":1} {"n":2}')

    async def has_two_requests():
        return len((await run.state()).requests) == 2

    await wait_until(has_two_requests)
    assert [request.form_value for request in (await run.state()).requests] == [
        '{"n": 1}',
        '{"n": 2}',
    ]


async def test_a_request_without_a_form_rejects_data(run_graph):
    run, _ = await run_graph(chain(human("Ask")))
    with pytest.raises(perdure.Invalid, match="has no form"):
        await run.answer("text", data={"amount": 1})


@pytest.mark.parametrize(
    ("task", "expected_status"), [(INVOICE_JSON, "completed"), ("{}", "paused")]
)
async def test_a_timeout_approves_only_a_valid_value(run_graph, task, expected_status):
    run, _ = await run_graph(build_review_graph(timeout="0.2s", on_timeout="approve"), task)
    state = await wait_for_status(run, expected_status)
    assert state.output == (task if expected_status == "completed" else None)


async def test_an_edit_voids_earlier_approvals_and_the_audit_shows_it(
    run_graph, client, tmp_path, monkeypatch
):
    override_workflow_limits(monkeypatch, max_history_events=10)
    first, second = (f"{role}-{tmp_path.name}" for role in ("clerk", "manager"))
    first_token, second_token = [await client.people.add(name) for name in (first, second)]
    invoice = {"vendor": "Acme " * 300, "amount": 7000}  # exceeds the inline text limit
    review_graph = build_review_graph(approvers=[first, second], quorum=2)
    run, state = await run_graph(review_graph, json.dumps(invoice))
    [initial] = state.requests

    signed_answer = sign_answer(
        Answer(
            request=initial.id,
            digest=initial.digest,
            person=second,
            choice="approve",
            form_value=INVOICE_JSON,
        ),
        run.id,
        second_token,
    )
    handle = await get_workflow_handle(client, run.id)
    await handle.signal("answer", replace(signed_answer, form_value='{"vendor": "X", "amount": 1}'))
    await run.answer("as extracted", choice="approve", token=first_token)
    [request] = (await run.state()).requests
    assert (request.answered_by, request.digest) == ((first,), initial.digest)

    await run.answer(choice="approve", data={"amount": 6543.21}, token=second_token)
    [request] = (await run.state()).requests
    assert (request.answered_by, request.needed) == ((second,), (first,))
    [edit] = request.edits
    assert (edit.person, edit.voided_approvers) == (second, (first,))
    assert edit.changes == "amount: 7000 → 6543.21"
    with pytest.raises(perdure.Invalid, match="stale"):
        await run.answer(choice="approve", token=first_token, digest=initial.digest)
    with pytest.raises(perdure.Invalid, match="already answered"):
        await run.answer(choice="approve", data={"amount": 6543.21}, token=second_token)

    await run.answer(choice="approve", token=first_token, digest=request.digest)
    assert json.loads((await run.result()).output) == invoice | {"amount": 6543.21}
    assert (await run.steps("Review"))[0].outputs[0].text == "approve"

    path = tmp_path / "run.zip"
    await run.audit(path)
    audit, files = await perdure.verify_audit(path), read_archive(path)
    assert [answer.is_voided for answer in audit.answers] == [True, False, False]
    rows = [row for row in parse_jsonl(files, "answers.jsonl") if row["counted"]]
    assert [json.loads(row["form_value"])["amount"] for row in rows] == [7000, 6543.21, 6543.21]
    altered_files = replace_in_archive(files, b"6543.21", b"9543.21")
    with pytest.raises(perdure.Altered):
        await perdure.verify_audit(write_archive(altered_files, tmp_path / "altered.zip"))
