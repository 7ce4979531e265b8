from gemba_tasks.agents import controls
from gemba_tasks.cli import context, output
from gemba_tasks.cli.epics import show_epic
from gemba_tasks.core import caller
from gemba_tasks.core.text import first_few
from gemba_tasks.epics.controls import end_epic, pause_epic, resume_epic
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.sessions import views
from gemba_tasks.work.ending import end_session


def pause(session: context.SessionOrEpic, /) -> None:
    if epic := context.epic(session):
        pause_epic(context.project(), epic)
        return show_epic(epic.id)
    return _show(controls.pause(context.session(session)))


def resume(session: context.SessionOrEpic, /) -> None:
    if epic := context.epic(session):
        resume_epic(context.project(), epic)
        return show_epic(epic.id)
    return _show(controls.resume(context.session(session)))


def recycle(session: context.SessionId, /) -> None:
    _show(controls.recycle(context.session(session)))


def end(session: context.SessionOrEpic, /) -> None:
    if epic := context.epic(session):
        end_epic(context.project(), epic, f"its epic was ended by {caller.name()}")
        return show_epic(epic.id)
    ended = end_session(context.session(session), f"ended by {caller.name()}")
    return _show(
        ended, f" Its worktree is kept: {ended.worktree}" if ended.worktree.is_dir() else ""
    )


def clean(*, dry_run: bool = False, discard_ignored: bool = False, branches: bool = False) -> None:
    """Remove finished worktrees whose work is safe elsewhere, and list the merged branches.

    Args:
        dry_run: Only say what would be removed.
        discard_ignored: Also remove those whose only unsaved files are ignored by git.
        branches: Also delete the bead and epic branches whose work the default branch has.
    """
    from gemba_tasks.worktrees import cleanup

    project = context.project()
    verdicts = cleanup.clean(project, dry_run=dry_run, discard_ignored=discard_ignored)
    removed = [str(each.path) for each in verdicts if not each.reason]
    kept = [{"path": str(each.path), "reason": each.reason} for each in verdicts if each.reason]
    lines = [f"{'Would remove' if dry_run else 'Removed'} {path}" for path in removed]
    lines += [f"Kept {each['path']}: {each['reason']}" for each in kept]
    merged = cleanup.merged_branches(project, [each.path for each in verdicts if not each.reason])
    deleted = merged if branches and not dry_run else {}
    cleanup.delete_branches(project, deleted)
    if branches:
        verb = "Would delete" if dry_run else "Deleted"
        lines += [f"{verb} branch {name} (at {tip[:12]})" for name, tip in merged.items()]
    elif merged:
        lines.append(f"Merged: {first_few([*merged], 10)}\nDelete them:  gemba clean --branches")
    result = {"removed": removed, "kept": kept, "merged": [*merged], "deleted": [*deleted]}
    output.show(result, "\n".join(lines) or "Nothing to clean.")


def _show(session: Session, more: str = "") -> None:
    output.show(views.session_json(session), f"{session.bead} is {session.state}.{more}")
