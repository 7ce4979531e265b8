"""Whole epics, from `gemba dispatch --wait` to its return.

Run it from the checkout:  python -m benchmarks.night [seeded] [setup] [instant] [chain]
"""

import heapq
import json
import os
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import sandbox, seconds
from tests.support.repo import Repo
from tests.support.service import Service

SETUP_SECONDS, CHECK_SECONDS, LIMIT = 6, 5, 8
SETUP = f"sleep {SETUP_SECONDS}; mkdir -p vendor; touch vendor/installed"
CHECK = f"sleep {CHECK_SECONDS}; ! ls *.wrong"
# A bead's id holds its agent's seconds, and says whether its first try is wrong.
AGENT = """
sleep "${GEMBA_BEAD_ID##*-}"
case $GEMBA_BEAD_ID in
    wrong*) [ -e "$GEMBA_BEAD_ID" ] && rm -f ./*.wrong || touch "$GEMBA_BEAD_ID.wrong" ;;
esac
touch "$GEMBA_BEAD_ID"; git add -A; git commit -qm Work
"""


@dataclass(frozen=True)
class Task:
    id: str
    after: tuple[str, ...] = ()

    @property
    def least_seconds(self) -> int:
        tries = 2 if self.id.startswith("wrong") else 1
        return tries * (int(self.id.rpartition("-")[2]) + CHECK_SECONDS)


def seeded_tasks() -> list[Task]:
    """Forty beads of 5 to 20 s. One in ten is wrong at first, and half wait for an earlier one."""
    chance, tasks = random.Random(1), list[Task]()
    for number in range(40):
        name = f"{'wrong' if number % 10 == 5 else 'b'}{number}-{chance.randint(5, 20)}"
        after = (chance.choice(tasks).id,) if tasks and chance.random() < 0.5 else ()
        tasks.append(Task(name, after))
    return tasks


def ideal_seconds(tasks: list[Task]) -> int:
    """Schedule the longest chain first, with one setup, and checks that never wait."""
    chains: dict[str, int] = {}
    for task in reversed(tasks):
        later = (chains[each.id] for each in tasks if task.id in each.after)
        chains[task.id] = task.least_seconds + max(later, default=0)
    waiting = sorted(tasks, key=lambda task: -chains[task.id])
    now, done, running = SETUP_SECONDS, set[str](), list[tuple[int, str]]()
    while waiting or running:
        ready = [task for task in waiting if done.issuperset(task.after)]
        for task in ready[: LIMIT - len(running)]:
            waiting.remove(task)
            heapq.heappush(running, (now + task.least_seconds, task.id))
        now, finished = heapq.heappop(running)
        done.add(finished)
    return now


def instant_tasks() -> list[Task]:
    return [Task(f"b{number}-0") for number in range(12)]


def chain(length: int, each: int) -> list[Task]:
    names = [f"b{number}-{each}" for number in range(length)]
    return [Task(name, tuple(names[:number][-1:])) for number, name in enumerate(names)]


def run_epic(
    folder: Path, tasks: list[Task], limit: int, setup: str = "", check: str = ""
) -> float:
    repo = Repo.create(folder)
    repo.commit({".gitignore": "vendor\n"})
    repo.add_bead("e", issue_type="epic")
    for task in tasks:
        repo.add_bead(task.id, parent="e", after=task.after)
    repo.add_agent("worker", AGENT)
    repo.configure(f"[worktrees]\nsetup = {json.dumps(setup)}" if setup else "")
    repo.configure(f"[verify]\ncommand = {json.dumps(check)}" if check else "")
    run = repo.start("dispatch", "e", "--limit", limit, "--wait")
    took = seconds(run.communicate)
    landed = set(repo.git("ls-tree", "--name-only", "epic/e").split())
    assert landed - {".gitignore", "README.md"} == {task.id for task in tasks}, landed
    return took


def seeded(folder: Path) -> str:
    took, ideal = (
        run_epic(folder, seeded_tasks(), LIMIT, SETUP, CHECK),
        ideal_seconds(seeded_tasks()),
    )
    return f"40 seeded beads: {took:.1f} s, {took / ideal:.2f} times the ideal {ideal} s"


def with_a_setup(folder: Path) -> str:
    took = run_epic(folder, chain(5, 5), 4, SETUP)
    return f"A chain of 5 beads of 5 s, with the setup: {took:.1f} s"


def instant(folder: Path) -> str:
    return f"12 instant beads, 4 at once: {run_epic(folder, instant_tasks(), 4):.1f} s"


def instant_chain(folder: Path) -> str:
    return f"A chain of 12 instant beads: {run_epic(folder, chain(12, 0), 4) / 12:.2f} s a bead"


CASES: dict[str, Callable[[Path], str]] = {
    "instant": instant,
    "chain": instant_chain,
    "setup": with_a_setup,
    "seeded": seeded,
}


def main() -> None:
    with sandbox() as folder, Service(os.environ["GEMBA_HOME"]):
        run_epic(folder / "warm-up", chain(1, 0), 1)
        for name in sys.argv[1:] or CASES:
            print(f"  {CASES[name](folder / name)}", flush=True)


if __name__ == "__main__":
    main()
