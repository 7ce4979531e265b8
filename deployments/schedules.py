"""When flows run by themselves."""

from prefect.client.schemas.schedules import CronSchedule
from tzlocal import get_localzone_name

from gemba_tasks.checkpoints.nightly import nightly_time


def nightly_schedules() -> list[CronSchedule]:
    """The user's time. A project with a time of its own is served by the catch-up run."""
    if not (at := nightly_time()):
        return []
    cron = f"{at.minute} {at.hour} * * *" + (f" {at.second}" if at.second else "")
    try:
        return [CronSchedule(cron=cron, timezone=get_localzone_name())]
    except (LookupError, ValueError):
        # A zone without a name, such as TZ=EST5. The catch-up run keeps local time instead.
        return [CronSchedule(cron=cron, timezone="UTC")]
