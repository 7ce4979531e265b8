from gemba_tasks.agents import controls
from gemba_tasks.cli import context, output
from gemba_tasks.cli.epics import show_epic
from gemba_tasks.core import caller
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
    return _show(ended, f" Its worktree is kept: {ended.worktree}")


def clean(*, dry_run: bool = False, discard_ignored: bool = False) -> None:
    """Remove finished worktrees whose work is safe elsewhere. Branches are kept.

    Args:
        dry_run: Only say what would be removed.
        discard_ignored: Also remove those whose only unsaved files are ignored by git.
    """
    from gemba_tasks.worktrees import cleanup

    verdicts = cleanup.clean(context.project(), dry_run=dry_run, discard_ignored=discard_ignored)
    removed = [str(each.path) for each in verdicts if not each.reason]
    kept = [{"path": str(each.path), "reason": each.reason} for each in verdicts if each.reason]
    lines = [f"{'Would remove' if dry_run else 'Removed'} {path}" for path in removed]
    lines += [f"Kept {each['path']}: {each['reason']}" for each in kept]
    output.show({"removed": removed, "kept": kept}, "\n".join(lines) or "Nothing to clean.")


def _show(session: Session, more: str = "") -> None:
    output.show(views.session_json(session), f"{session.bead} is {session.state}.{more}")
