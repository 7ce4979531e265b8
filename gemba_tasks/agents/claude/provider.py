"""Claude Code in its own terminal interface, observed through its hooks."""

from collections.abc import Iterable

from gemba_tasks.agents.claude import hooks, keyboard, requests, screen_events, trust
from gemba_tasks.agents.claude.launch import as_text, check_arguments, first_launch, idle_launch
from gemba_tasks.agents.claude.screen import CURSOR, look, look_until
from gemba_tasks.agents.claude.transcript import Transcript
from gemba_tasks.backends.backend import Launch
from gemba_tasks.backends.registry import backend_of
from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.waiting import wait_until
from gemba_tasks.ledger import escalations, turns
from gemba_tasks.ledger.escalations import Escalation
from gemba_tasks.ledger.events import last_event_id
from gemba_tasks.ledger.profile import Profile, Traits
from gemba_tasks.ledger.sessions import Session, reload
from gemba_tasks.sessions import events, lifecycle
from gemba_tasks.sessions.agent_process import restart_agent, stop_agent
from gemba_tasks.sessions.events import Event
from gemba_tasks.sessions.lifecycle import leave_follow_up
from gemba_tasks.sessions.provider import Decision, Delivery
from gemba_tasks.sessions.reducer import record
from gemba_tasks.sessions.spool import Report
from gemba_tasks.sessions.sync import await_event, sync

_START_SECONDS = 30
_CONFIRM_TRIES = 30
_LIMITATIONS = [
    "No hook reports a dialog at the start or Escape in the pane; Gemba reads the screen for them.",
    "Files that a shell command changes show in the turn's checkpoint, not as tool calls.",
]
_NO_MCP = "In a container it has no MCP server; it reports with gemba-state and gemba-ask."
_OUT_OF_REACH = "keeps its conversation outside the container's own home, out of Gemba's reach"


