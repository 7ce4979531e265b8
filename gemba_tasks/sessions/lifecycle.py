"""A session's lifecycle: the transitions that alone change it, and what its run does next.

Both halves are pure. `@transition` applies a rule to the session as the ledger has it, so a
caller's copy may be stale. docs/architecture.md draws `MOVES`.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, Concatenate

from gemba_tasks.backends.backend import Handle
from gemba_tasks.core.text import one_line
from gemba_tasks.ledger.profile import Profile, Traits
from gemba_tasks.ledger.sessions import Outcome, Session, Share, Stage, change

type Rule[**P] = Callable[Concatenate[Session, P], Session]

MOVES = {
    Stage.CLAIMED: {Stage.WORKING, Stage.PASSING, Stage.ENDING},
    Stage.WORKING: {Stage.CHECKING, Stage.PASSING, Stage.ACCEPTED, Stage.ENDING},
    Stage.PASSING: {Stage.CLAIMED, Stage.WORKING, Stage.ACCEPTED, Stage.ENDING},
    Stage.CHECKING: {Stage.WORKING, Stage.ACCEPTED, Stage.ENDING},
    Stage.ACCEPTED: {Stage.KEPT, Stage.ENDING},
    Stage.KEPT: {Stage.ENDING},
    Stage.ENDING: {Stage.STOPPED},
    Stage.STOPPED: {Stage.ENDED},
    Stage.ENDED: set(),
}
# A limit that lifts within this time is waited out, even by an agent with a fallback.
SHORT_LIMIT_SECONDS = 300


class Action(Enum):
    START = auto()
    """Take a slot, prepare the worktree and launch the agent."""
    RESTART = auto()
    """Launch the agent again, after a launch or a stop that was cut short."""
    WAIT = auto()
    CHECKPOINT = auto()
    SEND = auto()
    """Give the agent its follow-up."""
    WAKE = auto()
    """Tell the agent that a provider's limit should have lifted."""
    PASS_ON = auto()
    """Give the session to the next agent of its `fallback`, if one can take it."""
    NUDGE = auto()
    """Tell an agent that ended its turn without `bead-done` to finish."""
    ASK = auto()
    """Ask the operator about such a turn."""
    CHECK = auto()
    FAIL = auto()
    """Fail the session, whose agent crashed or whose worktree is gone."""
    STOP_AT_CAP = auto()
    SETTLE = auto()
    """Close the bead or give it back, and end the session unless its agent is kept."""


@dataclass(frozen=True)
class Facts:
    """What the next action depends on, beside the session itself."""

    now: float
    has_worktree: bool = True
    turn_open: bool = False
    turn_unsaved: bool = False
    """A turn has ended, and has no checkpoint yet."""
    blocked: bool = False
    """A blocking escalation is open."""
    faulted: bool = False
    """One of them is about a fault in the run itself."""
    has_question: bool = False
    over_cap: bool = False
    at_cap: bool = False
    """The budget allows no new turn."""
    nudges_allowed: int = 1


def next_action(session: Session, facts: Facts) -> Action:
    """Decide what the session's run does next."""
    exited = session.process == "exited"
    handed_in = (session.reported_done or exited) and not facts.turn_open
    if session.outcome or session.stage is Stage.ACCEPTED:
        return Action.SETTLE
    if facts.faulted:
        return Action.WAIT
    if session.stage is Stage.CLAIMED:
        return Action.PASS_ON if session.leaving else Action.START
    if session.stage is Stage.PASSING and (facts.has_worktree or not session.launches):
        return Action.PASS_ON
    if not facts.has_worktree:
        return Action.FAIL
    # Work that is handed in costs nothing more, so it is judged even at a cap.
    if facts.over_cap and not (handed_in or session.stage is Stage.CHECKING):
        return Action.STOP_AT_CAP
    if session.paused:
        return Action.WAIT
    if facts.turn_unsaved:
        return Action.CHECKPOINT
    if exited and session.accepted:
        return Action.SETTLE
    if session.wake_at and facts.now >= session.wake_at:
        return Action.WAKE
    if session.leaving:
        return Action.STOP_AT_CAP if facts.at_cap else Action.PASS_ON
    if exited and session.judge_at and session.exit_status != 0 and not session.reported_done:
        return Action.FAIL
    if can_take_follow_up(session, facts.turn_open):
        return Action.STOP_AT_CAP if facts.at_cap else Action.SEND
    if session.process in ("none", "stopping"):
        return Action.RESTART
    if session.accepted or session.follow_up or session.wake_at or facts.turn_open:
        return Action.WAIT
    if session.stage is Stage.CHECKING:
        return Action.CHECK  # It was cut short.
    if facts.blocked:
        return Action.WAIT
    if handed_in:
        return Action.CHECK
    if not session.judge_at or facts.now < session.judge_at:
        return Action.WAIT
    if session.nudges < facts.nudges_allowed:
        return Action.NUDGE
    return Action.CHECK if session.nudges and not facts.has_question else Action.ASK


