import sys
from pathlib import Path
from typing import Any

from gemba_tasks.cli import context, output
from gemba_tasks.cli.cockpit.overview import Backlog, projects_beside, read_backlog, read_overview
from gemba_tasks.core import progress
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project
from gemba_tasks.service.endpoint import is_serving


def cockpit() -> int:
    """Start, watch, review and merge the work of all projects. With --json, print a snapshot."""
    try:
        here = context.project()
    except Refused as error:
        if error.code != "not_a_repository" or context.options.folder != Path():
            raise
        here = None
    if context.options.json:
        output.show(_snapshot(projects_beside(here)), "")
        return 0
    # Textual draws on stderr.
    if not (output.interactive() and sys.stderr.isatty()):
        raise Refused(
            "no_terminal",
            "the cockpit needs a terminal.",
            "The same as text:  gemba status\nOr as data:        gemba cockpit --json",
        )
    from gemba_tasks.cli.cockpit.app import Cockpit

    app = Cockpit(here)
    with progress.reporting_to(lambda _: None):
        app.run()
    return app.return_code or 0


def _snapshot(projects: list[Project]) -> dict[str, Any]:
    parts = [read_overview(each, read_backlog(each, Backlog())).as_json() for each in projects]
    names = ("sessions", "escalations", "epics", "queued", "faults")
    lists = {name: [each for part in parts for each in part[name]] for name in names}
    return {"projects": [each.root for each in projects], **lists, "serving": is_serving()}
