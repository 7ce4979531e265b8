"""What commands print. All of it passes through `printable`, so it cannot drive a terminal."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence

from gemba_tasks.cli.context import options
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.text import columns, one_line, printable, spelled_out

_MARK = re.compile(r"diff |@@|[-+]")
_COLOURS = {"diff ": 1, "@@": 36, "-": 31, "+": 32}


def show(data: object, text: str | Callable[[], str]) -> None:
    """Print a command's one result: `data` under `--json`, otherwise `text`."""
    if options.json:
        print(json.dumps(data, default=str))
    elif words := printable(text() if callable(text) else text):
        print(words, flush=True)


def page_patch(patch: str) -> None:
    """Print a patch with its control characters spelled out: at a terminal, in colour and paged."""
    lines = [
        line if line.isprintable() else spelled_out(line) for line in patch.rstrip().split("\n")
    ]
    if not interactive():
        return print("\n".join(lines), flush=True)
    if not os.environ.get("NO_COLOR"):
        lines = [
            f"\x1b[{_COLOURS[found[0]]}m{line}\x1b[m" if (found := _MARK.match(line)) else line
            for line in lines
        ]
    text = "\n".join([*lines, ""])
    pager = os.environ.get("PAGER", shutil.which("less") and "less") or "cat"
    sys.stdout.flush()
    # The pager takes Ctrl-C for itself, and must not be left behind on the terminal.
    before = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        subprocess.run(pager, shell=True, input=text.encode(), env={"LESS": "FRX", **os.environ})
    finally:
        signal.signal(signal.SIGINT, before)
    return None


def note(message: str) -> None:
    """Print progress or an aside, on stderr so that stdout stays the result."""
    print(printable(message), file=sys.stderr, flush=True)


def show_error(error: GembaError) -> None:
    if options.json:
        print(json.dumps({"error": error.as_json()}))
    else:
        note(f"gemba: {error}")


def interactive() -> bool:
    return not options.json and sys.stdin.isatty() and sys.stdout.isatty()


def agrees(question: str) -> bool:
    """Ask for a yes. Anything else is a no, and so is the end of the input."""
    try:
        return input(f"{printable(question)} [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], width: int = 70) -> str:
    """Aligned columns. Each cell becomes one line of at most `width` characters."""
    cells = [[one_line("-" if cell is None else str(cell), width) for cell in row] for row in rows]
    return columns([[header.upper() for header in headers], *cells])


def facts(pairs: Mapping[str, object]) -> str:
    """A name and its value on each line. Empty values are left out."""
    width = max(map(len, pairs)) + 2
    return "\n".join(
        name.ljust(width) + str(value).replace("\n", "\n" + " " * width)
        for name, value in pairs.items()
        if value not in (None, "")
    )
