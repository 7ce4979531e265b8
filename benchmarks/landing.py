"""Sixteen beads that finish together, from that moment until the last has its verdict.

Run it from the checkout:  python -m benchmarks.landing
"""

import json
import os
import sys
import time
from pathlib import Path

from benchmarks.harness import sandbox
from gemba_tasks.ledger.sessions import live_beads
from tests.support.repo import Repo
from tests.support.service import Service
from tests.support.waiting import wait_for

BEADS, CHECK_SECONDS = 16, 8
SLEEP = f"sleep {CHECK_SECONDS}"
# As much processor time on each core as the sleep takes on the clock.
_SPIN = f"import time\nwhile time.process_time() < {CHECK_SECONDS}: pass"
BUSY = " ".join([f"python3 -c '{_SPIN}' &"] * (os.cpu_count() or 1)) + " wait"
CASES = {
    "all sound": (SLEEP, ()),
    "one bad": (SLEEP, (9,)),
    "four bad": (SLEEP, (2, 7, 9, 14)),
    "all sound, the check keeps every core busy": (BUSY, ()),
}


def land(folder: Path, name: str, work: str, bad: tuple[int, ...]) -> None:
    repo, marks = Repo.create(folder / "app"), folder / "marks"
    marks.mkdir()
    repo.env = {"GEMBA_SANDBOX__WRITE": json.dumps([str(marks)])}
    repo.add_bead("e", issue_type="epic")
    for number in range(BEADS):
        repo.add_bead(f"{'bad' if number in bad else 'b'}{number}", parent="e")
    commit = "touch $GEMBA_BEAD_ID; git add .; git commit -qm Work"
    wait = f"touch {marks}/$GEMBA_BEAD_ID; until [ -e {marks}/.go ]; do sleep 0.2; done"
    repo.add_agent("worker", f"{commit}; {wait}")
    check = f"echo >> {marks}/.checks; {work}; ! ls bad*"
    repo.configure(f"[verify]\ncommand = {json.dumps(check)}\nattempts = 1")

    repo.gemba("dispatch", "e", "--limit", BEADS)
    wait_for(lambda: len(list(marks.glob("b*"))) == BEADS, "every agent", timeout=300)
    started = time.monotonic()
    (marks / ".go").touch()
    wait_for(lambda: not live_beads(repo.project), "every verdict", timeout=900)
    took = time.monotonic() - started

    landed = set(repo.git("ls-tree", "--name-only", "epic/e").split()) - {"README.md"}
    assert landed == {f"b{number}" for number in range(BEADS) if number not in bad}, landed
    checks = len((marks / ".checks").read_text())
    speed = BEADS * CHECK_SECONDS / took
    print(f"  {name:<45}{took:>6.1f} s  {checks:>2} checks  {speed:.1f}x", flush=True)


def main() -> None:
    serial = BEADS * CHECK_SECONDS
    print(f"{BEADS} beads and a check of {CHECK_SECONDS} s. One check each takes {serial} s.")
    print(f"The aim for sound beads is 4x that speed. Load at the start: {os.getloadavg()[0]:.1f}")
    with sandbox() as folder, Service(os.environ["GEMBA_HOME"]):
        for number, (name, case) in enumerate(CASES.items()):
            if name in (sys.argv[1:] or CASES):
                land(folder / str(number), name, *case)


if __name__ == "__main__":
    main()
