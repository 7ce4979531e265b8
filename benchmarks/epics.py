"""From a blocker's close to its dependent's agent, and planning with many beads.

Run it from the checkout:  python -m benchmarks.epics
"""

import json
import os
import random
import statistics
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from benchmarks.harness import medians, report, running, sandbox
from gemba_tasks.beads.stores import open_store
from tests.support.repo import GEMBA, Repo
from tests.support.service import Service

CHAIN = 12
SIZES = (10_000, 100_000)
AIM = "the aim is 1,000 ms or less"


def handover(folder: Path) -> None:
    """Each agent's first act is to make a file, whose time says when it was running."""
    repo, marks = Repo.create(folder / "chain"), folder / "marks"
    marks.mkdir()
    repo.add_agent("marker", f': > "{marks}/$GEMBA_BEAD_ID"; echo done > "$GEMBA_BEAD_ID"')
    repo.configure(f'[sandbox]\nwrite = ["{marks}"]')
    repo.add_bead("e", issue_type="epic")
    chain = [f"b{number}" for number in range(CHAIN)]
    for number, bead in enumerate(chain):
        repo.add_bead(bead, parent="e", after=chain[:number][-1:])
    with Service(os.environ["GEMBA_HOME"]):
        repo.gemba("dispatch", "e", "--wait")
    beads = open_store(repo.project).load().beads
    gaps = [
        (marks / dependent).stat().st_mtime
        - datetime.fromisoformat(beads[blocker].fields["closed_at"]).timestamp()
        for blocker, dependent in pairwise(chain)
    ]
    report("A blocker's close to its dependent's agent running", statistics.median(gaps), AIM)
    report(f"The slowest of those {len(gaps)}", max(gaps))


def big_epic(path: Path, size: int) -> Repo:
    """One milestone of epics of 100 open beads, each with up to two earlier ones as blockers."""
    repo, choose = Repo.create(path), random.Random(1)
    repo.add_agent("idle", "true")
    repo.add_bead("all", issue_type="milestone")
    for group in range(size // 100):
        repo.add_bead(f"e{group}", issue_type="epic", parent="all")
    with (repo.path / ".beads/issues.jsonl").open("a") as file:
        for number in range(size):
            blockers = choose.sample(range(number), min(number, choose.randrange(3)))
            edges = [(f"e{number // 100}", "parent-child")]
            edges += [(f"b{each}", "blocks") for each in blockers]
            bead = {
                "id": f"b{number}",
                "title": f"Do the piece of work numbered {number}",
                "description": "What is to be done, and why. " * 8,
                "status": "open",
                "priority": choose.randrange(5),
                "issue_type": "task",
                "dependencies": [
                    {"issue_id": f"b{number}", "depends_on_id": to, "type": kind}
                    for to, kind in edges
                ],
            }
            print(json.dumps(bead), file=file)
    return repo


def planning(folder: Path, size: int) -> None:
    repo = big_epic(folder / f"beads-{size}", size)
    commands = ("beads ready", "dispatch all --dry-run")
    runs = (running(repo, GEMBA, *command.split()) for command in commands)
    for command, took in zip(commands, medians(*runs, rounds=3), strict=True):
        report(f"gemba {command}, {size:,} beads", took, AIM if size == SIZES[0] else "")


def main() -> None:
    print("Epics (medians)")
    with sandbox() as folder:
        handover(folder)
        for size in SIZES:
            planning(folder, size)


if __name__ == "__main__":
    main()
