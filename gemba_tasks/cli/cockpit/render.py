"""Everything the cockpit writes. It is built as `Content`, so no text is ever read as markup."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.cells import set_cell_size
from textual.content import Content

from gemba_tasks.cli.cockpit import keys
from gemba_tasks.cli.cockpit.overview import Overview
from gemba_tasks.core.clock import duration
from gemba_tasks.core.text import count, one_line, printable
from gemba_tasks.ledger.escalations import Escalation
from gemba_tasks.ledger.sessions import Session, seconds_spent
from gemba_tasks.sessions import views
from gemba_tasks.sessions.capabilities import VERBS, capability

MUTED, GOOD, WARN, BAD = "$foreground 60%", "$text-success", "$text-warning", "$text-error"
KEY = "bold $text-accent"
MAX_LINE = 2000
_MAX_EPICS = 3
_STATES = {"working": GOOD, "ready": "$text-primary", "completed": GOOD, "failed": BAD}
_STATES |= {"prompting": f"bold {WARN}", "stalled": BAD}
_FIDELITIES = {"Integrated": GOOD, "Managed": "$text-primary", "Invoked": MUTED}
_COLUMNS = ("BEAD", "AGENT", "FIDELITY", "STATE", "TIME")
_WIDEST_COLUMN = 24
_NAMES = 10
_FRAME = re.compile("[\u2500-\u257f]")


def text(words: str, style: str = "") -> Content:
    lines = printable(words).expandtabs(4).split("\n")
    cut = (line if len(line) <= MAX_LINE else f"{line[:MAX_LINE]}…" for line in lines)
    return Content.styled("\n".join(cut), style)


def line(words: object, style: str = "") -> Content:
    return Content.styled(one_line(str(words), MAX_LINE), style)


def lines(parts: Iterable[Content]) -> Content:
    return Content("\n").join(parts)


def output(screen: str, width: int) -> Content:
    """Fit an agent's wider terminal into the pane: its words wrap, but its frames are cut."""
    rows = (each.rstrip(" │") for each in screen.split("\n"))
    cut = (each[:width] if _FRAME.search(each) else each for each in rows)
    return text("\n".join(cut).strip("\n") or "No output yet.")


def header(name: str, overview: Overview, checkout: Content) -> Content:
    live = sum(not each.ended_at for each in overview.sessions)
    parts = [line(name, "bold"), line(f"{live} live")]
    if overview.escalations:
        parts.append(line(f"{len(overview.escalations)} waiting for you", f"bold {WARN}"))
    if not overview.serving:
        parts.append(line("service down", f"bold {BAD}" if live else MUTED))
    return Content.styled(" · ", MUTED).join(filter(None, [*parts, checkout]))


def warning(overview: Overview) -> Content:
    if overview.fault:
        return line(f"These states may be out of date: {overview.fault}", BAD)
    if not overview.serving and any(not each.ended_at for each in overview.sessions):
        return line("No bead closes while the service is down. Start it: gemba serve --detach", BAD)
    return Content()


def epics(found: Sequence[Mapping[str, Any]]) -> Content:
    if len(found) <= _MAX_EPICS:
        return lines([*map(_epic, found)])
    shown = found[: _MAX_EPICS - 1]
    more = line(f"and {count(len(found) - len(shown), 'epic')} more", MUTED)
    return lines([*map(_epic, shown), more])


def session_table(overview: Overview) -> tuple[Content, list[Content]]:
    """The column heads, and a line for each session."""
    rows = [_cells(each) for each in overview.sessions]
    heads = [(name, MUTED) for name in _COLUMNS]
    widths = [max(len(words) for words, _ in column) for column in zip(heads, *rows, strict=True)]

    def aligned(mark: str, cells: list[tuple[str, str]], last: Content) -> Content:
        padded = zip(cells, widths, strict=True)
        fitted = ((set_cell_size(words, width + 2), style) for (words, style), width in padded)
        return Content.assemble((mark, f"bold {WARN}"), *fitted, last)

    listed = []
    for session, cells in zip(overview.sessions, rows, strict=True):
        waiting = overview.waiting[session.id]
        listed.append(aligned("! " if waiting else "  ", cells, _doing(session, waiting)))
    return aligned("  ", heads, line("DOING", MUTED)), listed


def asked(escalation: Escalation) -> Content:
    choices = "".join(f"\n{n}. {choice}" for n, choice in enumerate(escalation.choices, 1))
    # Never cut, however long a line: it may be the command that is being approved.
    return Content(printable(escalation.prompt + choices).expandtabs(4))


def kind(escalation: Escalation) -> str:
    marks = [escalation.urgency, escalation.source, *(["deferred"] if escalation.deferred else [])]
    return f"{escalation.kind} ({', '.join(marks)})"