class Claude:
    def traits(self, profile: Profile) -> Traits:
        box = profile.container
        moved = box and {"HOME", "CLAUDE_CONFIG_DIR"} & {*profile.env, *box.pass_env}
        return Traits(
            "Integrated",
            hooks="claude_code",
            mcp=not box,
            lacks={"rollback_conversation": _OUT_OF_REACH} if moved else {},
            limitations=[*_LIMITATIONS, _NO_MCP] if box else _LIMITATIONS,
            observes_turns=True,
            reports_tokens=True,
        )

    def program(self, profile: Profile) -> str:
        check_arguments(profile)
        return profile.binary

    def launch(self, session: Session, prompt: str) -> Launch:
        lifecycle.set_notes(session, {"first_prompt_due": True})
        return first_launch(session, prompt)

    def translate(self, session: Session, report: Report) -> Iterable[Event]:
        return hooks.translate(session, report)

    def observe(self, session: Session) -> Iterable[Event]:
        return screen_events.observe(session)

    def send(self, session: Session, text: str) -> Delivery:
        session = _started(session, self)
        running = turns.turn_is_open(session)
        typeable = session.phase != "initializing" and not _has_request(session)
        if not (typeable and keyboard.clear_the_way(session, may_escape=not running)):
            leave_follow_up(session, text)
            if typeable:
                _report_covered_input(session)
            return "queued"
        after = last_event_id(session)
        if not keyboard.submit(session, as_text(text)):
            return "unconfirmed"
        for _ in range(1 if session.degraded else _CONFIRM_TRIES):
            if heard := await_event(session, self, after, hooks.is_receipt, 0.5):
                return "confirmed" if heard.kind == "turn_started" else "queued"
            keyboard.confirm_cleaned_text(session)
        record(session, events.Degraded("backend", screen_events.SILENT))
        return "unconfirmed"

    def interrupt(self, session: Session) -> None:
        turn = turns.list_turns(session)[-1]
        no_draft = not _has_request(session) and keyboard.clear_the_way(session, may_escape=False)
        queued = session.notes.get("queued")
        if queued:
            # They start as soon as the turn ends, so there is no idle screen to wait for.
            backend_of(session).press(session, "Escape")
            stopped = bool(look_until(session, lambda now: "Queued ·" not in now.above, 10))
        else:
            stopped = keyboard.escape_until_idle(session)
        if not stopped:
            raise GembaError(
                "not_interrupted",
                f"Claude Code did not stop at Escape in {session.bead}.",
                f"Attach and see why:  gemba attach {session.bead}",
            )
        # A prompt that got no reply is put back in the box, where the next would join it.
        if no_draft and not queued and look(session).box != CURSOR:
            backend_of(session).press(session, "C-c")
        with locked(session.folder / Lock.SYNC):
            session = sync(session, self)
            latest = turns.list_turns(session)[-1]
            if (latest.id, latest.ending) == (turn.id, None):
                record(session, *hooks.end_turn(session, "backend", ending="interrupted"))

    def answer(
        self, session: Session, escalation: Escalation, decision: Decision, text: str
    ) -> None:
        request = escalation.request or ""
        if request.startswith("dialog-"):
            word = "Yes" if decision == "approve" else "No"
            keyboard.choose(session, request.removeprefix("dialog-"), word)
            if escalation.kind == trust.KIND and decision == "approve":
                trust.grant(session.project)  # The other sessions that wait now answer theirs.
        elif look_until(session, lambda now: now.in_dialog, 2):
            requests.answer(session, escalation, decision, text)
        else:
            record(session, events.Answered("backend", request))
            raise Refused(
                "already_answered",
                f"{escalation.id} was answered in the pane.",
                "List the open ones:  gemba escalations",
            )

    def rewind(self, session: Session, keep_turns: int) -> None:
        """Resume a shortened copy of the transcript. The original stays, for the undo."""
        kept = turns.list_turns(session)[:keep_turns]
        session = stop_agent(session, self)  # Which makes it write the transcript out.
        fork = None
        try:
            if kept:
                place = kept[-1].notes
                fork = Transcript.of(session, place["transcript"]).fork_after(place["prompt"])
        except (OSError, LookupError) as error:
            self.return_to(session, session.notes)
            raise GembaError(
                "no_transcript",
                f"cannot go back to turn {keep_turns} of {session.bead}: {error}.",
                f"Start the agent afresh on the files as they are:  gemba recycle {session.bead}",
            ) from error
        self.return_to(session, {"transcript": fork and str(fork)})

    def return_to(self, session: Session, notes: dict[str, object]) -> None:
        session = stop_agent(session, self)
        transcript = Transcript.of(session, notes.get("transcript"))
        resume = ["--resume", transcript.path.stem] if transcript.modified() else []
        lasting = {
            name: session.notes[name] for name in session.notes.keys() & {"model", "counted"}
        }
        session = lifecycle.set_notes(session, lasting)
        session = _started(restart_agent(session, self, idle_launch(session, *resume)), self)
        if session.process != "running":
            raise GembaError(
                "not_resumed",
                f"Claude Code did not start again in {session.bead}.",
                f"See why:  gemba peek {session.bead}",
            )


def _started(session: Session, provider: Claude) -> Session:
    """Wait out the start, unless a dialog holds it up."""

    def is_over() -> bool:
        now = sync(session, provider)
        return now.phase != "initializing" or now.process != "running" or _has_request(now)

    wait_until(is_over, _START_SECONDS)
    return reload(session)


def _report_covered_input(session: Session) -> None:
    record(session, events.Notes("backend", {"input_covered": True}))
    if not turns.turn_is_open(session):
        prompt = (
            "A message waits, since something covers Claude Code's input box."
            f" Close it there:  gemba attach {session.bead}"
        )
        escalations.escalate(session, "session_stalled_turn", prompt, urgency="advisory")


def _has_request(session: Session) -> bool:
    return any(each.request for each in escalations.open_escalations(session.project, session))
