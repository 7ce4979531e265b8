from gemba_tasks.agents.providers import refreshed_sessions
from gemba_tasks.cli import context, output
from gemba_tasks.cli.escalations import describe_all
from gemba_tasks.core.clock import duration
from gemba_tasks.ledger import placements
from gemba_tasks.ledger.escalations import Escalation, open_escalations
from gemba_tasks.ledger.sessions import Session, all_sessions, seconds_spent
from gemba_tasks.sessions import views


def status(*, all: bool = False) -> None:
    """List live sessions and open escalations.

    Args:
        all: Add the sessions that have ended.
    """
    project = context.project()
    sessions = refreshed_sessions(project)
    waiting = open_escalations(project)
    if all:
        sessions = all_sessions(project)
    here = {session.ticket for session in sessions}
    away = [
        {"bead": each.bead, "host": each.host, "session": each.session, "epic": each.epic}
        for each in placements.unsettled(project)
        if each.ticket not in here
    ]
    if context.options.json:
        listed = [views.session_json(session, waiting) for session in sessions]
        shown = {"sessions": listed, "escalations": [each.as_json() for each in waiting]}
        output.show(shown | ({"elsewhere": away} if away else {}), "")
    else:
        hosts = [f"{each['bead']} is on {each['host']}." for each in away]
        output.show(None, "\n".join([_overview(sessions, waiting), *hosts]))


def show(session: context.SessionId, /) -> None:
    """Show one session."""
    from gemba_tasks.ledger.turns import count_turns
    from gemba_tasks.scm.local_health import local_health
    from gemba_tasks.sessions.transcript import recent_output

    found = context.session(session)
    health = (
        local_health(found.project, found.worktree, found.base) if found.worktree.is_dir() else None
    )
    view = views.session_json(found) | {
        "turns": count_turns(found),
        "source_control": health and health.as_json(),
    }

    def text() -> str:
        facts = views.session_facts(found) | {
            "Git": health.summary() if health else "the worktree is gone",
            "Turns": view["turns"],
            "Output": recent_output(found, 8),
        }
        waiting = describe_all(open_escalations(found.project, found))
        return f"{output.facts(facts)}\n\n{waiting}".strip()

    output.show(view, text)


def _overview(sessions: list[Session], waiting: list[Escalation]) -> str:
    from gemba_tasks.service.endpoint import is_serving

    rows = [
        (
            *(each.id, each.bead, each.agent, each.traits.fidelity, views.state_label(each)),
            *(duration(seconds_spent(each)), views.doing(each) or each.title),
        )
        for each in sessions
    ]
    headers = ("session", "bead", "agent", "fidelity", "state", "time", "doing")
    parts = [describe_all(waiting), output.table(headers, rows, 60) if rows else "No live session."]
    if any(not each.ended_at for each in sessions) and not is_serving():
        parts.append("The service is down, so no bead will close. Start it:  gemba serve --detach")
    return "\n\n".join(filter(None, parts))
