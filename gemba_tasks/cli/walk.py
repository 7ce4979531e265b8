"""`gemba walk`: the morning review, at a terminal or one item at a time."""

from typing import Annotated, Any

from cyclopts import Parameter, validators

from gemba_tasks.agents.providers import refreshed_sessions
from gemba_tasks.cli import context, output
from gemba_tasks.core import progress
from gemba_tasks.core.errors import GembaError, Refused, UsageError
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count, printable
from gemba_tasks.ledger.walks import Decision, Item, Walk, latest_walk, rejected_item, update_item
from gemba_tasks.walks import decisions, views
from gemba_tasks.walks.take_back import Offer, offer_for
from gemba_tasks.walks.walk import current_walk, end_walk, resume_walk

_WORDS = (*decisions.DECISIONS, "diff", "skip", "end", "quit")
_PROMPT = "ratify, modify, reject, defer, handoff; or diff, skip, end, quit > "


def walk(
    item: str | None = None,
    decision: Decision | None = None,
    note: str = "",
    *,
    list_only: Annotated[bool, Parameter(name="--list")] = False,
    take_back: bool = False,
    dependents: bool = False,
    end: bool = False,
    hours: Annotated[float | None, Parameter(validator=validators.Number(gt=0, lt=1e6))] = None,
) -> None:
    """Review escalations, failures, and beads closed or filed. Leave at any time and resume.

    Parameters
    ----------
    item
        An item's number, or its bead's or escalation's id. Alone, it shows evidence and diff.
    decision
        What to do about that item.
    note
        Your note. Needed for modify and handoff.
    list_only
        Print the agenda and ask nothing.
    take_back
        Take back the work of that item, which you reject or have rejected.
    dependents
        With --take-back: also revert and reopen the landed beads that depend on it.
    end
        End the walk now, or show the last one, and print the summary.
    hours
        How far back to look. Default: 24.
    """
    if (item is None and (decision or note or take_back)) or (item and (end or list_only)):
        fix = 'For example:  gemba walk 2 modify "Use the existing parser"'
        raise UsageError("usage", "decide one item, or else list or end the walk.", fix)
    if (note and not decision) or (take_back and decision not in (None, "reject")):
        raise UsageError("usage", "a note needs a decision, and --take-back goes with reject.")
    if dependents and not take_back:
        raise UsageError("usage", "--dependents goes with --take-back.")
    project = context.project()
    refreshed_sessions(project)
    if take_back and item and not decision:
        return _take_back(project, _rejected(project, item), dependents)
    if end:
        return _show_walk(project, latest_walk(project) and end_walk(project))
    current = resume_walk(project, hours)
    if item is None:
        if current and output.interactive() and not list_only:
            current = _go_through(project, current)
        return _show_walk(project, current)
    if not current:
        raise Refused("unknown_item", "there is nothing to review.", "See:  gemba walk --hours 72")
    if not decision:
        view = views.item_json(project, current.find(item))
        return output.show(view, lambda: views.item_text(view, patch=True))
    decided = decisions.decide(project, current.find(item), decision, note)
    return (
        _take_back(project, decided, dependents) if take_back else _show_decided(project, decided)
    )


def _show_walk(project: Project, shown: Walk | None) -> None:
    if shown and not shown.pending and not shown.ended_at:
        shown = end_walk(project)
    view = views.walk_json(project, shown)
    output.show(view, lambda: _walk_text(view))


def _walk_text(view: dict[str, Any]) -> str:
    if not view["items"]:
        return "Nothing to review."
    if view["summary"]:
        return f"{view['summary']}\nSaved in {view['summary_path']}"
    columns = ("number", "kind", "bead", "decision", "title")
    marked = (
        it | {"kind": f"{it['kind']}, flagged"} if it["flags"] else it for it in view["items"]
    )
    table = output.table(columns, ([item[name] for name in columns] for item in marked))
    how = "Go on:  gemba walk\nOr one at a time:  gemba walk NUMBER [DECISION [NOTE]]"
    return f"{table}\n\n{count(view['pending'], 'item')} to go. {how}"


