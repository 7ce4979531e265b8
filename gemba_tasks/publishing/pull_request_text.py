"""The title and body of a pull request. Text from beads and agents stays inert in them."""

import re
import textwrap
from collections.abc import Sequence

from gemba_tasks.beads.model import Bead
from gemba_tasks.core.masking import masked
from gemba_tasks.core.text import defused, fenced, first_few, one_line
from gemba_tasks.work.summary import Summary

MAX_TITLE = 240
# With these, all the parts fit GitHub's limit of 65,536 characters many times over.
MAX_LINES, _WIDTH = 20, 100
_BEGIN, _END = "<!-- gemba:begin -->", "<!-- gemba:end -->"
_CLOSING = re.compile(
    r"(?i)\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):?\s+(?:\S{0,200}(?:#|/issues/)|gh-)\d+"
)


def closing_phrases(message: str) -> list[str]:
    """The parts of a commit message, such as "Fixes #12", that close an issue on merging."""
    return _CLOSING.findall(message)


def title_for(bead: Bead, secret: str | None) -> str:
    return one_line(defused(masked(f"{bead.id}: {bead.title}", secret)), MAX_TITLE)


def section_for(
    bead: Bead, summary: Summary | None, change: str, closing: Sequence[str], secret: str | None
) -> str:
    """Word Gemba's part of the body, between the marks that let it be found again.

    `summary` is None for a branch that no agent has worked on, and `change` is its size.
    """
    work = summary or Summary(bead.id, bead.title, "not verified", "No agent has worked on it.")
    is_checked = work.state in ("verified", "accepted")
    verdict = (work.check or "No check is set.") if is_checked and not work.beads else work.verdict
    state = "not verified" if work.state == "accepted" else work.state
    parts = {
        "Look at these first": "\n".join(work.flags),
        "The task": bead.description,
        "Acceptance criteria": bead.acceptance_criteria,
        "What the agent says it did": work.said,
        "Beads": "\n".join(first_few([*map(_bead_line, work.beads)], MAX_LINES - 1)),
        "Checked": f"{verdict}\n{work.review}",
        "Commits whose messages close issues when they are merged": "\n".join(closing),
    }
    blocks = [
        f"### {heading}\n\n{_inert(text, secret)}"
        for heading, text in parts.items()
        if text.strip()
    ]
    lead = f"**{state.capitalize()}.** {change}".strip()
    return "\n\n".join([_BEGIN, lead, *blocks, _END])


def with_section(body: str, section: str) -> str:
    """The body with Gemba's part replaced. What people wrote around it stays."""
    before, found, rest = body.partition(_BEGIN)
    if found and _END in rest:
        return before + section + rest.partition(_END)[2]
    return f"{body.replace(_BEGIN, '')}\n\n{section}".lstrip()


def _inert(text: str, secret: str | None) -> str:
    """Fence the first lines, wrapped, as a code block does not wrap them."""
    text = defused(masked(text, secret).strip()[: MAX_LINES * _WIDTH * 10])
    # A long run of backticks would make the fence as long.
    lines = re.sub("`{20,}", "`" * 20, text).splitlines()
    wrapped = [part for line in lines for part in textwrap.wrap(line, _WIDTH) or [""]]
    return fenced("\n".join(wrapped[:MAX_LINES] + ["…"] * (len(wrapped) > MAX_LINES)))


def _bead_line(bead: Summary) -> str:
    state = "" if bead.state in ("verified", "accepted") else f" ({bead.state})"
    return one_line(f"{bead.id}{state}: {bead.title}", _WIDTH)
