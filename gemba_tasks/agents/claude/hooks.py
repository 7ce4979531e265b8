"""Turning Claude Code's hook reports into events.

| Note         | Holds                                                               |
| ------------ | ------------------------------------------------------------------- |
| `transcript` | the conversation's file; its name is the conversation's id          |
| `prompt`     | Claude Code's id for the latest prompt                              |
| `queued`     | messages that it has accepted and not yet shown to the model        |
| `background` | the reply so far, while the turn waits for subagents                |
| `stopping`   | how the turn will end, unless another Stop hook sends the model back |
| `requests`   | open requests: the subagent that made each, and a digest of the call |
| `counted`    | the tokens already counted for the latest replies                   |
| `heard`      | when a hook last reported                                           |

`input_covered` is set while text waits for the input box to come back, as from an editor.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from gemba_tasks.agents.claude import requests, transcript
from gemba_tasks.agents.claude.failures import failed_turn
from gemba_tasks.ledger import turns
from gemba_tasks.ledger.events import LoggedEvent, Source
from gemba_tasks.ledger.sessions import Session, reload
from gemba_tasks.sessions import events
from gemba_tasks.sessions.events import Event
from gemba_tasks.sessions.spool import Report

Hook = dict[str, Any]
_STATUS: dict[str, events.ToolStatus] = {
    "PreToolUse": "started",
    "PostToolUse": "finished",
    "PostToolUseFailure": "failed",
}
_EDITORS = ("Write", "Edit", "MultiEdit", "NotebookEdit")
_SUMMARIES = ("command", "file_path", "notebook_path", "pattern", "url", "query", "description")
_PASTE_WRAPPER = re.compile(r'^</?pasted_content id="[^"]*">\n?', re.MULTILINE)
_REPLIES_REMEMBERED = 100
_MOST_WAITING = 100
_CLOCK_SLACK_SECONDS = 0.01
_QUEUED = "a message is queued"


def translate(session: Session, report: Report) -> Iterator[Event]:
    if report.channel == "usage":
        yield from _usage(session, report)
    elif report.channel == "withdrawn":
        yield from settle(session, lambda name, _: name == report.fields()["request"])
    elif report.channel == "request":
        yield from _request(session, report.json())
        yield _notes(heard=report.at)
    elif report.channel == "hook":
        hook = report.json()
        if session.degraded:
            yield events.Degraded("hook", None)
        name = hook["hook_event_name"]
        if "stopping" in session.notes and "agent_id" not in hook:
            yield from _after_stop(session, hook)
            session = reload(session)
        if name in ("PreToolUse", "Stop", "StopFailure") and "agent_id" not in hook:
            yield from _follow(session, hook)
            session = reload(session)  # Each event is applied as it is yielded.
        yield from _HANDLERS[name](session, hook | {"at": report.at})
        yield _notes(heard=report.at)


def is_receipt(event: LoggedEvent) -> bool:
    """Whether Claude Code says that it has taken a message."""
    return (event.kind == "turn_started" and not event.data.get("unannounced")) or (
        event.kind == "state" and event.source == "hook" and event.data.get("note") == _QUEUED
    )


def end_turn(session: Session, source: Source, **data: Any) -> Iterator[Event]:
    """End the turn. Claude Code starts on any queued messages at once, and no hook says so."""
    yield from settle(session, lambda *_: True, "the turn ended")
    yield events.TurnEnded(source, **data, notes=_place(session.notes))
    yield _notes(queued=None, background=None, stopping=None)
    if queued := session.notes.get("queued"):
        yield events.TurnStarted(
            source, "\n\n".join(queued), _place(session.notes), unannounced=True
        )
        yield _notes(prompt=None)  # The next hook tells the new turn's id.


def finish_stop(session: Session) -> Iterator[Event]:
    """End the turn as its Stop hook described it, now that no other hook has objected."""
    stop = session.notes["stopping"]
    yield from end_turn(session, "hook", reply=stop["reply"], background=stop["background"])


def settle(
    session: Session,
    is_over: Callable[[str, list[str]], bool],
    resolution: str = "answered in the pane",
) -> Iterator[Event]:
    waiting = session.notes.get("requests", {})
    over = [name for name, call in waiting.items() if is_over(name, call)]
    for name in over:
        requests.release(session, name)
        yield events.Answered("hook", name, resolution)
    if over:
        yield _notes(requests={name: waiting[name] for name in waiting if name not in over})


def _session_start(session: Session, hook: Hook) -> Iterator[Event]:
    yield _notes(transcript=str(hook["transcript_path"]))
    if model := hook.get("model"):
        yield _notes(model=str(model))
    yield events.Answered("hook", session.notes.get("dialog", ""))
    if session.phase == "initializing" and not session.notes.get("first_prompt_due"):
        yield events.State("hook", "ready")


def _prompt(session: Session, hook: Hook) -> Iterator[Event]:
    text = _PASTE_WRAPPER.sub("", hook["prompt"]).strip()
    running = turns.turn_is_open(session)
    # Claude Code wakes itself with such a prompt when a background task ends.
    wakes_itself = text.startswith("<task-notification>")
    if running and wakes_itself:
        yield _notes(prompt=hook["prompt_id"], background=None)
    elif running and session.notes.get("prompt") in (hook["prompt_id"], None):
        queued = [*session.notes.get("queued", ()), text][-_MOST_WAITING:]
        yield _notes(queued=queued, prompt=hook["prompt_id"])
        yield events.State("hook", "working", _QUEUED)
    else:
        if running:
            # Either its subagents work on, or Escape was pressed in the pane just now.
            reply = session.notes.get("background")
            yield events.TurnEnded(
                "hook",
                reply,
                "interrupted" if reply is None else "finished",
                notes=_place(session.notes),
            )
        yield from _begin(hook, "(A background task ended.)" if wakes_itself else text)


def _begin(hook: Hook, prompt: str) -> Iterator[Event]:
    place = {"transcript": str(hook["transcript_path"]), "prompt": hook.get("prompt_id")}
    yield _notes(**place, first_prompt_due=None, queued=None, background=None)
    yield events.TurnStarted("hook", prompt, place)


def _follow(session: Session, hook: Hook) -> Iterator[Event]:
    """Keep up with a turn that no prompt announced."""
    if not turns.turn_is_open(session):
        yield from _begin(hook, "(Claude Code went on by itself.)")
    elif hook.get("prompt_id") != session.notes.get("prompt"):
        # A new id with messages queued: Escape in the pane cut the turn short, and they began.
        if session.notes.get("queued") and "prompt" in session.notes:
            yield from end_turn(session, "hook", ending="interrupted")
        yield _notes(prompt=hook.get("prompt_id"))


def _tool(session: Session, hook: Hook) -> Iterator[Event]:
    name, arguments = hook["tool_name"], hook["tool_input"]
    status = _STATUS[hook["hook_event_name"]]
    if status != "started":
        waiting = session.notes.get("requests", {})
        own = next((request for request, call in waiting.items() if call == _call(hook)), None)
        yield from settle(session, lambda request, _: request == own)
        if stopped := requests.stopped_in_result(session, hook):
            yield events.Output("hook", "sandbox", stopped)
    summary = next((str(arguments[key]) for key in _SUMMARIES if key in arguments), "")
    files = [summary.removeprefix(f"{session.cwd}/")] if name in _EDITORS else []
    changed = files if status == "finished" else []
    yield events.Tool("hook", name, "".join(files) or summary, status, changed)


def _batch(session: Session, hook: Hook) -> Iterator[Event]:
    agent = hook.get("agent_id", "")
    yield from settle(session, lambda _, call: call[0] == agent)
    # The model is shown queued messages together with the results of its tools.
    if not agent and (queued := session.notes.get("queued")):
        yield events.Steered("hook", "\n\n".join(queued))
        yield events.State("hook", "working")
        yield _notes(queued=None)


def _stop(session: Session, hook: Hook) -> Iterator[Event]:
    """Note that the model has stopped. The project's own Stop hooks may yet send it back."""
    reply = hook.get("last_assistant_message") or ""
    tasks = hook.get("background_tasks") or ()
    running = {task.get("type") for task in tasks if task.get("status") == "running"}
    # A background shell may be a server that never ends, but a subagent is part of the turn.
    if "subagent" in running:
        yield _notes(background=reply)
    else:
        yield _notes(stopping={"reply": reply, "background": bool(running), "at": hook["at"]})


