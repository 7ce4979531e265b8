import shlex

from gemba_tasks.cli import context, output
from gemba_tasks.core.errors import Refused, UsageError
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


def publish(
    bead: str,
    /,
    *,
    draft: bool = False,
    push_only: bool = False,
    follow: bool = False,
    unfollow: bool = False,
) -> None:
    """Push a bead's or an epic's branch, and open or update its pull request.

    Parameters
    ----------
    bead
        A bead or an epic.
    draft
        Open the pull request as a draft.
    push_only
        Push, and leave pull requests alone. This works with any remote.
    follow
        Then give its failed checks, conflicts and reviews to an agent, and push the fixes.
    unfollow
        Stop following it, and push nothing.
    """
    from gemba_tasks.service.calls import call_flow

    if unfollow and (draft or push_only or follow):
        raise UsageError("usage", "--unfollow takes no other option.", "Leave them out.")
    if push_only and (draft or follow):
        other = "--draft" if draft else "--follow"
        raise UsageError("usage", "--push-only opens no pull request.", f"Leave out {other}.")
    if unfollow:
        return _unfollow(bead)
    asked = {"project": str(context.project().root), "bead_id": bead}
    result = call_flow(
        "publish", asked | {"draft": draft, "push_only": push_only, "follow": follow}
    )
    output.show(result, result["url"] or "Pushed.")
    if follow:
        stop = shlex.join(["gemba", "publish", bead, "--unfollow"])
        output.note("Gemba follows it until it is merged or closed. See:  gemba status")
        output.note(f"To stop:  {stop}")
    return None


def _unfollow(bead: str) -> None:
    from gemba_tasks.core import caller
    from gemba_tasks.ledger import pull_requests

    project = context.project()
    if not (followed := pull_requests.find(project, bead)):
        message = f"no pull request of {bead} is followed."
        raise Refused("not_followed", message, "See those that are:  gemba status")
    text = f"{followed.url} is not followed any more."
    if followed.state != "ended":
        pull_requests.end(project, followed.bead, f"{caller.name()} stopped it.")
        if pull_requests.open_round(project, followed.url):
            end = shlex.join(["gemba", "end", followed.bead])
            text += f"\nIts agent works on, but the fix will not be pushed. To end it:  {end}"
    output.show({"url": followed.url}, text)
