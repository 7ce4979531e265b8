from gemba_tasks.cli import context, output
from gemba_tasks.scm.readiness_text import readiness_text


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
    from gemba_tasks.scm import readiness as checks

    report = checks.readiness(project, session, local)
    output.show(report, lambda: readiness_text(report))