def _after_stop(session: Session, hook: Hook) -> Iterator[Event]:
    """Tell from the next hook whether the turn ended, or a Stop hook has made it go on."""
    if hook.get("prompt_id") != session.notes.get("prompt"):
        yield from finish_stop(session)
    elif hook["hook_event_name"] != "UserPromptSubmit":
        yield _notes(stopping=None)


def _stop_failure(session: Session, hook: Hook) -> Iterator[Event]:
    if "agent_id" not in hook:
        message = hook.get("last_assistant_message") or hook["error"]
        failure = failed_turn(session.bead, hook["error"], message, hook["at"])
        yield from end_turn(session, "hook", **failure)


def _request(session: Session, report: dict[str, Any]) -> Iterator[Event]:
    name, hook = report["request"], report["hook"]
    waiting = session.notes.get("requests", {})
    if not requests.REQUEST_NAME.fullmatch(name) or len(waiting) >= _MOST_WAITING:
        raise ValueError("it is no request of Claude Code's")
    if verdict := requests.answer_unasked(session, name, hook):
        if "message" in verdict:
            yield events.Output("hook", "sandbox", verdict["message"])
        return
    yield _notes(requests=waiting | {name: _call(hook)})
    asked = requests.describe(hook["tool_name"], hook["tool_input"])
    yield events.Asked("hook", **asked, request=name)


