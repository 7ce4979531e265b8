import shutil
import time
from contextlib import suppress
from typing import Annotated, Any

from cyclopts import Parameter, validators

from gemba_tasks.agents.providers import refreshed_sessions
from gemba_tasks.cli.projects import show_each_project
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.project import Project
from gemba_tasks.reporting.report import MOST_HOURS, read_report
from gemba_tasks.reporting.sections import SCREEN_COLUMNS, SCREEN_LINES
from gemba_tasks.reporting.wording import report_text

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
        return found.as_json() if as_json else report_text(found, height, max(width, 40))

    show_each_project(view)