def facts(
    session: Session, waiting: Sequence[Escalation], git: Content | None, width: int
) -> Content:
    known, room = views.session_facts(session), max(width - _NAMES, 20)
    values = {name: line(value) for name, value in known.items() if value}

    def brief(words: object, style: str = "", rows: int = 2) -> Content:
        return line(one_line(str(words), rows * room - 15 * (rows - 1)), style)

    why = "" if views.doing(session) == session.activity else views.doing(session)
    used = f"used {known['Used']}"
    values["State"] = brief(" · ".join(filter(None, [views.state_label(session), why, used])))
    values["Agent"] = line(f"{known['Agent']}, model {known['Model'] or 'not reported'}")
    values["Backend"] = line(f"{known['Backend']} · {known['Signals']}")
    values["Command"] = brief(known["Command"] or "none yet", rows=2 if session.activity else 1)
    values["Git"] = git or line("checking…", MUTED)
    if session.cwd == str(session.worktree):
        values["Cwd"] = line("the worktree")
    if lacking := [name for name in VERBS if not capability(session, name).available]:
        values["Cannot"] = line(f"{', '.join(lacking)} (? says why)", MUTED)
    order = ("State", "Agent", "Backend", "Worktree", "Cwd", "Branch", "Git", "Command")
    rows = [("Waiting", brief(f"{kind(each)}: {each.prompt}", WARN)) for each in waiting[:3]]
    rows += [(name, values[name]) for name in (*order, "Can", "Cannot", "Run") if name in values]
    return lines(_hanging(line(name, MUTED), value, _NAMES, width) for name, value in rows)


def key_bar(session: Session | None, waiting: Sequence[Escalation], width: int) -> Content:
    """The line of keys. Those that do not work now are struck out."""
    hints = [
        hint(key.key, keys.label(name, session))
        if keys.availability(name, session, waiting).available
        else Content.styled(f"{key.key} {key.label}", "$foreground 40% strike")
        for name, key in keys.KEYS.items()
    ]
    rows = [hints[:1]]
    for each in [*hints[1:], hint("?", "why"), hint("q", "quit")]:
        if sum(len(other) + 2 for other in rows[-1]) + len(each) > width:
            rows.append([])
        rows[-1].append(each)
    return lines(Content("  ").join(row) for row in rows)


def key_help(session: Session | None, waiting: Sequence[Escalation], width: int) -> Content:
    rows = []
    for name, key in keys.KEYS.items():
        able = keys.availability(name, session, waiting)
        meaning = line(key.meaning) if able.available else line(f"Not now: {able.reason}.", WARN)
        rows.append(_hanging(hint(key.key, keys.label(name, session)), meaning, 13, width))
    moving = "↑ ↓ or j k choose a session. Tab moves to a pane, to scroll it."
    rows += [Content(), line(moving)]
    if session:
        keyless = [name for name in VERBS if name not in {k.capability for k in keys.KEYS.values()}]
        reasons = [(name, capability(session, name).reason) for name in keyless]
        limits = [f"No {name}: {reason}." for name, reason in reasons if reason]
        rows += [Content(), *(line(each, MUTED) for each in limits + session.traits.limitations)]
    return lines(rows)


def hint(key: str, words: str) -> Content:
    return Content.assemble((key, KEY), f" {words}")


def hints(**meanings: str) -> Content:
    return Content("  ").join(hint(key, words) for key, words in meanings.items())


def diff(patch: str) -> Content:
    styles = {"diff ": "bold", "+++": MUTED, "---": MUTED, "index ": MUTED}
    styles |= {"+": GOOD, "-": BAD, "@@": "$text-primary"}
    return lines(
        text(each, next((style for start, style in styles.items() if each.startswith(start)), ""))
        for each in patch.split("\n")
    )


def _cells(session: Session) -> list[tuple[str, str]]:
    plain, fidelity = MUTED if session.ended_at else "", session.traits.fidelity
    return [
        (one_line(session.bead, _WIDEST_COLUMN), plain or "bold"),
        (one_line(session.agent, _WIDEST_COLUMN), plain),
        (fidelity, plain or _FIDELITIES[fidelity]),
        (views.state_label(session), _STATES.get(session.state, MUTED)),
        (duration(seconds_spent(session)), MUTED),
    ]


def _doing(session: Session, waiting: Sequence[Escalation]) -> Content:
    if waiting:
        return Content.styled(one_line(waiting[0].prompt[:1000], 200), WARN)
    doing = one_line(views.doing(session) or session.title, 200)
    return Content.styled(doing, MUTED if session.ended_at else "")


def _epic(epic: Mapping[str, Any]) -> Content:
    styles = {"done": GOOD, "running": "$text-primary", "failed": BAD}
    styles |= dict.fromkeys(("queued", "blocked"), "$foreground 25%")
    beads = [style for name, style in styles.items() for _ in range(epic[name])]
    bar = [("━", beads[place * len(beads) // 12]) for place in range(12) if beads]
    others = "".join(f", {epic[name]} {name}" for name in list(styles)[1:] if epic[name])
    summary = f" {epic['done']} of {epic['total']} done{others}  "
    named = line(one_line(epic["id"], _WIDEST_COLUMN), "bold")
    return Content.assemble(named, " ", *bar, summary, line(epic["title"], MUTED))


def _hanging(name: Content, value: Content, indent: int, width: int) -> Content:
    wrapped = value.wrap(max(width - indent, 10))
    return name.pad_right(indent - len(name)) + Content("\n" + " " * indent).join(wrapped)
