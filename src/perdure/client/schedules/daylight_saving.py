"""Makes a cron schedule start once at a local time that a clock change skips or repeats.

Temporal matches calendars against local time, so it starts never or twice at such a time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from temporalio.client import (
    ScheduleCalendarSpec,
    ScheduleIntervalSpec,
    ScheduleRange,
    ScheduleSpec,
)

_HORIZON_DAYS = 30 * 366
_DAY = timedelta(days=1)


def adjust_for_clock_changes(spec: ScheduleSpec, now: datetime) -> ScheduleSpec:
    """Return `spec` with the exclusions and intervals for the clock changes after `now`.

    `spec` must come from a schedule's description, in which a cron expression is a calendar.
    """
    intervals, exclusions = [*spec.intervals], [*spec.skip]
    for calendar in spec.calendars:
        if len(_expand_ranges(calendar.hour)) == 24:
            continue  # an hourly schedule follows elapsed time
        for start in _find_affected_starts(calendar, ZoneInfo(spec.time_zone_name or "UTC"), now):
            timestamp = start.timestamp()
            if timestamp < start.replace(fold=1).timestamp():
                # An exclusion removes both occurrences, so the replacement is 1 s after the first.
                exclusions.append(_build_calendar(start))
                timestamp += 1
                # Temporal assumes a change of 1 h. After a shorter one, it also starts 1 h late.
                if (late_start := start + timedelta(hours=1)).hour not in _expand_ranges(
                    calendar.hour
                ):
                    exclusions.append(_build_calendar(late_start))
            # Only an interval can name an absolute time. Its second match is after the horizon.
            intervals.append(ScheduleIntervalSpec(timedelta(seconds=timestamp)))
    return replace(spec, intervals=intervals, skip=exclusions)


def _find_affected_starts(
    calendar: ScheduleCalendarSpec, zone: ZoneInfo, now: datetime
) -> Iterator[datetime]:
    """The local times that match `calendar` and occur never or twice in `zone`."""
    today = now.astimezone(zone).replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
    for day in (today + index * _DAY for index in range(_HORIZON_DAYS)):
        if (
            day.astimezone(UTC) + _DAY != (day + _DAY).replace(fold=1).astimezone(UTC)
            and day.day in _expand_ranges(calendar.day_of_month)
            and day.month in _expand_ranges(calendar.month)
            and day.isoweekday() % 7 in _expand_ranges(calendar.day_of_week)
        ):
            for hour in _expand_ranges(calendar.hour):
                for minute in _expand_ranges(calendar.minute):
                    start = day.replace(hour=hour, minute=minute)
                    if start.utcoffset() != start.replace(fold=1).utcoffset():
                        yield start


def _expand_ranges(ranges: Sequence[ScheduleRange]) -> set[int]:
    return {
        value
        for value_range in ranges
        for value in range(
            value_range.start, max(value_range.start, value_range.end) + 1, value_range.step or 1
        )
    }


def _build_calendar(time: datetime) -> ScheduleCalendarSpec:
    return ScheduleCalendarSpec(
        year=[ScheduleRange(time.year)],
        month=[ScheduleRange(time.month)],
        day_of_month=[ScheduleRange(time.day)],
        hour=[ScheduleRange(time.hour)],
        minute=[ScheduleRange(time.minute)],
    )
