"""Activities that move a workflow's events and messages to the content store."""

import logging

from perdure.activities.notifications import get_webhook_targets
from perdure.activities.runtime.context import ActivityContext
from perdure.activities.runtime.registry import register_activity
from perdure.core.messages import Blob, MessageBundle
from perdure.errors import UnavailableError
from perdure.storage.activity_results import ActivityResultStore
from perdure.wire.activity_spec import EmptyPayload
from perdure.wire.events import STORE_JOURNAL, STORE_MESSAGES, Journal
from perdure.wire.runs import CLOSE_RUN, CloseRunResult, RunSnapshot

logger = logging.getLogger(__name__)


@register_activity(STORE_JOURNAL)
async def store_journal(context: ActivityContext, _: EmptyPayload, journal: Journal) -> Blob:
    return await context.store.put_record(journal)


@register_activity(STORE_MESSAGES)
async def store_messages(context: ActivityContext, _: EmptyPayload, bundle: MessageBundle) -> Blob:
    return await context.store.put_record(bundle)


@register_activity(CLOSE_RUN)
async def close_run(
    context: ActivityContext, _: EmptyPayload, snapshot: RunSnapshot
) -> CloseRunResult:
    """Store the journal, delete the saved activity results and return the webhook targets."""
    run_id, journal_blob = context.metadata.run_config.run_id, None
    if len(snapshot.journal.entries) > 1:  # replacing a single entry with a page would save nothing
        try:
            journal_blob = await context.store.put_record(snapshot.journal)
        except (OSError, UnavailableError) as error:
            logger.warning(
                "Run %s: cannot store the journal, so it stays in the memo: %s", run_id, error
            )
    try:
        await ActivityResultStore(context.resources.home, run_id).delete_results()
    except (OSError, UnavailableError) as error:
        logger.warning("Run %s: cannot delete the saved activity results: %s", run_id, error)
    return CloseRunResult(journal=journal_blob, webhook_targets=get_webhook_targets(context))
