"""Everything the cockpit writes. It is built as `Content`, so no text is ever read as markup."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from textual.content import Content

from gemba_tasks.cli.cockpit import keys
from gemba_tasks.cli.cockpit.keys import Selection
from gemba_tasks.cli.cockpit.overview import Overview, Row
from gemba_tasks.core.clock import duration
from gemba_tasks.core.text import one_line, printable
from gemba_tasks.ledger.epic_status import EpicStatus
from gemba_tasks.ledger.escalations import Escalation
from gemba_tasks.ledger.sessions import Session, seconds_spent
from gemba_tasks.sessions import views
from gemba_tasks.sessions.capabilities import VERBS, capability

MUTED, GOOD, WARN, BAD = "$foreground 60%", "$text-success", "$text-warning", "$text-error"
KEY = "bold $text-accent"
MAX_LINE = 2000
CALM = "$text-primary"
_STATES = dict.fromkeys(("working", "running", "completed", "done"), GOOD)
_STATES |= dict.fromkeys(("failed", "stalled", "stopped"), BAD)
_STATES |= {"prompting": f"bold {WARN}", "ready": CALM, "unmerged": f"bold {CALM}"}
_WIDEST_COLUMN = 24
_ROOM_FOR_FIDELITY = 110
_MAX_DESCRIPTION = 5000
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


def header(projects: Sequence[Overview], serving: bool, sought: str) -> Content:
    live, asks = sum(each.row.live for each in projects), sum(each.row.asks for each in projects)
    parts = [line("Gemba", "bold"), line(f"{live} live")]
    if asks:
        parts.append(line(f"{asks} waiting for you", f"bold {WARN}"))
    if not serving:
        parts.append(line("service down", f"bold {BAD}" if live else MUTED))
    if sought:
        parts.append(hint(f'only "{one_line(sought, 20)}"', "(Esc shows all)"))
    return dotted(parts)


def warning(projects: Sequence[Overview], serving: bool) -> Content:
    if not serving and any(each.row.live for each in projects):
        return line("No bead closes while the service is down. Start it: gemba serve --detach", BAD)
    return Content()


class Columns(NamedTuple):
    """The widths of a bead's cells."""

    name: int = 0
    state: int = 0
    agent: int = 0
    fidelity: bool = False


