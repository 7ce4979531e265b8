"""Typing into Claude Code. Enter answers a dialog, so it is pressed only on what is seen."""

import time

from gemba_tasks.agents.claude.screen import CURSOR, Screen, look, look_until
from gemba_tasks.backends.registry import backend_of
from gemba_tasks.core.errors import Refused
from gemba_tasks.ledger.sessions import Session

_PROBE = "§"
_ECHO_SECONDS = 3
_PASTE_SECONDS = 20
_TRIES = 5


def clear_the_way(session: Session, *, may_escape: bool) -> bool:
    """Get to an empty input box that takes keys. A draft is stashed, and comes back later.

    Escape also ends a turn or refuses a request, so it needs `may_escape`.
    """
    for _ in range(_TRIES):
        screen = look(session)
        if screen.suspended:
            backend_of(session).thaw(session)
        elif screen.has_overlay and may_escape:
            backend_of(session).press(session, "Escape")
        elif screen.box is None:
            # It may only be drawing the screen again, as after a resize.
            if not look_until(session, lambda now: now.box is not None, _ECHO_SECONDS):
                return False
        elif _empty_the_box(session):
            return True
        else:
            continue
        look_until(session, lambda now: now.box is not None, _ECHO_SECONDS)
    return False


def submit(session: Session, text: str) -> bool:
    """Enter text in the empty box. While that holds text, no dialog can take the keys."""
    # The space keeps a last backslash from joining lines, and an @name from opening a menu.
    backend_of(session).paste(session, f"{text.strip()} ")
    opening = text.strip()[0]
    starts = (f"{CURSOR} {opening}" if opening.isascii() else f"{CURSOR} ", f"{CURSOR} [")
    if not look_until(session, lambda now: (now.box or "").startswith(starts), _PASTE_SECONDS):
        return False
    backend_of(session).press(session, "Enter")
    return True


def confirm_cleaned_text(session: Session) -> None:
    """Press Enter again if Claude Code has stripped invisible characters and asks for it."""
    screen = look(session)
    if screen.box and "review your prompt" in screen.above.rstrip().rpartition("\n")[2]:
        backend_of(session).press(session, "Enter")


def escape_until_idle(session: Session) -> bool:
    """Press Escape until the agent is idle, and say whether it is.

    A menu or vim's insert mode takes the first Escape. Two at once would open a menu.
    """
    for _ in range(_TRIES):
        if look(session).awaits_subagents:
            _stop_subagents(session)
        backend_of(session).press(session, "Escape")
        if look_until(session, lambda now: now.looks_idle, 2):
            time.sleep(0.15)  # A frame can fall between two signs of work.
            if look(session).looks_idle:
                return True
    return False


def choose(session: Session, dialog_key: str, word: str) -> None:
    """Pick `Yes` or `No` in a dialog, if it is still the one that the operator was asked about."""
    for _ in range(2 * _TRIES):
        screen = look(session)
        if screen.box is not None or screen.dialog_key != dialog_key:
            break
        chosen = screen.choices.get(word)
        backend_of(session).press(session, "Enter" if chosen else "Down")
        # A dialog ignores keys for its first moments.
        if _await_change(session, screen) and chosen:
            return
    raise Refused(
        "dialog_gone",
        "that dialog is no longer on the screen, or has no such choice.",
        f"See what is there:  gemba peek {session.bead}",
    )


def _stop_subagents(session: Session) -> None:
    """Stop the subagents, which Escape leaves running. That wakes the model, to tell it so."""
    backend_of(session).press(session, "C-x", "C-k")
    if look_until(session, lambda now: "ctrl+k again" in now.text, _ECHO_SECONDS):
        backend_of(session).press(session, "C-x", "C-k")
        look_until(session, lambda now: not now.awaits_subagents, _ECHO_SECONDS)
        time.sleep(0.5)


def _empty_the_box(session: Session) -> bool:
    """Empty the input box, and say whether that worked.

    A hint in an empty box reads like a draft, but vanishes when a character is typed.
    """
    backend = backend_of(session)
    before = look(session).box or ""

    def probes(screen: Screen) -> int:
        return (screen.box or "").count(_PROBE) - before.count(_PROBE)

    backend.paste(session, _PROBE)
    if not (probed := look_until(session, lambda now: probes(now) > 0, _ECHO_SECONDS)):
        return False
    backend.press(session, "BSpace")
    if not look_until(session, lambda now: probes(now) <= 0, 1):
        # In vim's normal mode that only moved the cursor. In any other, these keys change no text.
        for key in ("Right", "a", "BSpace"):
            backend.press(session, key)
            time.sleep(0.1)
    removed = look_until(session, lambda now: probes(now) <= 0, _ECHO_SECONDS)
    if removed and probed.box == f"{CURSOR} {_PROBE}":
        return True
    in_empty_shell_mode = removed and probed.box == f"! {_PROBE}"
    screen = look(session)
    backend.press(session, "BSpace" if in_empty_shell_mode else "C-s")
    _await_change(session, screen)
    return False


def _await_change(session: Session, screen: Screen) -> bool:
    shown = screen.box or screen.text
    return bool(look_until(session, lambda now: (now.box or now.text) != shown, _ECHO_SECONDS))
