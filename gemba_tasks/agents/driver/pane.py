"""The driver's terminal: a plain transcript out, and the operator's lines in."""

import os
import re
import select
import sys
import termios
import textwrap
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gemba_tasks.core.errors import Refused
from gemba_tasks.core.text import printable

HELP = "Type a turn and press Enter. Ctrl-C interrupts."
HOW_TO_ANSWER = "Type /approve {0}, /deny {0} or /modify {0} TEXT, or use `gemba respond`."
_ANSWER = re.compile(r"/(approve|deny|modify)\b\s*(\d{0,9})\s*(.*)", re.DOTALL | re.IGNORECASE)
_PASTE_GAP_SECONDS = 0.05
_OUTPUT_LINES = 40
_LINE_WIDTH = 1000
# The terminal drops the rest of a longer line.
_LONGEST_LINE = 4095 if sys.platform == "linux" else 1023


def show(heading: str, body: str = "") -> None:
    """Print in the pane. Others' text is indented, so that it cannot pass for the driver's."""
    first, _, rest = printable(heading).partition("\n")
    details = "\n".join(filter(None, (rest, printable(body)))).strip("\n")
    print(*filter(None, (first, textwrap.indent(details, "    "))), sep="\n", flush=True)


def last_lines(printed: str) -> list[str]:
    """Return as much of a tool's output as is worth showing."""
    lines = [line[:_LINE_WIDTH] for line in printed.splitlines()]
    if (hidden := len(lines) - _OUTPUT_LINES) > 0:
        lines[:hidden] = [f"({hidden:,} earlier lines)"]
    return lines


def read_typing(deliver: Callable[[bytes], None]) -> None:
    """Pass on each typed line, or all the lines of a paste together, until the terminal closes."""
    with suppress(termios.error):
        _disable_stopping_keys()
    with suppress(OSError):
        while typed := os.read(0, 65536):
            while select.select([0], [], [], _PASTE_GAP_SECONDS)[0] and (more := os.read(0, 65536)):
                typed += more
            deliver(typed)


def command_in(typed: bytes, waiting: dict[int, str]) -> dict[str, Any] | None:
    """Read a typed command. `waiting` has each open request's key, by its number in the pane."""
    if any(len(line) >= _LONGEST_LINE for line in typed.splitlines()):
        raise Refused("line_too_long", "Not sent: the terminal cut that line.", "Use `gemba send`.")
    text = printable(typed.decode(errors="replace")).strip()
    answer = _ANSWER.fullmatch(text)
    if answer and int(answer[2] or 0) in waiting:
        key = waiting[int(answer[2])]
        return {"do": "answer", "request": key, "decision": answer[1].lower(), "text": answer[3]}
    # An answer names its request, or it could land on one that opened as it was typed.
    if answer or (waiting and text.lower() in ("y", "yes", "n", "no")):
        hints = "\n".join(HOW_TO_ANSWER.format(number) for number in waiting)
        raise Refused("no_such_request", "That names no open request.", hints)
    return {"do": "send", "text": text} if text else None


def _disable_stopping_keys() -> None:
    """Turn off Ctrl-S, Ctrl-Z, Ctrl-D and the quit key, which would leave it deaf or dead."""
    modes = termios.tcgetattr(0)
    modes[0] &= ~termios.IXON
    for key in (termios.VSUSP, termios.VEOF, termios.VQUIT):
        modes[6][key] = os.fpathconf(0, "PC_VDISABLE")
    termios.tcsetattr(0, termios.TCSANOW, modes)
