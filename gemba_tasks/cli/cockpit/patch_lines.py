"""One file's patch as the lines of a screen, and the comments that are made on them."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rich.cells import chop_cells

from gemba_tasks.core.text import one_line, spelled_out

_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
# The list of files says as much.
_PLAIN_HEADERS = ("diff ", "index ", "--- ", "+++ ")
_QUOTED = 200


class Line(NamedTuple):
    sign: str
    """`+`, `-`, a space, `@` for a hunk's head, or a backslash for any other note."""
    old: int
    new: int
    """For a removed line, the number of the line that now stands in its place."""
    text: str


def parse(patch: str) -> list[Line]:
    found, old, new, in_hunk = [], 0, 0, False
    for raw in patch.removesuffix("\n").split("\n") if patch else ():
        sign = raw[:1] or " "  # With diff.suppressBlankEmpty, git leaves the space out.
        if hunk := sign == "@" and _HUNK.match(raw):
            old, new, in_hunk = int(hunk[1]), max(int(hunk[2]), 1), True
            found.append(Line("@", 0, 0, raw))
        elif in_hunk and sign in "+- ":
            found.append(Line(sign, old, new, raw[1:]))
            old, new = old + (sign != "+"), new + (sign != "-")
        else:
            in_hunk = in_hunk and sign == "\\"
            if not raw.startswith(_PLAIN_HEADERS):
                found.append(Line("\\", 0, 0, raw.removeprefix("\\ ")))
    return found


def wrapped(text: str, width: int) -> list[str]:
    """Cut text into pieces that fit. What a terminal would hide or obey is spelled out."""
    if not (text := text.expandtabs(4)).isprintable():
        text = spelled_out(text)
    if not text.isascii():
        return chop_cells(text, width)
    return [text[start : start + width] for start in range(0, len(text) or 1, width)]


def shown_path(path: str) -> str:
    return spelled_out(path).replace("\n", "\\n")


def place_of(path: str, line: Line | None) -> str:
    """Name the place of a comment: `path:line`, then a line that quotes it. None is the file."""
    shown = shown_path(path)
    if line is None or not line.new:
        return f"{shown}\n"
    which = f"removed line {line.old}" if line.sign == "-" else "line"
    return f"{shown}:{line.new}\n(The {which} was: {one_line(line.text[:2000], _QUOTED)})"


def split_place(place: str) -> tuple[str, int]:
    """Return the path and the line number of a place. The whole file has 0."""
    heading, _, quote = place.partition("\n")
    path, _, number = heading.rpartition(":")
    return (path, int(number)) if quote and number.isdecimal() else (heading, 0)


def feedback(comments: Mapping[str, str], general: str = "") -> str:
    """Write the comments as one text for the agent, in the order of the files."""

    def parts() -> Iterator[str]:
        yield general.strip()
        for place in sorted(comments, key=split_place):
            heading, _, quote = place.partition("\n")
            yield f"{heading}: {comments[place].strip()}\n{quote}".strip()

    return "\n\n".join(filter(None, parts()))
