"""The merge queue's rules: who is checked next, and who is blamed. They touch nothing.

All who wait are checked together. If that fails they are suspects, and the first half of the
suspects is checked next. A half that passes lands; one that fails becomes the only suspects. The
culprit is a suspect that fails by itself, so it has failed twice before it is blamed.
"""

from collections.abc import Sequence
from typing import Literal

from gemba_tasks.ledger.merge_queue import Entry

Fate = Literal["landed", "culprit", "suspect", "waiting"]


def next_batch(queue: Sequence[Entry]) -> list[Entry]:
    """Choose the entries to stack and check next."""
    if suspects := [each for each in queue if each.state == "suspect"]:
        return suspects[: (len(suspects) + 1) // 2]
    ready = []
    # Whoever resolves a conflict keeps its place: nobody behind it changes those files meanwhile.
    reserved: set[str] = set()
    for entry in queue:
        if entry.state == "resolving":
            reserved.update(entry.files)
        elif reserved.isdisjoint(entry.files):
            ready.append(entry)
    return [each for each in ready if each.runner == ready[0].runner]


def fates(queue: Sequence[Entry], batch: Sequence[Entry], *, passed: bool) -> dict[str, Fate]:
    """Say what the batch's result means for each session that it affects."""
    if passed:
        return {each.session: "landed" for each in batch}
    confirmed = len(batch) == 1 and batch[0].state == "suspect"
    found: dict[str, Fate] = {each.session: "culprit" if confirmed else "suspect" for each in batch}
    # This batch explains the earlier failure, so the other suspects return to the queue.
    for entry in queue:
        if entry.state == "suspect":
            found.setdefault(entry.session, "waiting")
    return found
