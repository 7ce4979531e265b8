"""The evidence of a bead or an epic in short: the verdict, the agent's own words and the totals."""

import re
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gemba_tasks.core.errors import Refused
from gemba_tasks.core.masking import masked
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import columns, count, first_few, one_line
from gemba_tasks.ledger import epics, evidence, landings, placements
from gemba_tasks.ledger.escalations import blocking_escalation
from gemba_tasks.ledger.landings import Landing
from gemba_tasks.ledger.placements import Placement
from gemba_tasks.ledger.sessions import (
    Session,
    find_session,
    reviewers_of,
    sessions_of,
    sessions_of_epic,
)
from gemba_tasks.ledger.totals import Totals, added_up, totals_by_agent
from gemba_tasks.scm.branches import epic_branch
from gemba_tasks.sessions.transcript import last_lines

Item = Mapping[str, Any]

_PASSED = re.compile(r"^The check .*? passed on (\w+)\.")
_TELLING = re.compile(r"(?i)fail|error|assert|panic|not ok")
_STATES = ("failed", "waiting", "canceled", "taken back", "running", "accepted", "verified")
_MOST_LINES = 10


@dataclass(frozen=True)
class Summary:
    id: str
    title: str
    state: str
    """One of `_STATES`, or `unfinished` for an epic. Work is `accepted` where no check is set."""
    verdict: str
    commit: str | None = None
    """The commit that was accepted."""
    check: str = ""
    """The result of the check on that commit, in a sentence."""
    output: list[str] = field(default_factory=list)
    """The telling lines of a failure."""
    said: str = ""
    """The agent's own account, which nobody has checked."""
    review: str = ""
    flags: list[str] = field(default_factory=list)
    agents: dict[str, Totals] = field(default_factory=dict)
    beads: list[Summary] = field(default_factory=list)
    """An epic's, the most pressing first."""

    @property
    def totals(self) -> Totals:
        return sum(self.agents.values(), Totals())


def summarize(project: Project, reference: str) -> Summary:
    """Sum up an epic, a bead, or a session's bead."""
    epic = epics.find(project, reference)
    if epic or sessions_of_epic(project, reference):
        return _of_epic(project, epic.id if epic else reference, epic)
    placed = placements.of_session(project, reference)
    return _of_bead(project, (placed or find_session(project, reference)).bead, alone=True)


def summary_text(summary: Summary, change: str = "") -> str:
    """Word a summary for a terminal. `change` says how many files and lines it changed."""
    heading = f"{summary.id}  {one_line(summary.title, 200)}".strip()
    verdict = [heading, summary.verdict, *(f"  | {line}" for line in summary.output)]
    verdict += [f"{summary.review} (reported)"] if summary.review else []
    flags = first_few([f"Flag: {each}" for each in summary.flags], _MOST_LINES)
    said = [line for each in summary.said[:20_000].splitlines() for line in textwrap.wrap(each, 96)]
    quoted = [f"  | {line}" for line in first_few(said, _MOST_LINES)]
    rows = [
        (each.id, each.state, one_line(each.title, 36), one_line(_gist(each), 70))
        for each in summary.beads
    ]
    shares = [f"  {agent}: {used}" for agent, used in summary.agents.items()]
    only = f" ({next(iter(summary.agents))})" if len(shares) == 1 else ""
    parts = [
        verdict + flags,
        quoted and ["Its agent said (reported):", *quoted],
        first_few(columns(rows).splitlines(), _MOST_LINES),
        [change, f"{summary.totals}{only}", *([] if only else shares)],
    ]
    return "\n\n".join("\n".join(filter(None, lines)) for lines in parts if lines)


def cause_of(session: Session) -> tuple[str, list[str]]:
    """Say why a session ended, with the telling lines of its check, or of an agent that crashed."""
    cause, output = session.detail, ""
    before, _, quoted = cause.partition(": ")
    checks = [item for item in evidence.stored(session) if item["kind"] == "test_result"]
    if checks and quoted.startswith(checks[-1]["summary"][:150]):
        cause, output = f"{before}: {checks[-1]['summary']}", masked(checks[-1]["detail"])
    elif session.exit_status and session.outcome == "failed" and session.ended_at:
        output = last_lines(session, _MOST_LINES)
    lines = [line for line in output.splitlines() if line.strip()]
    telling = [line for line in lines if _TELLING.search(line)]
    return cause, [one_line(line, 200) for line in (telling or lines)[-2:]]


def _gist(bead: Summary) -> str:
    if bead.state in ("verified", "accepted"):
        return bead.said
    return "".join(bead.output[:1]) or bead.verdict.partition(": ")[2]


def _of_bead(project: Project, bead_id: str, *, alone: bool) -> Summary:
    """Sum up a bead by its latest session. Only one that is `alone` is looked at in git."""
    authors = sessions_of(project, bead_id)
    landed = landings.of_bead(project, bead_id)
    if placed := placements.of_session(project, bead_id):
        items: Sequence[Item] = placed.receipt.get("evidence", [])
        summary = _elsewhere(placed, items, landed)
    else:
        items = (evidence.evidence_of if alone else evidence.stored)(authors[-1])
        summary = _here(authors[-1], items, landed)
    # Work that landed earlier is still part of the bead's, and so are its flags.
    standing = {each.session for each in landed if not each.undone_by}
    earlier = [it for each in authors[:-1] if each.id in standing for it in evidence.stored(each)]
    reviews = [item["summary"] for item in items if item["ref"].startswith("review-")]
    sessions = [each for author in authors for each in (author, *reviewers_of(author))]
    return replace(
        summary,
        review="".join(reviews[-1:]),
        flags=evidence.flag_texts([*earlier, *items]),
        agents=totals_by_agent(project, sessions) | summary.agents,
    )