def can_take_follow_up(session: Session, turn_open: bool) -> bool:
    """Tell whether a follow-up waits, and the agent can be given it now."""
    if not session.follow_up or session.paused or session.outcome:
        return False
    if session.leaving or session.stage is Stage.PASSING:
        return False  # It is for the next agent.
    takes_turns = "send_turn" not in session.traits.lacks
    if session.process != "running" or (takes_turns and not session.traits.observes_turns):
        return True
    # One that takes no turns is started again, so its turn must be over first.
    starting = session.traits.observes_turns and session.phase == "initializing"
    # A provider notes `input_covered` while something in the pane keeps it from typing.
    return not (starting or session.notes.get("input_covered") or turn_open)


def transition[**P](rule: Rule[P]) -> Rule[P]:
    """Make a rule change the session in the ledger. The rule itself is `__wrapped__`."""

    @functools.wraps(rule)
    def apply(session: Session, /, *args: P.args, **kwargs: P.kwargs) -> Session:
        return change(session, lambda now: allowed(now, rule(now, *args, **kwargs)))

    return apply


def allowed(before: Session, after: Session) -> Session:
    """Hold a rule's result to `MOVES`, and keep the detail that says why a session ends."""
    assert after.stage in {before.stage, *MOVES[before.stage]}, (before.stage, after.stage)
    return replace(after, detail=before.detail) if before.outcome else after


# The run


@transition
def take_over(session: Session, flow_run_id: str, flow_run_url: str) -> Session:
    return replace(session, flow_run_id=flow_run_id, flow_run_url=flow_run_url)


@transition
def hold_slots(session: Session, names: list[str]) -> Session:
    return replace(session, slots=names)


@transition
def describe(session: Session, detail: str) -> Session:
    return replace(session, detail=detail)


@transition
def count_fault(session: Session) -> Session:
    return replace(session, faults=session.faults + 1)


@transition
def save_start(session: Session, checkpoint: str | None) -> Session:
    return replace(session, start_checkpoint=checkpoint)


# The agent's process


@transition
def reset_agent(session: Session) -> Session:
    """Forget the last agent's conversation, before a fresh one starts."""
    return replace(session, notes={}, detail="", reported_done=False, nudges=0)


@transition
def begin_launch(session: Session) -> Session:
    stage = Stage.WORKING if session.stage in (Stage.CLAIMED, Stage.CHECKING) else session.stage
    launches = session.launches + 1
    return replace(session, stage=stage, launches=launches, phase="initializing", judge_at=None)


@transition
def finish_launch(session: Session, handle: Handle, command: list[str], delivered: str) -> Session:
    """Note that the agent runs, and has the `delivered` part of its follow-up in its prompt."""
    return replace(
        session,
        follow_up=session.follow_up.removeprefix(delivered).strip(),
        process="running",
        exit_status=None,
        command=command,
        attach_command=handle.attach_command,
        pane_id=handle.pane_id,
        container_id=handle.container_id,
    )


@transition
def begin_stop(session: Session) -> Session:
    return replace(session, process="stopping")


@transition
def finish_stop(session: Session) -> Session:
    return replace(session, process="none", paused=False, degraded=None, activity="")


@transition
def set_paused(session: Session, paused: bool) -> Session:
    return replace(session, paused=paused)


@transition
def set_frozen(session: Session, frozen: bool) -> Session:
    return replace(session, frozen=frozen)


# What the agent does


