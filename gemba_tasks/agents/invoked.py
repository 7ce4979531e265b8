"""Any command-line agent: Gemba starts it, shows its output, and hears what it reports."""

import os
import re
from collections.abc import Iterable

from gemba_tasks.backends.backend import Launch
from gemba_tasks.backends.environment import inherited_variables, path_outside
from gemba_tasks.backends.registry import backend_of
from gemba_tasks.core.errors import Refused
from gemba_tasks.ledger.escalations import Escalation
from gemba_tasks.ledger.profile import Profile, Traits
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.sessions.events import Event
from gemba_tasks.sessions.provider import Decision, Delivery
from gemba_tasks.sessions.spool import Report

# Linux refuses a longer single argument.
MAX_ARGUMENT_BYTES = 128 * 1024 - 1
_PLACEHOLDER = re.compile(r"\{\{\s*(prompt|prompt_file)\s*\}\}")

INVOKED_LACKS = {
    "send_turn": "is an Invoked agent with no safe way to type a turn",
    "interrupt": "is an Invoked agent and has no interrupt of its own",
    "read_thread": "is an Invoked agent and does not report its conversation",
    "rollback_conversation": "is an Invoked agent and cannot forget turns",
}
INVOKED_LIMITATIONS = [
    "Gemba sees its output and exit status, but not its tool calls, permission prompts or tokens.",
    "Any other state is what it reports itself.",
]


class Invoked:
    """Runs any CLI on a prompt. Other providers extend it, and override what they do better."""

    def traits(self, profile: Profile) -> Traits:
        lacks, limitations = dict(INVOKED_LACKS), list(INVOKED_LIMITATIONS)
        if _is_typed_to(profile):
            del lacks["send_turn"]
            limitations.append("Turns are typed into its terminal, so delivery is unconfirmed.")
        else:
            limitations.append("It takes no turns: an answer or a failed check starts it again.")
        return Traits("Invoked", hooks="none", mcp=False, lacks=lacks, limitations=limitations)

    def program(self, profile: Profile) -> str:
        return profile.binary

    def launch(self, session: Session, prompt: str) -> Launch:
        profile = session.profile
        return Launch(
            [profile.binary, *fill_placeholders(session, prompt)],
            banner=session.prompt_file if profile.preamble == "stdout_banner" else None,
            typed=prompt if _is_typed_to(profile) and not has_placeholder(profile) else None,
        )

    def translate(self, session: Session, report: Report) -> Iterable[Event]:
        return ()

    def observe(self, session: Session) -> Iterable[Event]:
        return ()

    def send(self, session: Session, text: str) -> Delivery:
        # Agent prompts take a line that starts with one of these as a command.
        backend_of(session).paste(session, re.sub(r"(?m)^(?=[!/])", " ", text))
        backend_of(session).press(session, "Enter")
        return "unconfirmed"

    def interrupt(self, session: Session) -> None:
        raise _lacking(session, "interrupt")

    def answer(
        self, session: Session, escalation: Escalation, decision: Decision, text: str
    ) -> None:
        raise Refused("no_such_request", "this agent makes no requests of its own.")

    def rewind(self, session: Session, keep_turns: int) -> None:
        raise _lacking(session, "rollback_conversation")

    def return_to(self, session: Session, notes: dict[str, object]) -> None:
        raise _lacking(session, "rollback_conversation")


def split_path(session: Session) -> tuple[str, str]:
    """Return the `PATH` of an agent CLI that is itself unconfined, and that of its commands.

    Only the second has the worktree's own folders, where the agent can put any program.
    """
    path = (inherited_variables(session) | session.profile.env)["PATH"]
    return path_outside(session.worktree, path), f"{session.kit / 'bin'}{os.pathsep}{path}"


def has_placeholder(profile: Profile) -> bool:
    return any(_PLACEHOLDER.search(argument) for argument in profile.args)


def fill_placeholders(session: Session, prompt: str) -> list[str]:
    """The profile's arguments, with `{{prompt}}` and `{{prompt_file}}` filled in."""
    values = {"prompt": prompt, "prompt_file": str(session.prompt_file)}
    filled = [_PLACEHOLDER.sub(lambda name: values[name[1]], each) for each in session.profile.args]
    if any(len(argument.encode()) > MAX_ARGUMENT_BYTES for argument in filled):
        raise Refused(
            "prompt_too_long",
            f"the task of {session.bead} is over 128 KB, the limit of one argument.",
            f'Shorten the bead, or give "{session.agent}" {{{{prompt_file}}}} in its args.',
        )
    return filled


def _is_typed_to(profile: Profile) -> bool:
    return profile.preamble == "first_message"


def _lacking(session: Session, capability: str) -> Refused:
    return Refused("unavailable", f'"{session.agent}" {INVOKED_LACKS[capability]}.')
