from contextlib import suppress
from typing import Any

from gemba_tasks.agents.providers import refreshed_sessions
from gemba_tasks.cli import context, output
from gemba_tasks.cli.epics import show_epic
from gemba_tasks.cli.escalations import describe_all
from gemba_tasks.cli.projects import SERVICE_DOWN, show_each_project
from gemba_tasks.core.clock import duration
from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import first_few
from gemba_tasks.epics.progress import epic_progress, progress_line
from gemba_tasks.ledger import placements, pull_requests
from gemba_tasks.ledger.escalations import Escalation, open_escalations
from gemba_tasks.ledger.sessions import Session, all_sessions, find_session, seconds_spent
from gemba_tasks.ledger.trusted_beads import trusted_graph
from gemba_tasks.reporting.sections import waiting_text
from gemba_tasks.sessions import views


def status(*, all: bool = False) -> None:
    """List epics, live sessions and what waits for you. Outside a repository, in every project.

    Args:
        all: Add the sessions that have ended.
    """
    show_each_project(lambda project, as_json: _status_of(project, as_json, ended=all))


def _status_of(project: Project, as_json: bool, *, ended: bool) -> dict[str, Any] | str:
    sessions = refreshed_sessions(project)
    waiting = open_escalations(project)
    if ended:
        sessions = all_sessions(project)
    here = {session.ticket for session in sessions}
    away = [
        {"bead": each.bead, "host": each.host, "session": each.session, "epic": each.epic}
        for each in placements.unsettled(project)
        if each.ticket not in here
    ]
    under_way, followed = epic_progress(project), pull_requests.to_show(project)
    if not as_json:
        hosts = [f"{each['bead']} is on {each['host']}." for each in away]
        pulls = first_few([each.line() for each in followed], 10)
        return "\n".join(
            [*map(progress_line, under_way), _overview(sessions, waiting), *hosts, *pulls]
        )
    return {
        "sessions": [views.session_json(session, waiting) for session in sessions],
        "escalations": [each.as_json() for each in waiting],
        "epics": under_way,
        "pull_requests": [each.as_json() for each in followed],
        **({"elsewhere": away} if away else {}),
    }


def show(session: context.SessionOrEpic, /) -> None:
    """Show one session or epic."""
    from gemba_tasks.ledger.turns import count_turns
    from gemba_tasks.scm.local_health import local_health
    from gemba_tasks.sessions.transcript import recent_output

    if epic_id := _epic_named(session):
        return show_epic(epic_id)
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

    return output.show(view, text)


def _epic_named(reference: str) -> str | None:
    """Return the id of the epic that this names. The beads are read only if no session has it."""
    if epic := context.epic(reference):
        return epic.id
    try:
        find_session(project := context.project(), reference)
    except Refused:
        with suppress(GembaError):
            bead = trusted_graph(project).get(reference)
            return bead.id if bead.is_container else None
    return None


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
    parts = [waiting_text(waiting), output.table(headers, rows, 60) if rows else "No live session."]
    if any(not each.ended_at for each in sessions) and not is_serving():
        parts.append(SERVICE_DOWN)
    return "\n\n".join(filter(None, parts))
