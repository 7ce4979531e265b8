"""The same work given to Gemba and to real peers: epics to ralph-tui, and one agent to mngr.

Run it from the checkout:  python -m benchmarks.peers [instant] [chain] [seeded] [mngr]
"""

import itertools
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import night
from benchmarks.dispatch import Timer
from benchmarks.harness import ROUNDS, medians, report, running, sandbox, seconds
from benchmarks.night import Task
from tests.support.repo import GEMBA, Repo
from tests.support.service import Service

TOOLS = Path(__file__).resolve().parents[1] / ".tools"
# The peers need no network here, so they get none.
OFFLINE = ("bwrap", "--dev-bind", "/", "/", "--unshare-net") if sys.platform == "linux" else ()
# ralph-tui has no setup and no check, so its agent runs both, as its users' prompts ask.
CLAUDE = """#!/bin/sh
[ "$1" = --version ] && exec echo 2.1.0
GEMBA_BEAD_ID=$(grep -oE 'This is task [a-z0-9-]+' | head -1 | cut -d' ' -f4)
[ -e vendor/installed ] || {{ {setup}; }}
until {{ {agent} {check}; }} > /dev/null 2>&1; do :; done
echo '<promise>COMPLETE</promise>'
"""


def ralph_epic(
    folder: Path, tasks: list[Task], limit: int, setup: str = "", check: str = ""
) -> float:
    stories = [
        {"id": task.id, "title": task.id, "description": f"This is task {task.id}"}
        | {"dependsOn": task.after, "priority": 2, "passes": False}
        for task in tasks
    ]
    repo = Repo.create(folder / "app")
    repo.commit(
        {
            ".gitignore": "vendor\n",
            ".ralph-tui/config.toml": 'configVersion = "2.1"\nautoCommit = true\n',
            "prd.json": json.dumps({"name": "e", "userStories": stories}),
        }
    )
    agent = folder / "claude"
    agent.write_text(CLAUDE.format(setup=setup or ":", agent=night.AGENT, check=check or ":"))
    agent.chmod(0o755)
    # Other agent CLIs on its PATH would cost it seconds.
    repo.env["PATH"] = f"{folder}:{TOOLS}/peers/node_modules/.bin:/usr/bin:/bin"
    options = f"--prd prd.json --agent claude --parallel {limit} --headless --no-setup --delay 0"
    command = (*OFFLINE, "ralph-tui", "run", *options.split(), "--iterations", "0")
    took = seconds(running(repo, *command))
    made = set(repo.git("log", "--branches", "--name-only", "--format=").split())
    assert made >= {task.id for task in tasks}, made
    return took


def beside_ralph(folder: Path, what: str, rounds: int, *epic: object) -> None:
    samples = [
        [run(folder / f"{run.__name__}-{number}", *epic) for run in (night.run_epic, ralph_epic)]
        for number in range(rounds)
    ]
    ours, theirs = (statistics.median(column) for column in zip(*samples, strict=True))
    print(f"  {what}: Gemba {ours:.1f} s, ralph-tui {theirs:.1f} s, {theirs / ours:.2f}x")


def beside_mngr(folder: Path, service: Service) -> None:
    """Time an agent's start to its first act, and then the list of all that were started."""
    ours = Timer(Repo.create(folder / "ours"), service)
    theirs, numbers = Repo.create(folder / "theirs"), itertools.count()
    theirs.env["TMUX_TMPDIR"] = str(folder)
    mngr = partial(running, theirs, *OFFLINE, str(TOOLS / "mngr/bin/mngr"))

    def create(bead: str) -> None:
        agent = f': > "{ours.marks}/{bead}"; exec sleep 9999'
        options = ("--type", "command", "--no-connect", "--headless")
        mngr("create", f"agent-{next(numbers)}", *options, "--", "sh", "-c", agent)()

    try:
        starts = [(ours.launch(ours.by_command), ours.launch(create)) for _ in range(ROUNDS)]
        lists = medians(running(ours.repo, GEMBA, "status"), mngr("list", "--provider", "local"))
    finally:
        ours.end()
        subprocess.run(["tmux", "kill-server"], env=os.environ | theirs.env)
    started = [statistics.median(column) for column in zip(*starts, strict=True)]
    for name, other, (gemba, peer) in (("dispatch", "create", started), ("status", "list", lists)):
        report(f"gemba {name}", gemba, f"{peer / gemba:.1f}x")
        report(f"mngr {other}", peer)


def main() -> None:
    with sandbox() as folder, Service(folder / "state") as service:
        seeded = (night.seeded_tasks(), night.LIMIT, night.SETUP, night.CHECK)
        cases: dict[str, Callable[[Path], None]] = {
            "instant": lambda at: beside_ralph(at, "12 instant beads", 3, night.instant_tasks(), 4),
            "chain": lambda at: beside_ralph(at, "A chain of 12", 3, night.chain(12, 0), 4),
            "seeded": lambda at: beside_ralph(at, "40 seeded beads", 1, *seeded),
            "mngr": lambda at: beside_mngr(at, service),
        }
        night.run_epic(folder / "warm-up", night.chain(1, 0), 1)
        for name in sys.argv[1:] or cases:
            cases[name](folder / name)


if __name__ == "__main__":
    main()
