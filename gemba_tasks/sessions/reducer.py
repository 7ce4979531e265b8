"""Applying events: what each does to a session's turns, escalations and lifecycle."""

from collections.abc import Sequence
from dataclasses import replace

from gemba_tasks.core.clock import iso
from gemba_tasks.core.prices import ModelRequest
from gemba_tasks.core.text import one_line, printable
from gemba_tasks.ledger import database, escalations, evidence, model_requests, turns
from gemba_tasks.ledger.events import append_event, last_event_id
from gemba_tasks.ledger.sessions import Session, as_of, reload, wake
from gemba_tasks.sessions import events, lifecycle
from gemba_tasks.sessions.events import Event

# How long a turn's own background command may run before the turn is taken to be over.
BACKGROUND_SECONDS = 600
_FIRST_WAIT_SECONDS = 30
_LONGEST_WAIT_SECONDS = 1800
_MOST_TOKENS = 10**12


def record(session: Session, *happened: Event) -> Session:
    """Apply events, and return the session as they leave it."""
    with database.transaction(session.project):
        for event in _without_secrets(session, happened):
            if not isinstance(event, events.Notes):
                name = events.NAMES[type(event)]
                append_event(session, name, event.source, event.values(), event.at)
            with as_of(event.at):
                _apply(reload(session), event)
        session = reload(session)
    wake(session)
    return session


def _apply(session: Session, event: Event) -> None:
    match event:
        case events.State():
            _state(session, event)
        case events.TurnStarted():
            _turn_started(session, event)
        case events.Steered():
            turns.add_to_prompt(session, printable(event.prompt))
        case events.TurnEnded():
            _turn_ended(session, event)
        case events.Tool():
            if session.phase == "stalled":
                _enter_phase(session, event, "working")
            lifecycle.use_tool(session, one_line(f"{event.name}: {event.summary}".strip(": "), 300))
        case events.Usage():
            _usage(session, event)
        case events.Asked():
            escalations.escalate(session, source=event.source, **event.values())
        case events.Answered():
            escalations.close_requests(session, event.request, event.resolution)
        case events.Done():
            _done(session, event)
        case events.Output():
            name, text = one_line(event.name), event.text
            reference = f"{name}#{last_event_id(session)}"
            evidence.add(session, "log", reference, f"{name}: {text}", text, source=event.source)
        case events.Degraded():
            lifecycle.set_degraded(session, event.reason)
        case events.Notes():
            lifecycle.set_notes(session, session.notes | event.notes)
        case events.Capable():
            lifecycle.set_traits(session, replace(session.traits, **event.values()))
        case events.Exited():
            _exited(session, event)
        case events.Rejected():
            lifecycle.describe(session, f"a report was set aside: {one_line(event.reason, 300)}")


def _without_secrets(session: Session, happened: Sequence[Event]) -> Sequence[Event]:
    """Mask a container's secrets, since what it reports goes on to Prefect and the logs."""
    box = session.profile.container
    if not (box and (box.secrets or box.pass_env)):
        return happened
    from gemba_tasks.backends.docker.launch_files import values_to_mask
    from gemba_tasks.core.masking import Mask

    mask = Mask(values_to_mask(session, box))
    return [replace(event, **mask.apply_to(event.values())) for event in happened]


def _enter_phase(session: Session, event: Event, phase: str, detail: str = "") -> None:
    escalations.close_kinds(session, ["session_stalled_turn"], "it showed signs of life")
    lifecycle.enter_phase(session, phase, event.source, detail)


def _state(session: Session, event: events.State) -> None:
    note = one_line(event.note or "", 500)
    if event.source == "reported" and session.traits.observes_turns:
        # What was observed stands; the agent's own word is shown beside it.
        lifecycle.describe(session, f"it reports {event.state}. {note}".strip())
    else:
        _enter_phase(session, event, event.state, note)


