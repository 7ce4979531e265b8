import textwrap
from typing import Any

from gemba_tasks.agents import controls
from gemba_tasks.cli import context, output
from gemba_tasks.sessions import views
from gemba_tasks.sessions.capabilities import require

DELIVERIES = {
    "confirmed": "the agent has begun the turn.",
    "queued": "the agent takes it when it is free.",
    "unconfirmed": "it was typed once, and nothing says that it was taken. Look with gemba peek.",
}


def send(session: context.SessionId, text: context.Text, /) -> None:
    """Send an agent another turn.

    Args:
        text: What to say. `-` reads standard input.
    """
    delivery = controls.send(context.session(session), context.text_or_stdin(text))
    output.show({"delivery": delivery}, f"{delivery.capitalize()}: {DELIVERIES[delivery]}")


def interrupt(session: context.SessionId, /) -> None:
    found = controls.interrupt(context.session(session))
    output.show(views.session_json(found), f"{found.bead} is {found.state}.")


def thread(session: context.SessionId, /) -> None:
    found = context.session(session)
    require(found, "read_thread")
    turns = views.thread_json(found)
    output.show({"turns": turns}, lambda: "\n\n".join(map(_describe, turns)) or "No turn yet.")


def _describe(turn: dict[str, Any]) -> str:
    lines = [
        f"Turn {turn['number']} ({turn['ending'] or 'running'}),"
        f" checkpoint {turn['checkpoint'] or 'none'}",
        textwrap.indent(turn["prompt"].strip(), "  > ", lambda _: True),
        textwrap.indent(turn["reply"].strip(), "  "),
        f"  Changed: {', '.join(turn['files'])}" if turn["files"] else "",
    ]
    return "\n".join(filter(None, lines))
