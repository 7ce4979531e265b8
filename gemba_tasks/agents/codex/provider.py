"""Codex, Managed: Gemba's driver runs in the pane, and takes commands from the inbox."""

import json
import os
import sys
import sysconfig
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from gemba_tasks.agents.codex import inbox, reporter
from gemba_tasks.agents.codex.asks import WANTS_TO_RUN
from gemba_tasks.agents.codex.options import DRIVER, parse_options
from gemba_tasks.agents.codex.sandbox import translated
from gemba_tasks.agents.invoked import Invoked, split_path
from gemba_tasks.backends.backend import Launch
from gemba_tasks.backends.environment import inherited_variables
from gemba_tasks.backends.registry import backend_of
from gemba_tasks.core.errors import GembaError, Refused, error_from_json
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.text import spelled_out
from gemba_tasks.core.waiting import wait_until
from gemba_tasks.ledger import turns
from gemba_tasks.ledger.escalations import Escalation
from gemba_tasks.ledger.events import last_event_id
from gemba_tasks.ledger.profile import Profile, Traits
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.sandbox import approvals
from gemba_tasks.sandbox.commands import opening_ports
from gemba_tasks.sandbox.enforcement import agent_policy
from gemba_tasks.sandbox.policy import Policy
from gemba_tasks.sandbox.variables import adapted
from gemba_tasks.sessions.capabilities import VERBS
from gemba_tasks.sessions.events import Asked, Event, event_from
from gemba_tasks.sessions.provider import Decision, Delivery
from gemba_tasks.sessions.spool import Report
from gemba_tasks.sessions.sync import await_event, sync

_PATIENCE_SECONDS = 60
# The agent can write to the spool too, so the channel carries only what the driver sends.
_EVENTS = {"asked", "settled", "turn_ended", "turn_started"}
_EVENTS |= {"notes", "output", "state", "tool", "usage"}
_NO_CONTAINER = "cannot run in a container, since its driver needs Python and Gemba"


class Codex(Invoked):
    def traits(self, profile: Profile) -> Traits:
        limitations = [
            "The pane shows a transcript and takes typed lines; it is not Codex's own screen.",
            "Codex does not always report a command that its sandbox blocks.",
            "An interrupt also drops the turns that were queued.",
        ]
        return Traits(
            "Managed",
            hooks="driver",
            mcp=not profile.container,
            lacks=dict.fromkeys(VERBS, _NO_CONTAINER) if profile.container else {},
            limitations=[f"It {_NO_CONTAINER}."] if profile.container else limitations,
            observes_turns=True,
            reports_tokens=True,
        )

    def program(self, profile: Profile) -> str:
        if profile.container:
            raise Refused(
                "driver_in_container",
                f'"{profile.name}" {_NO_CONTAINER}.',
                "Remove [agent.container], to use Codex's own sandbox.\n"
                'Or run it as an Invoked agent:  binary = "codex", args = ["exec", '
                '"--sandbox", "danger-full-access", "{{prompt}}"]',
            )
        return parse_options(_arguments(profile), helpful=False).codex

    def launch(self, session: Session, prompt: str) -> Launch:
        inbox.clear(session.inbox)
        # This installation's own driver, which need not be on the caller's PATH.
        script = Path(sysconfig.get_path("scripts"), DRIVER)
        driver = [str(script)] if script.exists() else ["-m", f"{__package__}.driver"]
        arguments, env = _arguments(session.profile), {}
        if policy := agent_policy(session):
            options = parse_options(arguments)
            if options.sandbox == "read-only":
                policy = policy.read_only().writing(session.spool)
            variables = _command_variables(session, policy)
            env["PATH"], variables["PATH"] = split_path(session)
            settings = session.kit / "codex-sandbox.json"
            write_atomically(settings, json.dumps(translated(policy, options, variables)).encode())
            arguments.append(f"--policy={settings}")
        argv = [sys.executable, "-I", *driver, *arguments]
        return Launch(argv, env, own_sandbox=True, writes=(session.inbox,))

    def translate(self, session: Session, report: Report) -> Iterable[Event]:
        if report.channel != reporter.CHANNEL:
            return ()
        body = report.json()
        if body["version"] != reporter.VERSION or any(k not in _EVENTS for k, _ in body["events"]):
            raise ValueError("it is not from this version of the Codex driver")
        reported = [event_from(kind, "driver", data) for kind, data in body["events"]]
        return [event for each in reported if (event := _with_approvals(session, each))]

    def send(self, session: Session, text: str) -> Delivery:
        reply = _command(session, self, do="send", text=text)
        delivery: Delivery = reply["delivery"] if reply else "unconfirmed"
        return delivery

    def interrupt(self, session: Session) -> None:
        before = last_event_id(session)
        if _confirmed(session, self, do="interrupt")["turn"] and not await_event(
            session, self, before, lambda event: event.kind == "turn_ended", _PATIENCE_SECONDS
        ):
            raise GembaError("not_interrupted", "Codex did not end its turn.", _look(session))

    def answer(
        self, session: Session, escalation: Escalation, decision: Decision, text: str
    ) -> None:
        word = "approve" if decision == "always" else decision
        _confirmed(session, self, do="answer", request=escalation.request, decision=word, text=text)
        if decision == "always":
            approvals.remember(session, approvals.to_leave(escalation.data["command"]))

    def rewind(self, session: Session, keep_turns: int) -> None:
        kept = turns.list_turns(session)[:keep_turns]
        self.return_to(session, kept[-1].notes if kept else {})

    def return_to(self, session: Session, notes: dict[str, object]) -> None:
        _confirmed(session, self, do="go_back", thread=notes.get("thread"), turn=notes.get("turn"))