def _turn_started(session: Session, event: events.TurnStarted) -> None:
    prompt = printable(event.prompt)
    turns.start_turn(session, prompt, event.at, event.notes)
    escalations.close_kinds(session, escalations.ABOUT_THE_LAST_TURN, "a new turn began")
    if not session.follow_up:
        stopping = escalations.open_escalations(session.project, session)
        asked = [each for each in stopping if each.source == "reported" and each.blocking]
        escalations.close(session, asked, "answered with a new turn")
    _enter_phase(session, event, "working")
    lifecycle.begin_turn(session)
    # The agent's own receipt clears the follow-up, so it is sent once even if its sender dies.
    words = session.follow_up.split()
    if words and event.source != "backend" and prompt.split()[: len(words)] == words:
        lifecycle.set_follow_up(session, "")


def _turn_ended(session: Session, event: events.TurnEnded) -> None:
    reply = printable(event.reply or "")
    turns.end_turn(session, reply, event.ending, event.at, event.notes)
    escalations.close_requests(session, None, "the turn ended")
    error, detail = event.error or reply, ""
    judge_at = wake_at = None
    if event.ending == "finished":
        judge_at = event.at + BACKGROUND_SECONDS if event.background else event.at
        detail = "waiting for its background command" if event.background else ""
    elif event.ending == "error":
        prompt = f"The turn failed: {error}"
        escalations.escalate(session, "provider_error", prompt, source=event.source)
    elif event.ending == "limited":
        wake_at = max(event.retry_at or event.at + _back_off(session), event.at + 1)
        detail = f"waiting out a limit until {iso(wake_at)}"
        prompt = f"{error}\nGemba goes on by itself at {iso(wake_at)}, or sooner if you approve."
        escalations.escalate(
            session, "usage_limit", prompt, source=event.source, urgency="advisory"
        )
    _enter_phase(session, event, "ready", detail)
    lifecycle.end_turn(session, judge_at, wake_at)
    if wake_at and wake_at - event.at > lifecycle.SHORT_LIMIT_SECONDS:
        lifecycle.give_way(session, f"is at a usage limit until {iso(wake_at)}")
    elif event.no_credit:
        lifecycle.give_way(session, "has no credit")


def _back_off(session: Session) -> float:
    """Return the wait after a limit, which doubles with each limited turn in a row."""
    listed = turns.list_turns(session)
    unlimited = max((turn.number for turn in listed if turn.ending != "limited"), default=0)
    doublings = min(len(listed) - unlimited - 1, 10)
    return min(_FIRST_WAIT_SECONDS * 2.0**doublings, _LONGEST_WAIT_SECONDS)


def _usage(session: Session, event: events.Usage) -> None:
    said = (event.input, event.output, event.cache_read, event.cache_write, event.cache_write_1h)
    counts = [min(max(each, 0), _MOST_TOKENS) for each in said]
    lifecycle.use_tokens(session, *counts[:2])
    if event.model:
        tier = event.tier and one_line(event.tier)
        request = ModelRequest(event.at, one_line(event.model, 200), tier, *counts)
        model_requests.record(session, event.request and one_line(event.request, 200), request)


def _done(session: Session, event: events.Done) -> None:
    note = event.note or evidence.NO_NOTE
    evidence.add(session, "custom", f"done-{last_event_id(session)}", note, source=event.source)
    escalations.close_kinds(session, escalations.ABOUT_THE_LAST_TURN, "it reported bead-done")
    if not (session.traits.observes_turns or session.traits.runs_to_exit):
        turns.end_turn(session, printable(event.note or ""), "finished", event.at, {})
    lifecycle.report_done(session)


def _exited(session: Session, event: events.Exited) -> None:
    turns.end_turn(session, "", "finished" if event.status == 0 else "error", event.at, {})
    escalations.close_requests(session, None, "the agent exited")
    escalations.close_kinds(session, escalations.ABOUT_THE_LAST_TURN, "the agent exited")
    _enter_phase(session, event, "working", f"the agent {event.cause}")
    lifecycle.note_exit(session, event.status, event.at)
