import shutil
import time
from contextlib import suppress
from typing import Annotated, Any

from cyclopts import Parameter, validators

from gemba_tasks.agents.providers import refreshed_sessions
from gemba_tasks.cli.projects import SERVICE_DOWN, show_each_project
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.project import Project
from gemba_tasks.reporting.report import MOST_HOURS, read_report
from gemba_tasks.reporting.sections import SCREEN_COLUMNS, SCREEN_LINES
from gemba_tasks.reporting.wording import report_text
from gemba_tasks.service.endpoint import is_serving

Hours = Annotated[float, Parameter(validator=validators.Number(gt=0, lte=MOST_HOURS))]


def report(*, hours: Hours = 24) -> None:
    """Sum up the night on one screen. Outside a repository, do so for every project.

    Args:
        hours: How far back to look, up to 744.
    """
    width, height = shutil.get_terminal_size((SCREEN_COLUMNS, SCREEN_LINES))

    def view(project: Project, as_json: bool) -> dict[str, Any] | str:
        with suppress(GembaError):  # A backend that is down must not hide the night.
            refreshed_sessions(project)
        found = read_report(project, time.time(), hours)
        if as_json:
            return found.as_json()
        is_held_up = (found.results["running"] or found.results["waiting"]) and not is_serving()
        down = [SERVICE_DOWN] if is_held_up else []
        return "\n".join([report_text(found, height - len(down), max(width, 40)), *down])

    show_each_project(view)