def _usage(session: Session, report: Report) -> Iterator[Event]:
    """Count tokens, and end a turn that the transcript says is over.

    A reply can be reported twice, and again with a higher count, so only growth is added.
    """
    lines = report.body().splitlines()
    counted = dict(session.notes.get("counted", {}))
    for reply in transcript.replies(lines):
        before = counted.pop(reply["message"]["id"], [0, 0])
        now = list(map(max, before, transcript.tokens(reply), strict=True))
        counted[reply["message"]["id"]] = now
        if now != before:
            grown = now[0] - before[0], now[1] - before[1]
            yield events.Usage("hook", *grown, **transcript.pricing(reply))
    yield _notes(counted=dict(list(counted.items())[-_REPLIES_REMEMBERED:]))
    stop = session.notes.get("stopping")
    if stop and transcript.last_turn_end(lines) > stop["at"] - _CLOCK_SLACK_SECONDS:
        yield from finish_stop(session)


def _call(hook: Hook) -> list[str]:
    """Identify a tool call by its content, since a permission request does not name its call."""
    call = json.dumps([hook["tool_name"], hook["tool_input"]], sort_keys=True)
    return [hook.get("agent_id", ""), hashlib.sha256(call.encode()).hexdigest()[:16]]


def _place(notes: dict[str, Any]) -> dict[str, Any]:
    return {name: notes[name] for name in ("transcript", "prompt") if name in notes}


def _notes(**notes: Any) -> Event:
    return events.Notes("hook", notes)


_HANDLERS: dict[str, Callable[[Session, Hook], Iterator[Event]]] = {
    "SessionStart": _session_start,
    "UserPromptSubmit": _prompt,
    **dict.fromkeys(_STATUS, _tool),
    "PostToolBatch": _batch,
    "Stop": _stop,
    "StopFailure": _stop_failure,
}
