"""Temporal's own list of a schedule's start times, across clock changes."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from temporalio.api.workflowservice.v1 import ListScheduleMatchingTimesRequest
from temporalio.client import Client

from support.graphs import agent, chain


async def list_start_times(client, project, address, cron, zone):
    """Return the local start times in the next calendar year."""
    graph = project.write_file(chain(agent("A")))
    await client.schedules.create("clock", graph, "task", cron=cron, timezone=zone)
    temporal = await Client.connect(address)
    request = ListScheduleMatchingTimesRequest(namespace=temporal.namespace, schedule_id="clock")
    year = datetime.now(UTC).year + 1
    request.start_time.FromDatetime(datetime(year, 1, 1, tzinfo=ZoneInfo(zone)) - timedelta(0, 1))
    request.end_time.FromDatetime(datetime(year, 12, 31, 23, 59, tzinfo=ZoneInfo(zone)))
    response = await temporal.workflow_service.list_schedule_matching_times(request)
    await client.schedules.delete("clock")
    return [time.ToDatetime(ZoneInfo(zone)) for time in response.start_time]


@pytest.mark.parametrize(
    ("cron", "zone", "period_days"),
    [
        ("30 2 * * *", "Europe/Berlin", 1),
        ("0 2 * * SUN", "Europe/Berlin", 7),
        ("30 2 * * MON", "Europe/Berlin", 7),
        ("30 1 * * *", "America/New_York", 1),
        ("15 2 * * *", "Australia/Lord_Howe", 1),
        ("45 1 * * *", "Australia/Lord_Howe", 1),
        ("@daily", "America/Havana", 1),
        ("30 23 * * *", "America/Santiago", 1),
    ],
)
async def test_a_time_of_day_starts_once_on_each_date(
    client, project, shared_server, cron, zone, period_days
):
    _, address = shared_server
    dates = [time.date() for time in await list_start_times(client, project, address, cron, zone)]
    assert len(dates) >= 365 // period_days
    assert dates == [dates[0] + timedelta(index * period_days) for index in range(len(dates))]
