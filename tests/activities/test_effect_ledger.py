"""`execute_effect` on workers of different machines, which share only the blob store."""

import asyncio

import pytest

from perdure.activities import effects
from perdure.activities.effects import execute_effect
from perdure.activities.runtime.context import ActivityContext
from perdure.activities.runtime.resources import WorkerResources
from perdure.core.messages import Message
from perdure.storage.blobs import OUTAGE_TIMEOUT_SECONDS, LocalBlobStore
from perdure.storage.effect_ledger import EffectLog
from perdure.storage.home import Home
from perdure.wire.activity_spec import ActivityMetadata
from perdure.wire.effects import EffectAttempt, EffectClaim, EffectOutcome, EffectRequest
from perdure.wire.run_config import RunConfig
from support.s3 import s3_environment, s3_server  # noqa: F401

REQUEST = EffectRequest(summary="pay", payload='{"amount": 19.90}', project_key="invoice-1")


@pytest.fixture
def execute_on_machine(tmp_path, s3_environment, monkeypatch):  # noqa: F811
    """Each call has its own home and worker, and takes no lock that the others see."""
    monkeypatch.setattr(effects, "lock_key", lambda *_: asyncio.Lock())

    async def execute(run_id, send):
        OUTAGE_TIMEOUT_SECONDS.set(60)  # as in an activity; a new SeaweedFS is slow to grant locks
        home = Home(tmp_path / run_id, s3_environment)
        run_config = RunConfig(run_id=run_id, first_execution_id=run_id)
        metadata = ActivityMetadata(run_config=run_config, node="Pay", step="Pay.1", key="effect-0")
        context = ActivityContext(WorkerResources(home, tmp_path, {}), metadata)
        home.create()
        context.resources.activity_lock_path.touch()
        return await execute_effect(context, EffectAttempt(request=REQUEST), send)

    return execute


async def test_one_of_several_machines_sends_and_all_get_its_result(execute_on_machine):
    keys = []

    async def send_slowly(payload, key):
        keys.append(key)
        await asyncio.sleep(effects.LIVENESS_DELAY_SECONDS + 1)
        return Message(text="receipt")

    results = await asyncio.gather(*(execute_on_machine(f"r{n}", send_slowly) for n in range(3)))
    assert keys == ["invoice-1"]
    assert [result.outcome.output.text for result in results] == ["receipt"] * 3
    assert sorted(result.is_reused for result in results) == [False, True, True]


async def test_the_claim_of_a_lost_machine_is_in_doubt(execute_on_machine, monkeypatch):
    monkeypatch.setattr(effects, "LIVENESS_DELAY_SECONDS", 0.3)
    keys = []

    async def send_and_stop(payload, key):
        keys.append(key)
        raise asyncio.CancelledError

    with pytest.raises(asyncio.CancelledError):
        await execute_on_machine("lost", send_and_stop)
    result = await execute_on_machine("next", send_and_stop)
    assert (result.state, result.claim.run_id, keys) == ("in_doubt", "lost", ["invoice-1"])


def build_claim(sender):
    fields = {"log": "effects/keys/k", "position": 0, "key": "k", "run_id": "r", "step": "Pay.1"}
    return EffectClaim(**fields, request=REQUEST, sent_at="2027-01-01T00:00:00Z", sender=sender)


async def test_one_of_several_concurrent_claims_succeeds(tmp_path):
    logs = [EffectLog(LocalBlobStore(tmp_path), "effects/keys/k") for _ in range(8)]
    results = await asyncio.gather(
        *(log.append_claim(build_claim(str(index))) for index, log in enumerate(logs))
    )
    assert results.count(True) == 1
    assert {log.effects[0].claim.sender for log in logs} == {str(results.index(True))}


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        (["unknown", "confirmed"], "confirmed"),
        (["confirmed", "completed"], "completed"),
        (["completed", "confirmed"], "completed"),
        (["confirmed", "failed"], "confirmed"),
    ],
)
async def test_a_late_outcome_does_not_make_an_effect_repeatable(tmp_path, statuses, expected):
    writer, reader = (EffectLog(LocalBlobStore(tmp_path), "effects/keys/k") for _ in range(2))
    await writer.append_claim(claim := build_claim("a"))
    for status in statuses:
        await writer.append_outcome(claim, EffectOutcome(status=status))
    await reader.refresh()
    assert reader.effects[0].status == expected
