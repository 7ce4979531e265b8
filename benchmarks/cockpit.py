"""How soon the cockpit paints, and how soon it answers a key, with much to show.

The real command runs in a pseudo-terminal of 80x24. The sessions are in the ledger only, with no
agent behind them, and a tenth of them have an escalation.

Run it from the checkout:  python -m benchmarks.cockpit
"""

import fcntl
import os
import select
import statistics
import struct
import subprocess
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.harness import report, sandbox, seconds
from gemba_tasks.ledger.escalations import escalate
from tests.support.repo import GEMBA, Repo
from tests.support.sessions import stage_session

SIZES = (1, 100, 1000)
PROJECTS, QUEUED, FILES, LINES = 20, 10_000, 2000, 200_000
ENDS = [(b"\x1b[F", f"line {LINES - 1}."), (b"\x1b[H", "line 0.")]
STARTS = 5
KEYS = 40
# With these pauses the keys span several of the cockpit's refreshes, and meet some of them.
BETWEEN_KEYS = 0.11


@contextmanager
def cockpit(repo: Repo) -> Iterator[int]:
    terminal, its_end = os.openpty()
    fcntl.ioctl(its_end, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), its_end)
    process = subprocess.Popen([GEMBA, "cockpit"], cwd=repo.path, **streams)
    try:
        yield terminal
    finally:
        process.kill()
        process.wait()
        os.close(terminal)
        os.close(its_end)


def await_paint(terminal: int, words: str) -> None:
    painted = b""
    while words.encode() not in painted:
        if not select.select([terminal], [], [], 60)[0]:
            raise SystemExit(f"the cockpit never painted {words!r}")
        painted += os.read(terminal, 1 << 16)


def first_paint(repo: Repo, first_id: str) -> float:
    start = time.perf_counter()
    with cockpit(repo) as terminal:
        await_paint(terminal, first_id)
        return time.perf_counter() - start


def key_to_paint(terminal: int, key: bytes, words: str) -> float:
    until = time.monotonic() + BETWEEN_KEYS
    while (left := until - time.monotonic()) > 0 and select.select([terminal], [], [], left)[0]:
        os.read(terminal, 1 << 16)
    os.write(terminal, key)
    return seconds(lambda: await_paint(terminal, words))


def measure(repo: Repo, size: int) -> None:
    # Their clocks run, so every row changes each second.
    at_work = {"output": "Some output.\n" * 200, "active_since": time.monotonic()}
    sessions = [stage_session(repo, f"app-{number}", **at_work) for number in range(size)]
    for session in sessions[: size // 10]:
        escalate(session, "blocker", "Which colour?")
    ids = [each.id for each in sessions]
    starts = [first_paint(repo, ids[0]) for _ in range(STARTS)]
    report("start to the first session's details", statistics.median(starts))
    # The id of the selected session is painted only above its details.
    moves = [(b"j", each) for each in ids[1 : KEYS + 1]]
    reasons = [(b"r", "nothing is waiting"), (b"b", "has no checkpoint")] * (KEYS // 2)
    with cockpit(repo) as terminal:
        await_paint(terminal, ids[0])
        took = [key_to_paint(terminal, *each) for each in moves or reasons]
    what = "a key to the next session's details" if moves else "a key to its message"
    report_keys(what, took)


def measure_queue(repo: Repo) -> None:
    for number in range(QUEUED):
        repo.add_bead(f"app-{number}", f"Task {number}", description=f"About {number}.")
    report("start to the first bead's details", first_paint(repo, "About 0."))
    with cockpit(repo) as terminal:
        await_paint(terminal, "About 0.")
        took = [key_to_paint(terminal, b"j", f"About {n}.") for n in range(1, KEYS + 1)]
    report_keys("a key to the next bead's details", took)


def measure_change(repo: Repo) -> None:
    start, worktree = repo.git("rev-parse", "HEAD"), repo.path.with_name("worktree")
    repo.git("worktree", "add", "-q", "-b", "bead/app-1", str(worktree))
    files = {f"src/{number:04}.txt": f"file {number}.\n" for number in range(FILES - 1)}
    Repo(worktree).commit(files | {"a.txt": "".join(f"line {n}.\n" for n in range(LINES))})
    stage_session(repo, "app-1", worktree=worktree, base_commit=start, launches=1)
    with cockpit(repo) as terminal:
        await_paint(terminal, "diff")
        report("a key to the long file's first line", key_to_paint(terminal, b"d", "line 0."))
        took = [key_to_paint(terminal, *each) for each in ENDS * (KEYS // 2)]
        report_keys("a key to its other end", took)
        took = [key_to_paint(terminal, b"l", f"file {number}.") for number in range(KEYS)]
        report_keys("a key to the next file", took)


def report_keys(what: str, took: list[float]) -> None:
    report(what, statistics.median(took), f"slowest of {len(took)}: {max(took) * 1000:,.0f} ms")


def main() -> None:
    # Each has a home of its own, since the cockpit shows every project in one.
    for size in SIZES:
        with sandbox() as folder:
            print(f"With {size:,} in the list:")
            measure(Repo.create(folder / "app"), size)
    with sandbox() as folder:
        print(f"With 100 in the list, and {PROJECTS - 1} more projects of 10 sessions:")
        for number in range(PROJECTS - 1):
            other = Repo.create(folder / f"other-{number}")
            for bead in range(10):
                stage_session(other, f"other-{bead}", active_since=time.monotonic())
        measure(Repo.create(folder / "app"), 100)
    with sandbox() as folder:
        print(f"With {QUEUED:,} queued beads:")
        measure_queue(Repo.create(folder / "app"))
    with sandbox() as folder:
        print(f"With a change of {FILES:,} files, one of them of {LINES:,} lines:")
        measure_change(Repo.create(folder / "app"))


if __name__ == "__main__":
    main()