def _command_variables(session: Session, policy: Policy) -> dict[str, str]:
    """Name what commands need one by one, since the user's settings may let them inherit none."""
    given = inherited_variables(session) | session.profile.env
    variables = {
        name: value
        for name, value in adapted(policy, given).items()
        if value != given.get(name) or name.startswith("GIT_CONFIG_")
    }
    if ports := opening_ports(policy):
        # bash and zsh each read one file before a command. Only the outermost shell need do so.
        first = session.kit / ".zshenv"
        write_atomically(first, os.fsencode(f"unset BASH_ENV ZDOTDIR\n{ports}"))
        variables |= {"BASH_ENV": str(first), "ZDOTDIR": str(session.kit)}
    return variables


def _with_approvals(session: Session, event: Event) -> Event | None:
    """Offer `always` for a command, or answer for the user if they have said so before."""
    if not isinstance(event, Asked) or not (command := (event.data or {}).get("command")):
        return event
    if approvals.is_approved(session, approvals.to_leave(command)):
        answer = {"do": "answer", "request": event.request, "decision": "approve", "text": ""}
        inbox.post(session.inbox, answer)
        return None
    # The agent can write the spool, so only what the user is shown may be remembered.
    shown = event.prompt.partition("\nIts reason: ")[0] == spelled_out(f"{WANTS_TO_RUN}{command}")
    return replace(event, answers=approvals.WITH_ALWAYS) if shown else event


def _arguments(profile: Profile) -> list[str]:
    """The driver's arguments. A profile may name Codex itself as its binary."""
    codex = [] if Path(profile.binary).name == DRIVER else [f"--codex={profile.binary}"]
    model = [f"--model={profile.model}"] if profile.model else []
    return [*codex, *model, *profile.args]


def _command(session: Session, provider: Codex, **command: object) -> dict[str, Any] | None:
    """The driver's reply, or None if it took the command and gave none."""
    if session.paused:
        resume = f"Resume it:  gemba resume {session.bead}"
        raise Refused("unavailable", f"{session.bead} is paused.", resume)
    posted = inbox.post(session.inbox, command)
    reply = None

    def is_over() -> bool:
        nonlocal reply
        reply = inbox.collect_reply(posted)
        return reply is not None or bool(backend_of(session).poll(session))

    try:
        wait_until(is_over, _PATIENCE_SECONDS, every=0.005)
    finally:
        withdrawn = inbox.withdraw(posted)
    if withdrawn:
        message = "the Codex driver did not respond, so nothing was sent."
        raise Refused("driver_silent", message, _look(session))
    sync(session, provider)
    if reply and "error" in reply:
        raise error_from_json(reply["error"], Refused.exit_status)
    return reply


def _confirmed(session: Session, provider: Codex, **command: object) -> dict[str, Any]:
    if (reply := _command(session, provider, **command)) is None:
        raise GembaError("unconfirmed", "the Codex driver did not confirm that.", _look(session))
    return reply


def _look(session: Session) -> str:
    return (
        f"See its output:  gemba peek {session.bead}\nOr replace it:   gemba recycle {session.bead}"
    )
