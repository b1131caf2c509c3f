"""Decides which entries of the effect ledger `prune` deletes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime

from temporalio.client import WorkflowExecution

from perdure.client.session import ClientSession
from perdure.storage.content_store import get_content_blob_name
from perdure.storage.effect_ledger import LINEAGE_PREFIX, PROJECT_KEY_PREFIX
from perdure.storage.memories import read_root_execution_id
from perdure.temporal.blob_references import BlobReferenceCollector
from perdure.temporal.histories import ignore_not_found
from perdure.wire.runs import RUN_WORKFLOW


async def find_expired_entries(
    session: ClientSession,
    write_times: Mapping[str, datetime],
    listed_executions: Sequence[WorkflowExecution],
    expired_run_ids: set[str],
    cutoff: datetime,
) -> list[str]:
    """Return the entries of step logs that no remaining run or fork can read.

    Args:
        session: The client's session.
        write_times: The modification time of each blob.
        listed_executions: All workflow executions.
        expired_run_ids: The runs that will be deleted.
        cutoff: Newer entries of an unlisted run are kept, as listings are eventually consistent.
    """
    names_by_root: dict[str, list[str]] = defaultdict(list)
    for name in write_times:
        if name.startswith(f"{LINEAGE_PREFIX}/"):
            names_by_root[name.split("/")[2]].append(name)
    if not names_by_root:
        return []
    client = await session.get_temporal_client()
    retained_roots, expired_roots = set[str](), set[str]()
    for run_id in {item.id for item in listed_executions if item.workflow_type == RUN_WORKFLOW}:
        if description := await ignore_not_found(client.get_workflow_handle(run_id).describe()):
            first_execution_id = description.raw_description.workflow_execution_info.first_run_id
            root = await read_root_execution_id(session.store, run_id, first_execution_id)
            (expired_roots if run_id in expired_run_ids else retained_roots).add(root)
    return [
        name
        for root, names in names_by_root.items()
        if root not in retained_roots
        and (root in expired_roots or max(map(write_times.__getitem__, names)) < cutoff)
        for name in names
    ]


async def list_permanent_blobs(
    session: ClientSession, write_times: Mapping[str, datetime]
) -> list[str]:
    """Return the entries of each `idempotency_key` and their content, which outlive all runs."""
    names = [name for name in write_times if name.startswith(f"{PROJECT_KEY_PREFIX}/")]
    references = BlobReferenceCollector(session.store, session.home.cipher)
    for name in names:
        await references.add_json(await session.store.blobs.read(name))
    content_names = map(get_content_blob_name, references.digests)
    return [*names, *(name for name in content_names if name in write_times)]
