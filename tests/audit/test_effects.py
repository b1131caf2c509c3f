"""Effects in the audit archive, and the approvals that `verify` ties them to."""

import json
from copy import replace
from datetime import timedelta
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from uuid import uuid4

import pytest

from perdure import Altered, verify_audit
from perdure.audit.archive import AuditArchive
from perdure.audit.effects import find_effect_problems
from perdure.audit.evidence import collect_evidence
from perdure.wire.events import EffectRecorded
from support.agents import build_function_tooling, script_tool_calls
from support.audit_archives import parse_jsonl, read_archive, write_archive
from support.effects import PaymentService
from support.graphs import agent, chain, graph, human, subgraph

RECIPIENT = "acme" * 400


@pytest.fixture
async def approved_run(run_graph, client, model, project):
    """`Review` precedes the payment, and `Other` is answered earlier on a parallel branch."""
    PaymentService(project)
    model.reply = script_tool_calls([("pay", {"to": RECIPIENT})], then="paid")
    tool = {"name": "pay", "at_most_once": True, "approve": {"approvers": ["treasurer"]}}
    payer = subgraph("Team", chain(agent("Payer", tooling=build_function_tooling(tool))))
    nodes = [human("Review", choices=["approve"]), human("Other", choices=["approve"]), payer]
    token = await client.people.add(f"person-{uuid4().hex}", ("treasurer",))
    run, _ = await run_graph(graph(nodes, [("Review", "Team")], start=["Review", "Other"]))
    for request in ("Other.1", "Review.1", None):
        await run.answer(choice="approve", request=request, token=token)
        await run.result()
    await run.audit("run.zip")
    return run


async def test_an_effect_is_tied_to_its_own_and_upstream_approvals(approved_run):
    [row] = parse_jsonl(read_archive("run.zip"), "effects.jsonl")
    assert json.loads(row["request"]) == {"to": RECIPIENT}
    assert row["request_digest"] == sha256(row["request"].encode()).hexdigest()
    [effect] = (await verify_audit("run.zip")).effects
    review, approval = effect.approvals
    assert (review.request, review.shown_digest == effect.request_digest) == ("Review.1", False)
    assert (approval.shown_digest, approval.run_id) == (effect.request_digest, None)
    assert approval.people == review.people != ()
    assert (await approved_run.effects())[0].approvals == effect.approvals


async def test_a_changed_effect_fails_verification(approved_run):
    files = read_archive("run.zip")
    changed_report = files["effects.jsonl"].replace(b"acme", b"evil")
    for changed_files in (
        files | {"effects.jsonl": changed_report},
        {name: data for name, data in files.items() if name != "effects.jsonl"},
    ):
        with pytest.raises(Altered):
            await verify_audit(write_archive(changed_files, "changed.zip"))

    archive = AuditArchive(BytesIO(Path("run.zip").read_bytes()))
    archive.verify_manifest()
    evidence = await collect_evidence(archive, archive.read_histories())
    [event] = [event for event in evidence.events if isinstance(event, EffectRecorded)]
    detail = event.typed_detail
    claim = detail.effect.claim
    for changes, expected in [
        ({"request": replace(claim.request, payload="{}")}, "is not the request that"),
        ({"approvals": (replace(claim.approvals[0], people=("x",)),)}, "did not receive"),
        ({"sent_at": claim.sent_at - timedelta(hours=1)}, "was sent before"),
    ]:
        effect = replace(detail.effect, claim=replace(claim, **changes))
        changed_event = replace(event, detail=replace(detail, effect=effect).to_json())
        events = [changed_event if item is event else item for item in evidence.events]
        [problem] = find_effect_problems(replace(evidence, events=events))
        assert expected in problem