@transition
def enter_phase(session: Session, phase: str, source: str, detail: str = "") -> Session:
    resting = "completed" if session.accepted and phase == "ready" else phase
    return replace(session, phase=resting, state_source=source, detail=detail)


@transition
def begin_turn(session: Session) -> Session:
    """Note a new turn, which takes any work that is being checked back to the agent."""
    return replace(_at_work(_unhindered(session)), judge_at=None, faults=0)


@transition
def end_turn(session: Session, judge_at: float | None, wake_at: float | None) -> Session:
    return replace(session, activity="", judge_at=judge_at, wake_at=wake_at)


@transition
def use_tool(session: Session, activity: str) -> Session:
    return replace(session, activity=activity)


@transition
def use_tokens(session: Session, used_in: int, used_out: int) -> Session:
    tokens_in, tokens_out = session.tokens_in + used_in, session.tokens_out + used_out
    return replace(session, tokens_in=tokens_in, tokens_out=tokens_out)


@transition
def report_done(session: Session) -> Session:
    return replace(session, reported_done=True)


@transition
def set_degraded(session: Session, reason: str | None) -> Session:
    return replace(session, degraded=reason)


@transition
def set_notes(session: Session, notes: dict[str, Any]) -> Session:
    return replace(session, notes={key: each for key, each in notes.items() if each is not None})


@transition
def set_traits(session: Session, traits: Traits) -> Session:
    return replace(session, traits=traits)


@transition
def note_exit(session: Session, status: int | None, at: float) -> Session:
    return replace(
        session,
        process="exited",
        exit_status=status,
        activity="",
        degraded=None,
        paused=False,
        wake_at=None,
        judge_at=at,
    )


# What the agent is told


@transition
def leave_follow_up(session: Session, text: str) -> Session:
    """Keep text for the agent until it can take it. Its claim to be done no longer stands."""
    return _with_follow_up(session, text)


@transition
def set_follow_up(session: Session, text: str) -> Session:
    """Replace the text that waits, as with what is left once a part was delivered."""
    return replace(session, follow_up=text.strip())


@transition
def wake_up(session: Session, text: str) -> Session:
    """Stop waiting out a provider's limit, and leave the agent this text."""
    return _with_follow_up(_unhindered(session), text)


@transition
def nudge(session: Session, text: str) -> Session:
    return replace(_with_follow_up(session, text), nudges=session.nudges + 1, judge_at=None)


@transition
def take_back_turns(session: Session) -> Session:
    """Forget all that followed from the turns that a rollback has dropped."""
    return replace(_at_work(_unhindered(session)), reported_done=False, follow_up="", judge_at=None)


# The next agent


@transition
def give_way(session: Session, reason: str) -> Session:
    """Have the session pass on from an agent that cannot work now, if it has a fallback."""
    if session.given_up or not _may_pass_on(session):
        return session
    return replace(session, leaving=reason)


@transition
def give_up(session: Session, reason: str) -> Session:
    """Fail the session after the agent's last attempt, unless it may pass to another."""
    if _may_pass_on(session):
        return replace(session, leaving=reason, given_up=True)
    return _with_outcome(session, "failed", reason)


@transition
def stay(session: Session, why: str) -> Session:
    """Go on as with no fallback, since no agent can take over."""
    if session.given_up:
        return _with_outcome(session, "failed", "; ".join(filter(None, (session.leaving, why))))
    detail = one_line("; ".join(filter(None, (session.detail, why))), 1000)
    return replace(session, leaving="", detail=detail)


@transition
def pass_on(
    session: Session, share: Share, profile: Profile, traits: Traits, follow_up: str
) -> Session:
    """Give the session, whose agent is stopped, to another. `follow_up` is what still waits."""
    if session.stage not in (Stage.CLAIMED, Stage.WORKING):
        return session
    assert session.process == "none", "two agents would share a worktree"
    go_on = f"Carry on where {session.agent} stopped." if session.launches else ""
    return replace(
        session,
        stage=Stage.PASSING,
        profile=profile,
        traits=traits,
        earlier=[*session.earlier, share],
        leaving="",
        given_up=False,
        follow_up=follow_up or go_on,
        notes={key: each for key, each in session.notes.items() if key == "queued"},
        phase="initializing",
        state_source="backend",
        detail=f"taking over from {session.agent}",
        reported_done=False,
        judge_at=None,
        wake_at=None,
    )