def _here(session: Session, items: Sequence[Item], landed: list[Landing]) -> Summary:
    summary = Summary(session.bead, session.title, "", "", said=evidence.last_word(session))
    if session.accepted:
        own = next((each for each in landed if each.session == session.id), None)
        return _accepted(summary, session.verified_commit, session.branch, items, own)
    if session.outcome == "failed":
        cause, output = cause_of(session)
        return replace(summary, state="failed", verdict=f"Failed: {cause}", output=output)
    if session.outcome:
        return replace(summary, state="canceled", verdict=f"Canceled: {session.detail}")
    if asked := blocking_escalation(session):
        verdict = f"Not verified yet. It waits for you ({asked.id}): {one_line(asked.prompt, 200)}"
        return replace(summary, state="waiting", verdict=verdict)
    return replace(summary, state="running", verdict=f"Not verified yet. {session.agent} has it.")


def _elsewhere(placed: Placement, items: Sequence[Item], landed: list[Landing]) -> Summary:
    used = placed.receipt.get("used", {})
    totals = Totals(used.get("minutes", 0) * 60, tokens=int(used.get("tokens", 0)))
    said = evidence.done_note(items)
    summary = Summary(placed.bead, "", "", "", said=said, agents={f"on {placed.host}": totals})
    if placed.ending == "landed":
        last = landed[0] if landed else None
        return _accepted(
            summary, last.commit if last else None, epic_branch(placed.epic), items, last
        )
    state = "failed" if placed.ending else "running"
    return replace(summary, state=state, verdict=f"Not verified: {state} on {placed.host}.")


def _accepted(
    summary: Summary,
    commit: str | None,
    branch: str,
    items: Sequence[Item],
    landing: Landing | None,
) -> Summary:
    results = (_PASSED.match(item["summary"]) for item in items if item["kind"] == "test_result")
    passes = {found[1]: found[0] for found in results if found}
    # A bead that landed in a batch was checked on the batch's last commit.
    check = passes.get((commit or "")[:7]) or "".join([*passes.values()][-1:])
    state, verdict = _judgement(check)
    if landing and landing.undone_by:
        state, verdict = "taken back", f"Taken back from {epic_branch(landing.epic)}."
    else:
        verdict += f" It is on {epic_branch(landing.epic) if landing else branch}."
    return replace(summary, state=state, verdict=verdict, commit=commit, check=check)


def _judgement(check: str) -> tuple[str, str]:
    if check:
        return "verified", f"Verified. {check}"
    return "accepted", "Accepted, but not verified: no check was set."


def _of_epic(project: Project, epic_id: str, record: epics.EpicRecord | None) -> Summary:
    landed, status = landings.of_epic(project, epic_id), record and record.status
    worked_on = [each.bead for each in sessions_of_epic(project, epic_id)]
    worked_on += [each.bead for each in placements.of_epic(project, epic_id)]
    worked_on += [each.bead for each in landed]
    beads = {
        each: _of_bead(project, each, alone=False)
        for each in dict.fromkeys(worked_on)
        if sessions_of(project, each) or placements.of_session(project, each)
    }
    for bead_id, why in epics.failures(project, epic_id).items():
        if bead_id not in beads and status and bead_id in status.failed:
            beads[bead_id] = Summary(bead_id, "", "failed", f"Could not start: {why}")
    if not beads:
        fix = f"See why:  gemba show {epic_id}"
        raise Refused("no_evidence", f"no agent has worked on {epic_id} yet.", fix)
    standing = [each.bead for each in landed if not each.undone_by]
    tip, flags = landings.tip(project, epic_id), evidence.epic_flags(project, epic_id)
    check = beads[standing[0]].check if standing and standing[0] in beads else ""
    if check and tip:  # Every commit of the branch went through the gate, a revert's too.
        check = f"{check.rpartition(' ')[0]} {tip[:7]}."
    tally = Counter(each.state for each in beads.values())
    done = tally.pop("verified", 0) + tally.pop("accepted", 0)
    # Beads that were closed by hand need no work.
    left = {*(status.states() if status else ())} - {*beads, *(status.done if status else ())}
    tally += Counter({"not started": len(left)})
    state, verdict = _judgement(check)
    progress = f"{done} of {count(done + tally.total(), 'bead')} landed on {epic_branch(epic_id)}"
    if tally:
        rest = ", ".join(f"{number} {name}" for name, number in tally.items())
        state, verdict = "unfinished", f"Unfinished: {progress}; {rest}. {check}".strip()
    else:
        verdict += f" {progress}."
    flagged = evidence.landed_flags(project, epic_id).items()
    return Summary(
        *(
            epic_id,
            record.title if record else "",
            state,
            verdict,
            tip if standing else None,
            check,
        ),
        flags=[
            *evidence.flag_texts(flags),
            *(f"{b}: {it}" for b, texts in flagged for it in texts),
        ],
        agents=added_up(pair for each in beads.values() for pair in each.agents.items()),
        beads=sorted(beads.values(), key=lambda each: (_STATES.index(each.state), not each.flags)),
    )
