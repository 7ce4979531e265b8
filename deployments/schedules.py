"""When flows run by themselves."""

from prefect.client.schemas.schedules import CronSchedule
from tzlocal import get_localzone_name

from gemba_tasks.checkpoints.nightly import nightly_time

_EACH_MORNING = "0 7 * * *"


def nightly_schedules() -> list[CronSchedule]:
    """Schedule the user's nightly time. The catch-up run serves a project that has its own."""
    if not (at := nightly_time()):
        return []
    return [_local(f"{at.minute} {at.hour} * * *" + (f" {at.second}" if at.second else ""))]


def report_schedules() -> list[CronSchedule]:
    return [_local(_EACH_MORNING)]


def _local(cron: str) -> CronSchedule:
    try:
        return CronSchedule(cron=cron, timezone=get_localzone_name())
    except LookupError, ValueError:
        # A zone without a name, such as TZ=EST5. The nightly catch-up run still keeps local time.
        return CronSchedule(cron=cron, timezone="UTC")
