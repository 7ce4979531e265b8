"""The one place that decides what can be done to an agent, and to a session now."""

from gemba_tasks.core.capability import Capability
from gemba_tasks.core.errors import Refused
from gemba_tasks.ledger.sessions import Session

VERBS = {
    "send_turn": "send to",
    "interrupt": "interrupt",
    "respond": "answer",
    "read_thread": "read the thread of",
    "rollback_files": "roll back the files of",
    "rollback_conversation": "roll back the conversation of",
    "pause": "pause",
    "attach": "attach to",
}
_NEED_AN_AGENT = {"send_turn", "interrupt", "rollback_conversation", "pause", "attach"}
_NEED_IT_AWAKE = {"send_turn", "interrupt", "rollback_conversation"}


def profile_capability(agent: str, lacks: dict[str, str], name: str) -> Capability:
    return Capability(False, f'"{agent}" {lacks[name]}') if name in lacks else Capability(True)


def capability(session: Session, name: str) -> Capability:
    bead = session.bead
    of_profile = profile_capability(session.agent, session.traits.lacks, name)
    if not of_profile.available:
        if session.outcome or name == "read_thread":
            return of_profile._replace(fix=f"Read its output:  gemba peek {bead}")
        attach = f"Attach and do it yourself:  gemba attach {bead}"
        return of_profile._replace(fix=f"{attach}\nOr end the session:         gemba end {bead}")
    if name in _NEED_AN_AGENT and session.outcome:
        return Capability(False, "the session has ended", f"Read its output:  gemba peek {bead}")
    if name in _NEED_AN_AGENT and session.process != "running":
        why = "has exited" if session.process == "exited" else "has not started yet"
        return Capability(False, f"the agent {why}", f"See where it stands:  gemba show {bead}")
    if name in _NEED_IT_AWAKE and session.paused:
        return Capability(False, "the session is paused", f"Resume it:  gemba resume {bead}")
    if name == "rollback_files" and not session.start_checkpoint:
        return Capability(False, "the session has no checkpoint")
    return of_profile


def require(session: Session, name: str) -> None:
    able = capability(session, name)
    if not able.available:
        raise Refused(
            "unavailable", f"cannot {VERBS[name]} {session.bead}: {able.reason}.", able.fix
        )
