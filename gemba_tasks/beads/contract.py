"""What Gemba needs from a store of beads, and what all stores share."""

import random
import string
from collections.abc import Collection, Iterator, Sequence
from itertools import count
from typing import Any, Protocol

from gemba_tasks.beads.graph import Graph
from gemba_tasks.beads.lines import read_lines
from gemba_tasks.beads.model import DEFAULT_PRIORITY, Bead, Draft
from gemba_tasks.core.errors import Refused

MAX_TITLE = 500  # bd's limit


class BeadStore(Protocol):
    """Reads and changes a project's beads: always the main checkout's, never a worktree's copy."""

    def load(self) -> Graph: ...

    def stamp(self) -> object:
        """A value that costs almost nothing, and differs once the beads may have changed."""

    def create(self, draft: Draft) -> str:
        """Store a checked draft, and return its id."""

    def save(self, beads: Sequence[Bead]) -> None:
        """Add these beads, or replace those with their ids, in one step."""

    def id_prefix(self) -> str:
        """What a new bead's id begins with."""

    def update(self, bead_id: str, **fields: Any) -> None:
        """Set fields, under Beads' names for them. An empty value clears one."""

    def link(self, bead_id: str, other_id: str, kind: str = "blocks") -> None:
        """Make the bead depend on the other."""

    def unlink(self, bead_id: str, other_id: str) -> None:
        """Remove the bead's dependency on the other, whatever its type."""

    def claim(self, bead_id: str, actor: str) -> None:
        """Mark the bead in progress under `actor`, who may claim it twice."""

    def renew_claim(self, bead_id: str, actor: str) -> None:
        """Keep `actor`'s claim from expiring, in a store whose claims do."""

    def release(self, bead_id: str, actor: str) -> None:
        """Make the bead open and unassigned if `actor` holds it, even if it was closed."""

    def close(self, bead_id: str, reason: str) -> None:
        """Close the bead, unless it is closed."""

    def reopen(self, bead_id: str, actor: str | None = None) -> None:
        """Make the bead open and unassigned, or in progress under `actor`."""

    def comment(self, bead_id: str, text: str) -> None: ...

    def snapshot(self) -> bytes:
        """Every bead, as JSON Lines."""

    def restore_states(self, snapshot: bytes) -> None:
        """Undo what `state_changes` lists. No bead is deleted, and no text is changed."""

    def health(self) -> tuple[bool, str, str]:
        """Whether the beads can be read, what was found, and the fix."""

    def add(
        self,
        title: str,
        *,
        description: str = "",
        issue_type: str = "task",
        priority: int = DEFAULT_PRIORITY,
        parent: str | None = None,
        blockers: Sequence[str] = (),
        labels: Sequence[str] = (),
        origin: str | None = None,
    ) -> Bead:
        title, priority = checked_title(title), checked_priority(priority)
        graph = self.load()
        for blocker in blockers:
            graph.get(blocker)
        above = [graph.get(parent), *graph.ancestors(parent)] if parent else []
        if circular := [bead.id for bead in above if bead.id in blockers]:
            raise Refused(
                "bead_cycle",
                f"{circular[0]} would contain this bead, so it cannot also block it.",
                "Leave it out of the blockers.",
            )
        kind = issue_type.strip().lower()
        unique = tuple(dict.fromkeys(blockers)), tuple(dict.fromkeys(labels))
        bead_id = self.create(Draft(title, description, kind, priority, parent, *unique, origin))
        return self.load().get(bead_id)

    def state_changes(self, snapshot: bytes) -> list[tuple[str, str, str]]:
        """The id, the status now and the status then, of each bead whose status differs."""
        return described(changed_since(self.load(), snapshot))


def checked_title(title: str) -> str:
    if not 0 < len(title := title.strip()) <= MAX_TITLE:
        raise Refused(
            "bad_title",
            f"a title has 1 to {MAX_TITLE} characters, and this has {len(title)}.",
            "Give a short title, and put the rest in --description.",
        )
    return title


def checked_priority(priority: int) -> int:
    if not 0 <= priority <= 4:
        raise Refused("bad_priority", f"{priority} is no priority.", "Use 0 (highest) to 4.")
    return priority


def random_id(prefix: str, taken: Collection[str]) -> str:
    """Make an id as bd does for a bead with no parent: at random, so that branches can merge."""
    length = max(4, len(str(len(taken))) + 1)
    while True:
        suffix = "".join(random.choices(string.ascii_lowercase + string.digits, k=length))
        if f"{prefix}-{suffix}" not in taken:
            return f"{prefix}-{suffix}"


def child_ids(parent: str, taken: Collection[str]) -> Iterator[str]:
    """Make the next ids under a parent, which bd numbers."""
    suffixes = (each.removeprefix(f"{parent}.") for each in taken if "." in each)
    last = max(map(int, filter(str.isdecimal, suffixes)), default=0)
    return (f"{parent}.{number}" for number in count(last + 1))


def described(changed: list[tuple[Bead | None, Bead]]) -> list[tuple[str, str, str]]:
    return [(then.id, now.status if now else "deleted", then.status) for now, then in changed]


def changed_since(graph: Graph, snapshot: bytes) -> list[tuple[Bead | None, Bead]]:
    """Each bead as it is now and as it was then, where the status differs or it is gone.

    A session's claim lasts as long as the session, so it is neither taken away nor brought back.
    """
    changed = []
    for then in read_lines(snapshot, "the saved beads").graph.beads.values():
        now = graph.beads.get(then.id)
        if _held_by_a_session(then):
            then = Bead(then.fields | {"status": "open", "assignee": None})
        if now is None or (now.status != then.status and not _held_by_a_session(now)):
            changed.append((now, then))
    return changed


def _held_by_a_session(bead: Bead) -> bool:
    return bead.status == "in_progress" and bead.assignee.startswith("gemba/")
