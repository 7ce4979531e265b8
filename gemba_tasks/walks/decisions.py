"""What each decision does to an item, and whether it can be made."""

from dataclasses import replace
from typing import get_args

from gemba_tasks.beads.stores import open_store
from gemba_tasks.core import caller
from gemba_tasks.core.capability import Capability
from gemba_tasks.core.errors import Refused, UsageError
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import printable
from gemba_tasks.ledger import audit, revisions
from gemba_tasks.ledger.escalations import find_escalation
from gemba_tasks.ledger.revisions import Revision
from gemba_tasks.ledger.sessions import sessions_of
from gemba_tasks.ledger.trusted_beads import reopen
from gemba_tasks.ledger.walks import DISCARDED, Decision, Item, update_item
from gemba_tasks.sessions.provider import Decision as Answer
from gemba_tasks.walks.walk import current_walk, end_walk
from gemba_tasks.work import revision
from gemba_tasks.work.answers import respond

DECISIONS: tuple[Decision, ...] = get_args(Decision)
MAX_NOTE = 20_000
NEEDS_A_NOTE = {"modify": "what should change", "handoff": "who takes it, and why"}
_ANSWERS: dict[str, Answer] = {"ratify": "approve", "modify": "modify", "reject": "deny"}
_PAST = {
    "ratify": "ratified",
    "modify": "changes requested",
    "reject": "rejected",
    "defer": "deferred",
    "handoff": "handed off",
}
_ALWAYS = {"defer": "bring it up in the next walk", "handoff": "record who takes it"}
_REOPENS = {
    "modify": "reopen it with your note",
    "reject": "reopen it, and offer to take its work back",
}
_EFFECTS = {
    "closed": {"ratify": "accept the work", **_REOPENS},
    "failed": {"ratify": "leave it as it is", **_REOPENS},
    "filed": {"ratify": "accept the bead", "modify": "add your note", "reject": "close it undone"},
}


def choices(project: Project, item: Item) -> dict[Decision, Capability]:
    """Each decision, with what it does or why it cannot be made."""
    effects, why_not, fix = _EFFECTS.get(item.kind, {}), "", ""
    if item.escalation:
        escalation = find_escalation(project, item.escalation)
        answers = escalation.answers
        effects = {name: answers[each] for name, each in _ANSWERS.items() if each in answers}
        why_not = f"a {escalation.kind} takes no such answer"
    elif any(not session.ended_at for session in sessions_of(project, item.bead)):
        effects = {"ratify": effects["ratify"]}
        why_not = "its agent is still running"
        fix = f"Tell it:  gemba send {item.bead} TEXT\nOr end it first:  gemba end {item.bead}"
    effects = effects | _ALWAYS
    return {
        name: Capability(name in effects, effects.get(name, why_not), fix) for name in DECISIONS
    }


def decide(project: Project, item: Item, decision: Decision, note: str = "") -> Item:
    """Carry out a decision and only then record it, so that a failure leaves the item open."""
    note = printable(note.replace("\r\n", "\n")).strip()
    if decision in NEEDS_A_NOTE and not note:
        fix = f'Say {NEEDS_A_NOTE[decision]}:  gemba walk {item.number} {decision} "NOTE"'
        raise UsageError("note_needed", f"{decision} needs a note.", fix)
    if len(note) > MAX_NOTE:
        fix = "Put it in a file, and name that."
        raise Refused("note_too_long", f"a note is at most {MAX_NOTE:,} characters.", fix)
    with locked(project.state / Lock.WALK):
        walk = current_walk(project)
        if walk.id != item.walk or walk.ended_at or walk.find(str(item.number)).decision:
            fix = "See what is left:  gemba walk --list"
            raise Refused("already_decided", f"item {item.number} is no longer open.", fix)
        if not (choice := choices(project, item)[decision]).available:
            message = f"cannot {decision} item {item.number}: {choice.reason}."
            raise Refused("unavailable", message, choice.fix or f"See:  gemba walk {item.number}")
        outcome = _act(project, item, decision, note)
        update_item(project, item, decision=decision, note=note, outcome=outcome)
        audit.record(project, "walk", asked=f"{decision} {item.bead}", outcome=outcome)
        if len(walk.pending) == 1:
            end_walk(project)
    return replace(item, decision=decision, note=note, outcome=outcome)


def _act(project: Project, item: Item, decision: Decision, note: str) -> str:
    outcome = "Recorded on the bead."
    if item.escalation:
        answer = _ANSWERS.get(decision, "defer")
        result = respond(
            project, item.escalation, answer, "" if answer == "defer" else note, via="walk"
        )
        if answer != "defer":
            return f"Answered {item.escalation} with {answer}: {result}."
    beads = open_store(project)
    graph = beads.load()
    if item.bead not in graph.beads and item.escalation:
        return "The bead is gone, so this is recorded only here."
    said = f"Gemba Walk {item.walk}: {_PAST[decision]} by {caller.name()}."
    beads.comment(item.bead, f"{said}\n{note}".strip())
    if decision not in ("modify", "reject"):
        return outcome
    key = f"walk-{item.walk}-{item.number}"
    if item.kind == "filed":
        if decision == "reject":
            beads.close(item.bead, DISCARDED)
            return "Closed, with no work done."
        revisions.record(project, Revision(key, item.bead, None, note))
        return outcome
    outcome = f"Reopened {', '.join(reopen(project, item.bead) or [item.bead])}."
    if note and not (asked := revision.ask(project, item.bead, note, key=key)).text:
        start = f"Start it:  gemba dispatch {asked.epic or item.bead}"
        return f"{outcome} Your note is a new bead, {asked.bead}. {start}"
    return outcome
