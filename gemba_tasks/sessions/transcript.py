"""A session's output: its terminal while it has one, and the files that outlive it."""

import os
import shutil
from contextlib import suppress

from gemba_tasks.backends.registry import backend_of
from gemba_tasks.core.files import read_plain, write_atomically
from gemba_tasks.core.masking import masked, secret_values, without_echoes
from gemba_tasks.core.text import printable
from gemba_tasks.ledger import turns
from gemba_tasks.ledger.sessions import Session

MAX_TRANSCRIPT_BYTES = 128 * 1024 * 1024
_SAVED_LINES = 2000
_SEARCHED_LINES = 60
_PROMPT_BYTES = 4 * 1024 * 1024


def recent_output(session: Session, lines: int) -> str:
    text = backend_of(session).screen(session, lines) if session.process != "none" else ""
    with suppress(FileNotFoundError):
        text = text or (session.folder / "screen.txt").read_text()
    return "\n".join(printable(text or _transcript_tail(session)).splitlines()[-lines:])


def last_lines(session: Session, most: int) -> str:
    """The end of the agent's output, with no secret and no prompt in it."""
    task = read_plain(session.prompt_file, _PROMPT_BYTES).decode(errors="replace")
    prompts = [task, *(turn.prompt for turn in turns.list_turns(session))]
    output = without_echoes(recent_output(session, max(most, _SEARCHED_LINES)), prompts)
    shown = masked(output, *secret_values(session.profile.env))
    return "\n".join(shown.strip("\n").splitlines()[-most:])


def save_screen(session: Session) -> None:
    """Keep the last output, for after the pane or container is gone."""
    text = backend_of(session).screen(session, _SAVED_LINES) or _transcript_tail(session)
    write_atomically(session.folder / "screen.txt", printable(text).encode())


def transcript_size(session: Session) -> int:
    try:
        return session.transcript.stat().st_size
    except FileNotFoundError:
        return 0


def rotate_transcript(session: Session) -> None:
    """Move a transcript that is past its limit to `transcript.old.log`. Its writer appends."""
    if transcript_size(session) > MAX_TRANSCRIPT_BYTES:
        shutil.copyfile(session.transcript, session.transcript.with_suffix(".old.log"))
        os.truncate(session.transcript, 0)


def _transcript_tail(session: Session) -> str:
    if not (size := transcript_size(session)):
        return ""
    with session.transcript.open("rb") as file:
        file.seek(max(0, size - 256 * 1024))
        return file.read().decode(errors="replace")
