"""Laying text out, and keeping other people's inert in terminals and in Markdown."""

import re
from collections.abc import Sequence

_ESCAPES = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]"
)
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_JOINER = "\u2060"
_LIVE = re.compile(r"(?i)(?<!\w)@(?=\w)|#(?=\d)|\bgh-(?=\d)|/(?:issues|pull)/(?=\d)|<!(?=--)")


def printable(text: str) -> str:
    """Drop escape sequences and control characters, keeping newlines and tabs."""
    return _CONTROLS.sub("", _ESCAPES.sub("", text))


def spelled_out(text: str) -> str:
    """Show control and invisible characters as their escapes, for text that must be seen whole."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def one_line(text: str, width: int = 80) -> str:
    line = " ".join(printable(text).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def fenced(text: str) -> str:
    """A Markdown code block that `text` cannot break out of."""
    text = printable(text)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def defused(text: str) -> str:
    """Break mentions and issue references with an invisible character.

    A code fence is not enough: a title has none, and a squash merge can turn the title and the
    body into a commit message, where Markdown means nothing.
    """
    return _LIVE.sub(lambda found: found[0] + _JOINER, printable(text))


def first_few(items: Sequence[str], most: int) -> list[str]:
    """At most `most` of the items, and then "and N more" if any are left out."""
    return [*items[:most], *left_out(len(items), most)]


def left_out(total: int, shown: int) -> list[str]:
    """The line "and N more", if not all are shown."""
    return [f"and {total - shown:,} more"] if total > shown else []


def columns(rows: Sequence[Sequence[str]]) -> str:
    """Align the cells of the rows, two spaces apart."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
