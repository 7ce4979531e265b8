from gemba_tasks.cli import context, output
from gemba_tasks.core.errors import UsageError
from gemba_tasks.publishing.readiness_text import readiness_text
from gemba_tasks.service.endpoint import ready_endpoint


def readiness(session: str | None = None, /, *, local: bool = False) -> None:
    """Check source control, Beads and analysis. Exits 0 whenever it can report.

    Parameters
    ----------
    session
        A session, bead or epic. Default: the project and all its worktrees.
    local
        Make only the checks that need no network.
    """
    project = context.project()
    if not local and ready_endpoint():
        from gemba_tasks.service.calls import call_flow

        report = call_flow("readiness", {"project": str(project.root), "session": session})
    else:
        from gemba_tasks.publishing.readiness import readiness_report

        report = readiness_report(project, session, local)
    output.show(report, lambda: readiness_text(report))


def publish(bead: str, /, *, draft: bool = False, push_only: bool = False) -> None:
    """Push a bead's or an epic's branch, and open or update its pull request.

    Parameters
    ----------
    bead
        A bead or an epic.
    draft
        Open the pull request as a draft.
    push_only
        Push, and leave pull requests alone. This works with any remote.
    """
    from gemba_tasks.service.calls import call_flow

    if draft and push_only:
        raise UsageError("usage", "--push-only opens no pull request.", "Leave out --draft.")
    asked = {"project": str(context.project().root), "bead_id": bead}
    result = call_flow("publish", asked | {"draft": draft, "push_only": push_only})
    output.show(result, result["url"] or "Pushed.")
