"""What the Prefect UI and its automations are told of a session."""

import shlex
from dataclasses import replace

from prefect import get_run_logger

from gemba_tasks.core.text import fenced, one_line
from gemba_tasks.ledger import escalations, evidence, turns
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.runs import artifacts, current, events, questions
from gemba_tasks.sessions import views
from gemba_tasks.sessions.transcript import last_lines
from gemba_tasks.work.summary import summarize, summary_text

_OUTPUT_LINES = 60


def emit(session: Session, name: str, **payload: str | float | None) -> None:
    subject = session.bead if name.startswith("bead.") else session.id
    about = {"session": session.id, "bead": session.bead, "epic": session.epic}
    events.emit(name, session.project, subject, **about, agent=session.agent, **payload)
    if story := _story(session, name):
        get_run_logger().info("%s", one_line(story, 1000))


def tag_run(session: Session) -> None:
    """Tag the run for filtering, and put the bead's title in its name."""
    current.add_title(session.title)
    current.tag(
        project=session.project.name,
        epic=session.epic,
        bead=session.bead,
        agent=session.agent,
        fidelity=session.traits.fidelity,
    )


def show_session(session: Session) -> None:
    if session.role == "author":
        tag_run(session)  # It may have ended before its agent started.
    # An agent's arguments may hold its prompt.
    facts = views.session_facts(replace(session, command=session.command[:1]))
    if not (session.launches or session.worktree.is_dir()):
        facts |= dict.fromkeys(("Worktree", "Cwd", "Branch"))
    rows = [
        (artifacts.Markdown(name if position == 0 else ""), line)
        for name, value in facts.items()
        if value and name not in ("Attach", "Run")
        for position, line in enumerate(str(value).splitlines())
    ]
    parts = [artifacts.table(["", "As of its latest turn"], rows)]
    if facts["Attach"]:
        gemba = shlex.join(["gemba", "-C", str(session.project.root), "attach", session.id])
        commands = fenced(f"{gemba}\n{shlex.join(session.attach_command)}")
        parts.insert(0, f"Attach with either:\n\n{commands}")
    artifacts.publish("session", "\n\n".join(parts), of=session.bead)


def show_output(session: Session) -> None:
    tail = fenced(last_lines(session, _OUTPUT_LINES) or "(no output)")
    whole = f"The whole transcript: {artifacts.code(session.transcript)}"
    artifacts.publish("transcript", f"{tail}\n\n{whole}", of=session.bead)


def show_evidence(session: Session) -> None:
    items = evidence.evidence_for(session.project, session.bead)
    rows = [(artifacts.Markdown(item["source"]), item["summary"]) for item in items]
    details = [
        f"{artifacts.code(item['summary'])}\n\n{fenced(item['detail'][-3000:].rstrip())}"
        for item in [item for item in items if item["detail"].strip()][-20:]
    ]
    summary = fenced(summary_text(summarize(session.project, session.bead)))
    parts = [summary, artifacts.table(["Source", "Evidence"], rows), *details]
    artifacts.publish("evidence", "\n\n".join(parts), of=session.bead)


def announce_escalations(session: Session) -> None:
    """Announce each escalation once as it opens and once as it closes, across restarts too."""
    news = escalations.unannounced(session)
    if any(each.blocking and not each.closed_at for each in news):
        # Whoever answers from the run's page needs to see what led up to it.
        show_session(session)
        show_output(session)
    for each in news:
        about = {"escalation": each.id, "kind": each.kind, "urgency": each.urgency}
        if not each.announced:
            how = "Resume, in this run's menu"
            if not each.blocking:
                how = f'gemba respond {each.id}, or Resume on the run "respond {each.id}"'
                if not each.closed_at:
                    questions.ask(current.client(), session.project, each)
            asked = f"{each.kind} {each.id}: {one_line(each.prompt, 1000)}"
            get_run_logger().warning("%s\nAnswer it with:  %s", asked, how)
            emit(session, "escalation.opened", **about, prompt=one_line(each.prompt, 1000))
        if each.closed_at:
            get_run_logger().info("%s is closed: %s", each.id, each.resolution)
            emit(session, "escalation.closed", **about, resolution=each.resolution)
        escalations.mark_announced(session.project, each)


def _story(session: Session, event: str) -> str | None:
    """Word an event for the run's log, which should read as an account of the session."""
    match event:
        case "session.started":
            agent = f"{session.agent} ({session.traits.fidelity})"
            return f"{agent} has started on {session.branch}, in {session.worktree}."
        case "turn.ended" if ended := [each for each in turns.list_turns(session) if each.ending]:
            return f"Turn {ended[-1].number}: {ended[-1].ending}. {ended[-1].reply[:2000]}"
        case "bead.closed":
            return f"{session.bead} is closed. Its work is on {session.branch}."
        case "bead.released":
            return f"{session.bead} is given back: {session.detail}"
    return None
