"""When the night's report is written."""

from prefect.client.schemas.schedules import CronSchedule
from tzlocal import get_localzone_name

_EACH_MORNING = "0 7 * * *"


def report_schedules() -> list[CronSchedule]:
    try:
        return [CronSchedule(cron=_EACH_MORNING, timezone=get_localzone_name())]
    except (LookupError, ValueError):  # A zone without a name, such as TZ=EST5.
        return [CronSchedule(cron=_EACH_MORNING, timezone="UTC")]
