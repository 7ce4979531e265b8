"""Short lists with a heading, of which the report and `status` are made."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from gemba_tasks.core.masking import masked
from gemba_tasks.core.text import left_out, one_line
from gemba_tasks.ledger.escalations import Escalation

SCREEN_LINES, SCREEN_COLUMNS = 24, 100
_MOST_WAITING = 10


@dataclass(frozen=True)
class Entry:
    """One thing in a section. Its texts may be an agent's or a bead's."""

    name: str
    text: str
    flow_run_id: str | None = None
    more: Sequence[str] = ()
    escalation: Escalation | None = None


@dataclass(frozen=True)
class Section:
    heading: str
    command: str
    """What to run next."""
    entries: list[Entry]


def section_lines(section: Section, most: int, width: int, *, wrapped: bool = False) -> list[str]:
    """Lay out the first entries. Each text is cut to a line or, if `wrapped`, to two."""
    lines = [f"{section.heading}  ({section.command})"]
    for entry in section.entries[:most]:
        texts = [("  ", f"{entry.name}: {entry.text}"), *(("    ", it) for it in entry.more)]
        for indent, text in texts:
            whole = one_line(masked(text), 2 * width)  # Half of a secret could not be masked.
            first = textwrap.wrap(whole, width - len(indent), break_on_hyphens=False)[:1]
            if wrapped and not entry.escalation and first not in ([], [whole]):
                lines.append(indent + first[0])
                indent, whole = f"{indent}  ", whole.removeprefix(first[0])
            lines.append(indent + one_line(whole, width - len(indent)))
    return lines + [f"  {line}" for line in left_out(len(section.entries), most)]


def waiting_section(waiting: Sequence[Escalation]) -> Section:
    entries = [
        Entry(each.bead, f"{each.kind} {each.id}: {each.prompt[:2000]}", escalation=each)
        for each in waiting
    ]
    return Section("Waiting for you", "gemba escalations", entries)


def waiting_text(waiting: Sequence[Escalation]) -> str:
    """Give each open escalation one line, however much it quotes."""
    lines = section_lines(waiting_section(waiting), _MOST_WAITING, SCREEN_COLUMNS)
    return "\n".join(lines) if waiting else ""
