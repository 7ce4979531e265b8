"""`gemba evidence` and `gemba diff`: what a bead or an epic came to."""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

from gemba_tasks.agents.providers import refreshed_sessions
from gemba_tasks.cli import context, output
from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.core.project import Project
from gemba_tasks.ledger import epics, placements
from gemba_tasks.ledger.evidence import epic_flags, evidence_for, evidence_of
from gemba_tasks.ledger.sessions import find_session, sessions_of_epic
from gemba_tasks.work.change import change_of
from gemba_tasks.work.summary import summarize, summary_text

_PROOF = ("test_result", "commit", "log")
_MOST_ITEMS = 8


def evidence(bead: str, /, *, all: bool = False) -> None:
    """Show the verdict on a bead's work, its agent's own summary, and the totals.

    Args:
        bead: A bead, one of its sessions, or an epic.
        all: Add every item of the proof: commits, checks, checkpoints. --json lists these.
    """
    project = context.project()
    with suppress(GembaError):  # A backend that is down hides no evidence.
        refreshed_sessions(project)
    if context.options.json:
        return output.show(_items(project, bead), "")
    summary, change = summarize(project, bead), ""
    with suppress(GembaError):  # Its branch, or the repository, is gone.
        found = change_of(project, summary.id)
        change = found.total + (f":  gemba diff {summary.id}" if found.files else "")
    items = _items(project, bead) if all or not summary.beads else []
    if not all:  # The last of its checks and commits, and what its agent chose to keep.
        items = [each for each in items if each["kind"] in _PROOF][-_MOST_ITEMS:]
    columns = ("bead" if summary.beads else "session", "kind", "source", "summary")
    parts = [
        summary_text(summary, change),
        output.table(columns, ([it[name] for name in columns] for it in items), 110)
        if items
        else "",
        "" if all else f"Every item:  gemba evidence {summary.id} --all",
    ]
    return output.show(None, "\n\n".join(filter(None, parts)))


def diff(bead: str, path: str | None = None, /, *, stat: bool = False) -> None:
    """Show what a bead or an epic has changed, with the work that is not committed yet.

    Args:
        bead: A bead, one of its sessions, or an epic.
        path: Only this file or folder, from the top of the repository.
        stat: List the files, without the patch.
    """
    change = change_of(context.project(), bead)
    change.files = change.files_in(path)
    if path is not None and not change.files:
        fix = f"List what it did change:  gemba diff {change.name} --stat"
        raise Refused("path_unchanged", f'{change.name} has not changed "{path}".', fix)
    patch = None if stat else change.patch()
    if context.options.json:
        listed = [asdict(each) for each in change.files]
        return output.show({"files": listed, "patch": patch, "uncommitted": change.uncommitted}, "")
    if change.uncommitted:
        output.note("This includes files of its worktree that are not committed.")
    return output.page_patch(
        change.stat(len(change.files)) if stat else f"{change.stat()}\n\n{patch}"
    )


def _items(project: Project, reference: str) -> list[dict[str, Any]]:
    epic = epics.find(project, reference)
    name = epic.id if epic else reference
    here, away = (
        sessions_of_epic(project, name),
        placements.evidence_elsewhere(project, "epic", name),
    )
    if epic or here or away:
        own = (item for session in here for item in evidence_of(session))
        return [*away, *own, *epic_flags(project, name)]
    placed = placements.of_session(project, reference)
    return evidence_for(project, (placed or find_session(project, reference)).bead)