@transition
def finish_passing(session: Session) -> Session:
    """Note that the next agent can be started."""
    if session.stage is not Stage.PASSING:
        return session
    return replace(session, stage=Stage.WORKING if session.launches else Stage.CLAIMED)


# The work


@transition
def hand_in(session: Session) -> Session:
    stage = Stage.CHECKING if session.stage is Stage.WORKING else session.stage
    return replace(session, stage=stage, judge_at=None)


@transition
def hold_work(session: Session) -> Session:
    """Leave the work unaccepted, while the operator is asked about it."""
    judge_at = session.judge_at if session.process == "exited" else None
    return replace(_at_work(session), judge_at=judge_at)


@transition
def return_work(session: Session, feedback: str, *, failed: bool) -> Session:
    """Send the work back to the agent. Only if it `failed` does that cost an attempt."""
    attempts = session.attempts + 1 if failed else session.attempts
    return replace(_with_follow_up(session, feedback), attempts=attempts, nudges=0)


@transition
def waive(session: Session, kind: str) -> Session:
    return replace(session, waived=[*session.waived, kind])


@transition
def use_waiver(session: Session, kind: str) -> Session:
    return replace(session, waived=[each for each in session.waived if each != kind])


@transition
def move_start(session: Session, commit: str) -> Session:
    """Have work that has not begun start from a later commit."""
    return replace(session, base_commit=commit) if session.stage is Stage.CLAIMED else session


@transition
def verify_again(session: Session, commit: str) -> Session:
    """Note that a later commit of work that was accepted has passed the check."""
    return replace(session, verified_commit=commit) if session.accepted else session


@transition
def accept(session: Session, commit: str | None, *, landed: bool) -> Session:
    """Accept a verified commit. Unless it has `landed`, work that began since comes first."""
    moved_on = session.stage in (Stage.WORKING, Stage.PASSING)
    if session.stage is Stage.CHECKING or (landed and moved_on):
        session = replace(session, leaving="", given_up=False)
        return replace(session, stage=Stage.ACCEPTED, accepted=True, verified_commit=commit)
    return session


# The end


@transition
def settle(session: Session) -> Session:
    """Note that the bead is closed or given back. An agent that is not ending is kept."""
    if session.stage is not Stage.ACCEPTED:
        return replace(session, settled=True)
    resting = replace(session, phase="completed", state_source="backend", detail="")
    return replace(resting, settled=True, stage=Stage.KEPT)


@transition
def set_outcome(session: Session, outcome: Outcome, reason: str) -> Session:
    """Decide how the session ends, unless that is decided. Accepted work always completes."""
    return _with_outcome(session, outcome, reason)


@transition
def mark_stopped(session: Session) -> Session:
    return replace(session, stage=Stage.STOPPED)


@transition
def mark_ended(session: Session, at: float) -> Session:
    released = session.released or session.role != "reviewer"
    return replace(session, stage=Stage.ENDED, ended_at=at, released=released)


def _with_outcome(session: Session, outcome: Outcome, reason: str) -> Session:
    if session.outcome:
        return session
    if session.accepted:
        outcome, reason = "completed", ""
    return replace(session, stage=Stage.ENDING, outcome=outcome, detail=one_line(reason, 1000))


def _may_pass_on(session: Session) -> bool:
    """Tell whether another agent may be listed. A later one goes by the first one's list."""
    is_open = session.stage in (Stage.CLAIMED, Stage.WORKING)
    listed = session.profile.fallback or session.earlier
    return bool(is_open and listed and session.role in ("author", "reviewer"))


def _unhindered(session: Session) -> Session:
    """Forget a limit or a lack of credit, since the agent is tried again."""
    return replace(session, wake_at=None, leaving=session.leaving if session.given_up else "")


def _at_work(session: Session) -> Session:
    return replace(session, stage=Stage.WORKING) if session.stage is Stage.CHECKING else session


def _with_follow_up(session: Session, text: str) -> Session:
    waiting = f"{session.follow_up}\n\n{text}".strip()
    return replace(_at_work(session), follow_up=waiting, reported_done=False)
