"""Payloads and activities of webhook notifications."""

from datetime import datetime
from typing import Annotated

from perdure.core.record import Record, stored_as
from perdure.wire.activity_spec import ActivityMetadata, ActivitySpec, EmptyPayload
from perdure.wire.approvals import HumanRequest


class Notification(Record):
    event: str
    graph: str
    timestamp: Annotated[datetime, stored_as("at")]
    request: HumanRequest | None = None
    detail: str = ""


class WebhookTargets(Record):
    targets: tuple[str, ...] = ()


class NotificationDelivery(Record):
    metadata: Annotated[ActivityMetadata, stored_as("site")]
    notification: Annotated[Notification, stored_as("notice")]
    targets: tuple[str, ...]


FIND_WEBHOOK_TARGETS = ActivitySpec(
    "find_listeners", EmptyPayload, EmptyPayload, WebhookTargets, is_local=True
)
SEND_NOTIFICATION = ActivitySpec("send_notice", WebhookTargets, Notification, EmptyPayload)
