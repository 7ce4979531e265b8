"""A session as the CLI, the cockpit and Prefect's artifacts all show it."""

import shlex
from collections.abc import Sequence
from typing import Any

from gemba_tasks.core.clock import duration, iso
from gemba_tasks.core.text import one_line
from gemba_tasks.ledger import turns
from gemba_tasks.ledger.escalations import Escalation, blocking_escalation, open_escalations
from gemba_tasks.ledger.sessions import Session, Stage, seconds_spent
from gemba_tasks.sandbox.enforcement import Enforcement, recorded_enforcement
from gemba_tasks.sessions.capabilities import VERBS, capability


def session_json(session: Session, waiting: Sequence[Escalation] | None = None) -> dict[str, Any]:
    """Describe a session. A caller that shows many passes the open escalations as `waiting`."""
    if waiting is None:
        waiting = open_escalations(session.project, session)
    enforced = Enforcement() if session.profile.container else recorded_enforcement(session)
    plain = ("id", "bead", "title", "epic", "agent", "state", "state_source", "detail", "activity")
    placed = (
        "role",
        "cwd",
        "branch",
        "base",
        "command",
        "pane_id",
        "container_id",
        "attach_command",
    )
    linked = ("exit_status", "start_checkpoint", "flow_run_id", "flow_run_url")
    return {name: getattr(session, name) for name in (*plain, *placed, *linked)} | {
        "provider": session.profile.provider,
        "model": session.profile.model or session.notes.get("model"),
        "fidelity": session.traits.fidelity,
        "backend": session.profile.backend,
        "worktree": str(session.worktree),
        "transcript": str(session.transcript),
        "hooks": session.traits.hooks,
        "mcp": session.traits.mcp,
        "bridge": _bridge(session),
        "sandbox": enforced.as_json(session.profile) if enforced else None,
        "degraded": session.degraded,
        "limitations": session.traits.limitations,
        "tokens": session.tokens_in + session.tokens_out if session.traits.reports_tokens else None,
        "seconds": round(seconds_spent(session), 1),
        "created_at": iso(session.created_at),
        "ended_at": iso(session.ended_at) if session.ended_at else None,
        "capabilities": {name: capability(session, name).as_json() for name in VERBS},
        "escalations": [each.as_json() for each in waiting if each.session == session.id],
    }


def state_label(session: Session) -> str:
    """Word the state. One that the agent reported is never shown as an observed one."""
    if _waits_for(session):
        return f"{session.state} (waiting for you)"
    reported = session.state == session.phase and session.state_source == "reported"
    return f"{session.state} (reported)" if reported else session.state


def doing(session: Session) -> str:
    if session.degraded:
        return f"bridge degraded: {session.degraded}"
    if asked := _waits_for(session):
        return one_line(f"{asked.kind}: {asked.prompt}", 200)
    if session.stage is Stage.CHECKING and not session.paused:
        return "its work is being checked"
    return session.detail or session.activity


def session_facts(session: Session) -> dict[str, object]:
    """Describe a session for people. Empty values are meant to be left out."""
    view = session_json(session, ())
    used = [duration(view["seconds"]), *([f"{view['tokens']:,} tokens"] if view["tokens"] else [])]
    reviewed = f"{session.base_commit[:7]} of {session.base}"
    place = (session.container_id or "")[:12] or session.pane_id or ""
    lacking = {name: able for name, able in view["capabilities"].items() if not able["available"]}
    return {
        "Session": session.id,
        "Bead": f"{session.bead}  {session.title}",
        "Epic": session.epic,
        "State": f"{state_label(session)}  {doing(session)}".strip(),
        "Agent": f"{session.agent} ({view['fidelity']}, provider {view['provider']})",
        "Model": view["model"],
        "Signals": f"hooks: {view['hooks']}, MCP: {'yes' if view['mcp'] else 'missing'}",
        "Backend": f"{view['backend']} {place}",
        "Sandbox": view["sandbox"] and "\n".join(view["sandbox"]["summary"]),
        "Worktree": session.worktree,
        "Cwd": session.cwd,
        "Branch": session.branch and f"{session.branch} (for {session.base})",
        "Reviews": reviewed if session.role == "reviewer" else None,
        "Command": session.activity or shlex.join(session.command),
        "Used": ", ".join(used),
        "Can": ", ".join(name for name in VERBS if name not in lacking),
        "Cannot": "\n".join(f"{name}: {able['reason']}" for name, able in lacking.items()),
        "Attach": ("attach" not in lacking and f"gemba attach {session.id}") or None,
        "Run": session.flow_run_url,
    }


def thread_json(session: Session) -> list[dict[str, Any]]:
    from gemba_tasks.checkpoints.compare import changed_files
    from gemba_tasks.core.errors import GembaError

    thread = []
    for turn in turns.list_turns(session):
        files = None
        if turn.start_checkpoint and turn.checkpoint:
            try:
                changes = changed_files(session.project, turn.start_checkpoint, turn.checkpoint)
                files = [change["path"] for change in changes]
            except GembaError:
                pass  # Retention has dropped one of the two.
        shown = ("number", "prompt", "reply", "ending", "start_checkpoint", "checkpoint")
        fields = {name: getattr(turn, name) for name in shown}
        thread.append(fields | {"started_at": iso(turn.started_at), "files": files})
    return thread


def _waits_for(session: Session) -> Escalation | None:
    return None if session.ended_at else blocking_escalation(session)


def _bridge(session: Session) -> str | None:
    if not session.traits.observes_turns:
        return None
    return "degraded" if session.degraded else "ok"