def _show_decided(project: Project, item: Item) -> None:
    offer = offer_for(project, item) if item.decision == "reject" else None
    whole = views.walk_json(project, current_walk(project))
    view = item.as_json() | {"take_back": offer and offer.as_json(), "walk": whole}
    lines = [item.outcome, f"To take its work back: {offer}" if offer else ""]
    ending = f"\n{_walk_text(whole)}" if whole["summary"] else f"{whole['pending']} to go."
    output.show(view, "\n".join([*filter(None, lines), ending]))


def _rejected(project: Project, reference: str) -> Item:
    if item := rejected_item(project, reference):
        return item
    fix = f"Reject it too:  gemba walk {reference} reject --take-back"
    raise Refused("not_rejected", f'"{reference}" has not been rejected.', fix)


def _take_back(project: Project, item: Item, dependents: bool) -> None:
    offer = offer_for(project, item)
    if offer and dependents:
        offer = offer.with_dependents or offer
    if not offer or not _is_ours(offer):
        message = f"{item.bead} is rejected, but Gemba cannot take that work back."
        raise GembaError(
            "cannot_take_back", message, str(offer or f"See:  gemba evidence {item.bead}")
        )
    if not offer.act:
        from gemba_tasks.cli.main import build_app

        if offer.dependents:
            progress.report(offer.about_dependents())
        # A rollback shows its plan, and changes nothing until that is confirmed.
        build_app()(offer.command[1:], exit_on_error=False, print_error=False)
        return
    try:
        outcome = f"{item.outcome} {offer.act()}"
    except Refused as error:
        raise Refused(
            error.code, error.message, f"{error.fix}\n{offer.about_dependents()}".strip()
        ) from error
    if offer.dependents:
        outcome += f" These depend on it, and stay: {', '.join(offer.dependents)}."
    update_item(project, item, outcome=outcome)
    if current_walk(project).ended_at:
        end_walk(project)
    output.show(item.as_json() | {"outcome": outcome}, outcome)


def _is_ours(offer: Offer) -> bool:
    return offer.command[0] == "gemba"


def _go_through(project: Project, current: Walk) -> Walk:
    try:
        for item in current.pending:
            print(f"\n{'─' * 20} {item.number} of {len(current.items)}\n")
            last_word = _review(project, item)
            if last_word == "end":
                return end_walk(project)
            if last_word == "quit":
                break
    except EOFError, KeyboardInterrupt:
        pass
    print()
    return current_walk(project)


def _review(project: Project, item: Item) -> str:
    view = views.item_json(project, item)
    patch = view["diff"]["patch"] if view["diff"] else ""
    is_short = patch.count("\n") < 40
    print(printable(views.item_text(view, patch=is_short)))
    while True:
        typed, _, note = input(f"\n{_PROMPT}").strip().partition(" ")
        match [word for word in _WORDS if typed and word.startswith(typed.lower())]:
            case ["diff"]:
                output.page_patch(patch or "No change.")
            case ["skip" | "end" | "quit" as word]:
                return word
            case [word] if _try_deciding(project, item, word, note):
                return word
            case [] | [_, _, *_]:
                print("Type one of those words, or enough of it. A note may follow.")


def _try_deciding(project: Project, item: Item, word: str, note: str) -> bool:
    decision = next(each for each in decisions.DECISIONS if each == word)
    able = decisions.choices(project, item)[decision].available
    if able and not note and decision in decisions.NEEDS_A_NOTE:
        note = input(f"Say {decisions.NEEDS_A_NOTE[decision]}: ")
    try:
        item = decisions.decide(project, item, decision, note)
        print(printable(item.outcome))
        if decision == "reject" and (offer := offer_for(project, item)):
            print(printable(f"To take its work back: {offer}"))
            if _is_ours(offer) and output.agrees("Do that now?"):
                too = offer.with_dependents and output.agrees("And the beads that depend on it?")
                _take_back(project, item, bool(too))
    except GembaError as error:
        output.show_error(error)
        return bool(item.decision) or error.code == "already_decided"
    return True