def columns(rows: Sequence[Row], width: int) -> Columns:
    sessions = [each.session for each in rows if each.session]
    # An epic and its beads leave room for the epic's arrow.
    names = (len(_name(each)) + 2 * bool(each.status) for each in rows if each.kind != "project")
    reported = (each for each in sessions if each.state_source == "reported" and not each.ended_at)
    states = (len(f"{each.state} (reported)") for each in reported)
    agents = (cell_len(name) for name in {each.agent for each in sessions})
    return Columns(
        name=min(max(names, default=0), _WIDEST_COLUMN),
        state=max([len("initializing"), *states]),
        agent=min(max([8, *agents]), width // 7),
        fidelity=width >= _ROOM_FOR_FIDELITY,
    )


def project_line(overview: Overview, folded: bool, git: Content | None) -> Content:
    row = overview.row
    counts = {"waiting": (row.asks, WARN), "live": (row.live, "")}
    counts |= {name: (row.states[name], "") for name in ("unmerged", "queued")}
    parts = [line(f"{n:,} {name}", style) for name, (n, style) in counts.items() if n]
    parts += [line(each.message, BAD) for each in overview.faults]
    arrow = _arrow(row, folded)
    return Content.assemble(arrow, line(row.id, f"bold {CALM}"), "  ", dotted([*parts, git]))


def row_line(row: Row, widths: Columns, *, folded: bool, busy: str) -> Content:
    """The line of an epic or a bead."""
    session, asks = row.session, row.own_asks or (folded and row.asks)
    over = row.state in ("done", "blocked") or (session and session.ended_at)
    quiet = MUTED if over and row.state != "unmerged" else ""
    state = views.state_label(session) if session and row.live and not asks else row.state
    colour = _STATES.get(row.state, MUTED)
    if busy and not row.live:
        state, colour = f"{busy}…", WARN
    indent = _arrow(row, folded) if row.status else Content()
    room = widths.agent + 8 + 12 * widths.fidelity
    if session:
        fidelity = f"{session.traits.fidelity:<12}" if widths.fidelity else ""
        spent = f"{fidelity}{duration(seconds_spent(session)):>6}"
        middle = _cell(session.agent, widths.agent, quiet) + Content.styled(spent, MUTED)
    else:
        middle = _bar(row.status, room) if row.kind == "epic" and row.status else Content()
    return Content.assemble(
        ("! " if asks else "  ", f"bold {WARN}"),
        indent,
        _cell(_name(row), widths.name - len(indent), quiet or "bold"),
        _cell(state, widths.state, colour),
        middle.pad_right(room + 2 - middle.cell_length),
        _doing(row, quiet),
    )


def asked(escalation: Escalation) -> Content:
    choices = "".join(f"\n{n}. {choice}" for n, choice in enumerate(escalation.choices, 1))
    # Never cut, however long a line: it may be the command that is being approved.
    return Content(printable(escalation.prompt + choices).expandtabs(4))


def kind(escalation: Escalation) -> str:
    marks = [escalation.urgency, escalation.source, *(["deferred"] if escalation.deferred else [])]
    return f"{escalation.kind} ({', '.join(marks)})"


def facts(
    row: Row, overview: Overview, extra: dict[str, Content], git: Content | None, width: int
) -> Content:
    """All that is known of a row. `extra` comes first."""
    room = max(width - _NAMES, 20)

    def brief(words: object, style: str = "", rows: int = 2) -> Content:
        return line(one_line(str(words), rows * room - 15 * (rows - 1)), style)

    rows = [("Waiting", brief(f"{kind(each)}: {each.prompt}", WARN)) for each in row.waiting[:3]]
    rows += extra.items()
    if row.pull:
        said = row.pull.line().removeprefix(f"{one_line(row.id)}: ")
        rows.append(("Review", line(said, WARN if row.pull.stuck else "")))
    git = git or line("checking…", MUTED)
    if row.session:
        rows += _session_facts(row.session, bool(row.waiting), git, brief).items()
        for each in reversed(row.sessions[:-1]):
            ending = f"{each.id} {each.state}: {each.detail}".rstrip(": ")
            rows.append(("Earlier", brief(ending, MUTED)))
    elif row.kind == "project":
        rows += [("Fault", text(str(each), BAD)) for each in overview.faults]
        rows += [("Folder", line(row.project.root)), ("Git", git)]
        if not (row.children or overview.faults):
            rows.append(("Work", line("None is open or recent. Press n to type a task.")))
    else:
        rows += _bead_facts(row, overview)
    return lines(_hanging(line(name, MUTED), value, _NAMES, width) for name, value in rows)


def key_bar(chosen: Selection | None, more: dict[str, str], width: int) -> Content:
    """The keys that work now, then `more`."""
    working = [name for name in keys.KEYS if not keys.obstacle(name, chosen)]
    offered = {keys.KEYS[name].key: keys.label(name, chosen) for name in working} | more
    rows: list[list[Content]] = [[]]
    for each in (hint(*pair) for pair in offered.items()):
        if sum(len(other) + 2 for other in rows[-1]) + len(each) > width:
            rows.append([])
        rows[-1].append(each)
    return lines(Content("  ").join(row) for row in rows)


def key_help(chosen: Selection | None, width: int) -> Content:
    rows = []
    for name, key in keys.KEYS.items():
        why = keys.obstacle(name, chosen)
        meaning = line(f"Not now: {why}.", MUTED) if why else line(key.meaning)
        rows.append(_hanging(hint(key.key, keys.label(name, chosen)), meaning, 13, width))
    moving = (
        "↑ ↓ or j k choose a row, and Enter folds a project or an epic. w goes to the next row"
        " that waits for you. / finds rows by their words. Tab moves to a pane, to scroll it."
    )
    rows += [Content(), line(moving)]
    if session := chosen and chosen.row.session:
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
    styles |= {"+": GOOD, "-": BAD, "@@": CALM}
    return lines(
        text(each, next((style for start, style in styles.items() if each.startswith(start)), ""))
        for each in patch.split("\n")
    )


def _session_facts(
    session: Session, asks: bool, git: Content, brief: Callable[..., Content]
) -> dict[str, Content]:
    known = views.session_facts(session)
    values = {name: line(value) for name, value in known.items() if value}
    why = views.doing(session)
    if why == session.activity or (asks and not session.degraded):
        why = ""  # It has a line of its own.
    used = f"used {known['Used']}"
    values["State"] = brief(" · ".join(filter(None, [views.state_label(session), why, used])))
    values["Agent"] = line(f"{known['Agent']}, model {known['Model'] or 'not reported'}")
    values["Backend"] = line(f"{known['Backend']} · {known['Signals']}")
    values["Command"] = brief(known["Command"] or "none yet", rows=2 if session.activity else 1)
    values["Git"] = git
    if session.cwd == str(session.worktree):
        values["Worktree"] += Content.styled(" (its cwd)", MUTED)
        del values["Cwd"]
    if lacking := [name for name in VERBS if not capability(session, name).available]:
        values["Cannot"] = line(f"{', '.join(lacking)} (? says why)", MUTED)
    order = ("State", "Agent", "Backend", "Worktree", "Cwd", "Branch", "Git", "Command")
    return {name: values[name] for name in (*order, "Can", "Cannot", "Run") if name in values}


def _bead_facts(row: Row, overview: Overview) -> list[tuple[str, Content]]:
    graph, why = overview.backlog.graph, ""
    bead = graph and graph.beads.get(row.id)
    if row.status:
        why = row.status.summary() if row.kind == "epic" else row.status.reasons.get(row.id, "")
    if row.state == "blocked" and graph and bead and (obstacle := graph.obstacle(bead)):
        why = obstacle.message
    found = [("State", dotted([line(row.state), line(why)]))]
    if row.kind == "epic" and row.record:
        found.append(("Run", line(row.record.flow_run_url)))
    if bead:
        about = [bead.issue_type, f"priority {bead.priority}", *bead.labels]
        found.append(("Kind", line(", ".join(about))))
        written = {"Task": bead.description, "Done when": bead.acceptance_criteria}
        for name, words in written.items():
            cut = f"\n… (gemba beads show {bead.id})" if len(words) > _MAX_DESCRIPTION else ""
            found += [(name, text(words[:_MAX_DESCRIPTION].strip() + cut))] if words else []
    return found


def _name(row: Row) -> str:
    name = row.session.bead if row.session else row.id
    return f"{name} \N{MULTIPLICATION SIGN}{len(row.sessions)}" if row.sessions[1:] else name


def _cell(words: str, width: int, style: str) -> Content:
    return Content.styled(set_cell_size(one_line(words, width), width + 2), style)


def _arrow(row: Row, folded: bool) -> Content:
    return Content.styled("  " if not row.children else "▸ " if folded else "▾ ", MUTED)


def _doing(row: Row, style: str) -> Content:
    if row.waiting:
        return Content.styled(one_line(row.waiting[0].prompt[:1000], 200), WARN)
    role = f"{row.session.role}: " if row.session and row.kind == "helper" else ""
    doing = views.doing(row.session) if row.session else ""
    if row.pull and not row.live:
        doing = f"pull request {row.pull.number}: {row.pull.note}"
    return dotted([line(f"{role}{row.title[:500]}", style), line(doing[:500], MUTED)])


def _bar(status: EpicStatus, width: int) -> Content:
    """Draw an epic's beads by their state, and count those that are done."""
    colours = {"done": GOOD, "running": CALM, "failed": BAD}
    beads = [style for name, style in colours.items() for _ in getattr(status, name)]
    beads += ["$foreground 25%"] * (status.total - len(beads))
    done = f" {len(status.done)}/{status.total}"
    cells = width - len(done)
    bar = [("━", beads[place * len(beads) // cells]) for place in range(cells) if beads]
    return Content.assemble(*bar, (done, MUTED))


def dotted(parts: Iterable[Content | None]) -> Content:
    return Content.styled(" · ", MUTED).join(filter(None, parts))


def _hanging(name: Content, value: Content, indent: int, width: int) -> Content:
    room = max(width - indent, 10)
    wrapped = [part for each in value.split(allow_blank=True) for part in each.wrap(room) or [each]]
    return name.pad_right(indent - len(name)) + Content("\n" + " " * indent).join(wrapped)
