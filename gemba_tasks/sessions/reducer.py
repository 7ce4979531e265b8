"""How each event changes a session. `events` lists the kinds."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from gemba_tasks.core.clock import iso
from gemba_tasks.core.text import one_line, printable
from gemba_tasks.ledger import database, escalations, events, evidence, turns
from gemba_tasks.ledger.events import Event
from gemba_tasks.ledger.sessions import Session, reload, update, wake

Changes = dict[str, Any]
_FIRST_WAIT_SECONDS = 30
_LONGEST_WAIT_SECONDS = 1800


def record(session: Session, *happened: Event) -> Session:
    """Apply events, and return the session as they leave it."""
    with database.transaction(session.project):
        session = reload(session)
        for event in _without_secrets(session, happened):
            if event.kind != "notes":
                events.append(session, event)
            changes = _EFFECTS[event.kind](session, event)
            if session.outcome:
                changes.pop("detail", None)  # It says why the session ended.
            session = update(session, at=event.at, **changes)
    wake(session)
    return session


def _without_secrets(session: Session, happened: Sequence[Event]) -> Sequence[Event]:
    """What a container reports goes on to Prefect and the logs, as its output does."""
    box = session.profile.container
    if not (box and (box.secrets or box.pass_env)):
        return happened
    from gemba_tasks.backends.docker.launch_files import values_to_mask
    from gemba_tasks.backends.docker.masking import Mask

    mask = Mask(values_to_mask(session, box))
    return [replace(event, data=mask.apply_to(event.data)) for event in happened]


def _phase(session: Session, event: Event, phase: str) -> Changes:
    escalations.close_kinds(session, ["session_stalled_turn"], "it showed signs of life")
    resting = "completed" if session.finished and phase == "ready" else phase
    return {"phase": resting, "state_source": event.source, "detail": ""}


def _state(session: Session, event: Event) -> Changes:
    note = {"detail": one_line(event.data.get("note") or "", 500)}
    if event.source == "reported" and session.traits.observes_turns:
        # What was observed stands; the agent's own word is shown beside it.
        return {"detail": f"it reports {event.data['state']}. {note['detail']}".strip()}
    return _phase(session, event, event.data["state"]) | note


def _turn_started(session: Session, event: Event) -> Changes:
    prompt = printable(event.data.get("prompt", ""))
    turns.start_turn(session, prompt, event.at, event.data.get("notes", {}))
    escalations.close_kinds(session, escalations.ABOUT_THE_LAST_TURN, "a new turn began")
    if not session.follow_up:
        stopping = escalations.open_escalations(session.project, session)
        asked = [each for each in stopping if each.source == "reported" and each.blocking]
        escalations.close(session, asked, "answered with a new turn")
    changes = _phase(session, event, "working") | {"wake_at": None}
    # Struck off with the agent's own receipt, a follow-up is sent once even if its sender dies.
    words = session.follow_up.split()
    if event.source != "backend" and prompt.split()[: len(words)] == words:
        changes["follow_up"] = ""
    return changes


def _steered(session: Session, event: Event) -> Changes:
    turns.add_to_prompt(session, printable(event.data["prompt"]))
    return {}


def _turn_ended(session: Session, event: Event) -> Changes:
    ending = event.data.get("ending", "finished")
    reply = printable(event.data.get("reply") or "")
    turns.end_turn(session, reply, ending, event.at, event.data.get("notes", {}))
    escalations.close_requests(session, None, "the turn ended")
    changes = _phase(session, event, "ready") | {"activity": "", "signals": session.signals + 1}
    error = event.data.get("error") or reply
    if ending == "error":
        prompt = f"The turn failed: {error}"
        escalations.escalate(session, "provider_error", prompt, source=event.source)
    if ending == "limited":
        in_a_row = len(turns.list_turns(session)) - _last_unlimited(session)
        backoff = min(_FIRST_WAIT_SECONDS * 2 ** min(in_a_row - 1, 10), _LONGEST_WAIT_SECONDS)
        wake_at = max(event.data.get("retry_at") or event.at + backoff, event.at + 1)
        prompt = f"{error}\nGemba goes on by itself at {iso(wake_at)}, or sooner if you approve."
        escalations.escalate(
            session, "usage_limit", prompt, source=event.source, urgency="advisory"
        )
        changes |= {"wake_at": wake_at, "detail": f"waiting out a limit until {iso(wake_at)}"}
    return changes


def _last_unlimited(session: Session) -> int:
    return max((t.number for t in turns.list_turns(session) if t.ending != "limited"), default=0)


def _tool(session: Session, event: Event) -> Changes:
    alive = _phase(session, event, "working") if session.phase == "stalled" else {}
    summary = f"{event.data.get('name', '')}: {event.data.get('summary', '')}"
    return alive | {"activity": one_line(summary.strip(": "), 300)}


def _usage(session: Session, event: Event) -> Changes:
    used_in, used_out = (
        min(max(int(event.data.get(key, 0)), 0), 10**12) for key in ("input", "output")
    )
    return {"tokens_in": session.tokens_in + used_in, "tokens_out": session.tokens_out + used_out}


def _asked(session: Session, event: Event) -> Changes:
    escalations.escalate(session, source=event.source, **event.data)
    return {}


def _settled(session: Session, event: Event) -> Changes:
    resolution = event.data.get("resolution", "answered in the pane")
    escalations.close_requests(session, event.data.get("request"), resolution)
    return {}


def _done(session: Session, event: Event) -> Changes:
    note = event.data.get("note") or "The agent says that the bead is done."
    evidence.add(session, "custom", f"done-{session.signals}", note, source=event.source)
    escalations.close_kinds(session, escalations.ABOUT_THE_LAST_TURN, "it reported bead-done")
    if not (session.traits.observes_turns or session.traits.runs_to_exit):
        turns.end_turn(session, printable(event.data.get("note") or ""), "finished", event.at, {})
    return {"done": True, "signals": session.signals + 1}


def _output(session: Session, event: Event) -> Changes:
    name, text = one_line(event.data["name"]), event.data["text"]
    reference = f"{name}#{events.last_event_id(session)}"
    evidence.add(session, "log", reference, f"{name}: {text}", text, source=event.source)
    return {}


def _notes(session: Session, event: Event) -> Changes:
    merged = session.notes | event.data
    return {"notes": {name: value for name, value in merged.items() if value is not None}}


def _exited(session: Session, event: Event) -> Changes:
    status = event.data["status"]
    turns.end_turn(session, "", "finished" if status == 0 else "error", event.at, {})
    escalations.close_requests(session, None, "the agent exited")
    escalations.close_kinds(session, escalations.ABOUT_THE_LAST_TURN, "the agent exited")
    return _phase(session, event, "working") | {
        "process": "exited",
        "exit_status": status,
        "detail": f"the agent {event.data['cause']}",
        "activity": "",
        "degraded": None,
        "paused": False,
        "wake_at": None,
        "signals": session.signals + 1,
    }


_EFFECTS: dict[str, Callable[[Session, Event], Changes]] = {
    "state": _state,
    "turn_started": _turn_started,
    "steered": _steered,
    "turn_ended": _turn_ended,
    "tool": _tool,
    "usage": _usage,
    "asked": _asked,
    "settled": _settled,
    "done": _done,
    "output": _output,
    "degraded": lambda _, event: {"degraded": event.data.get("reason")},
    "notes": _notes,
    "exited": _exited,
    "rejected": lambda _, event: {"detail": f"a report was dropped: {event.data['reason']}"},
}
