"""Commands that show the project that the user is in or, outside any, every project."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from gemba_tasks.cli import context, output
from gemba_tasks.core.errors import Refused, explain
from gemba_tasks.core.project import Project, present_projects

SERVICE_DOWN = "The service is down, so no bead will close. Start it:  gemba serve --detach"

View = Callable[[Project, bool], dict[str, Any] | str]
"""Gives a project's JSON or, if the flag is false, its text."""


def show_each_project(view: View) -> None:
    as_json = context.options.json
    try:
        project = context.project()
    except Refused as error:
        is_outside = error.code == "not_a_repository" and context.options.folder == Path()
        if not (is_outside and (projects := present_projects())):
            raise
        views = {str(each.root): _or_its_error(view, each, as_json) for each in projects}
        listed = [
            {"project": root, **each} for root, each in views.items() if isinstance(each, dict)
        ]
        texts = (f"== {root}\n{each}" for root, each in views.items())
        return output.show({"projects": listed}, lambda: "\n\n".join(texts))
    shown = view(project, as_json)
    return output.show(shown, lambda: str(shown))


def _or_its_error(view: View, project: Project, as_json: bool) -> dict[str, Any] | str:
    try:
        return view(project, as_json)
    except Exception as error:  # Such as a damaged ledger, which must not hide the other projects.
        return {"error": explain(error).as_json()} if as_json else f"gemba: {explain(error)}"
