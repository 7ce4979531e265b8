"""The title and body of a pull request. Text from beads and agents stays inert in them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from gemba_tasks.beads.model import Bead
from gemba_tasks.core.masking import masked
from gemba_tasks.core.text import defused, fenced, one_line
from gemba_tasks.ledger.evidence import flags_among

MAX_TITLE = 240
MAX_SECTION = 9_000  # All of them must fit GitHub's limit of 65,536 characters.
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
    bead: Bead,
    children: Sequence[Bead],
    evidence: Sequence[Mapping[str, Any]],
    closing: Sequence[str],
    secret: str | None,
) -> str:
    """Gemba's part of the body, between the marks that let it be found again."""
    parts = {
        "Bead": f"{bead.id}: {bead.title}\n\n{bead.description}",
        "Look at these first": "\n".join(
            f"{each['bead']}: {each['summary'].removeprefix('Flag: ')}"
            for each in flags_among(evidence)
        ),
        "Acceptance criteria": bead.acceptance_criteria,
        "Beads in it": "\n".join(f"{each.id} [{each.status}] {each.title}" for each in children),
        "Evidence": "\n".join(map(_evidence_line, evidence)) or "None was recorded.",
        "Commits whose messages close issues when they are merged": "\n".join(closing),
    }
    blocks = [
        f"### {heading}\n\n{_inert(text.strip(), secret)}"
        for heading, text in parts.items()
        if text.strip()
    ]
    return "\n\n".join([_BEGIN, *blocks, _END])


def with_section(body: str, section: str) -> str:
    """The body with Gemba's part replaced. What people wrote around it stays."""
    before, found, rest = body.partition(_BEGIN)
    if found and _END in rest:
        return before + section + rest.partition(_END)[2]
    return f"{body.replace(_BEGIN, '')}\n\n{section}".lstrip()


def _inert(text: str, secret: str | None) -> str:
    # A long run of backticks would make the fence as long.
    text = re.sub("`{20,}", "`" * 20, defused(masked(text, secret)))
    return fenced(text if len(text) <= MAX_SECTION else f"{text[:MAX_SECTION]}\n[cut short]")


def _evidence_line(item: Mapping[str, Any]) -> str:
    # Other kinds refer to files on this machine.
    ref = f" ({item['ref']})" if item["kind"] in ("commit", "url") else ""
    return f"{item['kind']}, {item['source']}: {one_line(item['summary'], 2000)}{ref}"
