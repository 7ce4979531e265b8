"""Checkpoints beside their peers:  python -m benchmarks.checkpoints [small] [large] [month]

The OpenCode and t3code rows replay those tools' git commands; jj is the real program. Each peer
sees the same edits in the same round. Only Gemba syncs to disk.
"""

import base64
import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.harness import report, sandbox, seconds
from benchmarks.trees import TREES, copy_of, large_tree, small_tree
from gemba_tasks.checkpoints import periodic
from gemba_tasks.checkpoints.capture import checkpoint_main, checkpoint_worktree
from gemba_tasks.checkpoints.packs import own_bytes
from gemba_tasks.checkpoints.retention import prune
from gemba_tasks.checkpoints.store import open_store
from gemba_tasks.core.project import Project
from gemba_tasks.ledger.checkpoints import latest, list_checkpoints
from tests.checkpoints.helpers import backdate
from tests.support.repo import Repo
from tests.support.service import Service

ROUNDS = 9
MANY = 1000
WORKING_MINUTES = 8 * 60
JJ = shutil.which("jj", path=f"{TREES.parent}/jj/bin{os.pathsep}{os.environ['PATH']}")


class Bench:
    def __init__(self, tree: Path, place: Path) -> None:
        self.repo = Repo(copy_of(tree, place / "app"))
        self.project = Project(self.repo.path)
        self.sources = self.repo.git("ls-files", "*.c").splitlines()
        self.choose = random.Random(1)
        self.times: dict[str, list[float]] = defaultdict(list)

    def edit(self, files: int = 10, new: bool = True) -> None:
        for name in self.choose.sample(self.sources, files):
            with (self.repo.path / name).open("a") as file:
                file.write(f"/* {self.choose.random()} */\n")
        if new:
            self.repo.write({f"new-{self.choose.getrandbits(32)}.c": "int x;\n"})

    def measure(self, name: str, work: Callable[[], object]) -> None:
        self.times[name].append(seconds(work))

    def capture(self, worktree: Path | None = None) -> None:
        checkpoint_worktree(self.project, worktree or self.repo.path, trigger="turn")

    def median(self, name: str) -> float:
        return statistics.median(self.times[name])

    def report(self) -> None:
        for name in self.times:
            report(name, self.median(name))
        self.times.clear()


def run(folder: Path, *command: object, stdin: bytes = b"", ok: int = 0, **env: str) -> bytes:
    words = list(map(str, command))
    done = subprocess.run(words, cwd=folder, env=os.environ | env, input=stdin, capture_output=True)
    assert done.returncode in (0, ok), done.stderr
    return done.stdout


def peers(bench: Bench, place: Path) -> dict[str, Callable[[], object]]:
    root = bench.repo.path

    def with_own_index(name: str) -> Callable[..., bytes]:
        index = shutil.copy2(root / ".git/index", place / name)
        # Objects of its own too, or the second peer would find the first one's work done.
        (place / f"{name}-objects").mkdir()
        env = {"GIT_INDEX_FILE": str(index), "GIT_OBJECT_DIRECTORY": f"{place}/{name}-objects"}
        env["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = str(root / ".git/objects")
        return lambda *args, **options: run(root, "git", *args, **options, **env)

    opencode, t3code = with_own_index("opencode"), with_own_index("t3code")

    def opencode_snapshot() -> None:
        with ThreadPoolExecutor() as pool:
            edited = pool.submit(opencode, "diff-files", "--name-only", "-z")
            new = pool.submit(opencode, "ls-files", "--others", "--exclude-standard", "-z")
        paths = edited.result() + new.result()
        opencode("check-ignore", "--no-index", "--stdin", "-z", stdin=paths, ok=1)
        opencode("add", "-f", "--pathspec-from-file=-", "--pathspec-file-nul", stdin=paths)
        opencode("write-tree")

    def t3code_snapshot() -> None:
        t3code("add", "-A")
        commit = t3code("commit-tree", t3code("write-tree").decode().strip(), "-m", "Checkpoint")
        t3code("update-ref", "refs/t3/checkpoint", commit.decode().strip())

    found: dict[str, Callable[[], object]] = {
        "OpenCode (replay)": opencode_snapshot,
        "t3code (replay)": t3code_snapshot,
    }
    if JJ:
        run(root, JJ, "git", "init", "--git-repo", clone_for_jj(root, place))
        found["jj"] = lambda: run(root, JJ, "util", "snapshot")
    else:
        print("  jj is not installed, so it is left out")
    return found


def clone_for_jj(root: Path, place: Path) -> Path:
    """A git folder of its own, since jj would otherwise write to the shared index and HEAD."""
    run(place, "git", "clone", "-q", "--bare", root, "jj.git")
    return place / "jj.git"


def after_a_turn(bench: Bench, place: Path) -> None:
    rivals = peers(bench, place)
    for round_ in range(ROUNDS + 2):
        bench.edit()
        for name, snapshot in {"Gemba": bench.capture, **rivals}.items():
            bench.measure(f"Capture of 10 edits and a new file: {name}", snapshot)
        if round_ < 2:
            bench.times.clear()
            time.sleep(1.1)  # Git trusts a file's time only once its second has passed.
    own, *others = map(bench.median, bench.times)
    bench.report()
    print(f"  Gemba is {min(others) / own:.1f}x as fast as the fastest peer")
    bench.repo.git("update-ref", "-d", "refs/t3/checkpoint")
    shutil.rmtree(bench.repo.path / ".jj", ignore_errors=True)
    for _ in range(ROUNDS + 1):
        bench.edit()
        bench.repo.git("add", "--all")
        bench.repo.git("commit", "-qm", "A turn")
        bench.measure("The same, when the agent has committed them: Gemba", bench.capture)
    bench.report()


def first_captures(bench: Bench, place: Path) -> None:
    os.sync()
    bench.measure("First capture of the project", bench.capture)
    bench.repo.git("worktree", "add", "-q", "--detach", place / "fresh")
    os.sync()
    bench.measure("First capture of a fresh worktree", lambda: bench.capture(place / "fresh"))
    bench.repo.git("worktree", "remove", place / "fresh")
    bench.report()


def whole_commands(bench: Bench) -> None:
    repo = bench.repo

    def t3code_restore() -> None:
        repo.git("ls-files", "--cached", "--others", "--exclude-standard")
        repo.git("restore", "--source", "HEAD", "--worktree", "--staged", "--", ".")
        repo.git("clean", "-fd")
        repo.git("reset", "-q", "--", ".")

    with Service(os.environ["GEMBA_HOME"]):
        repo.gemba("checkpoint", "create", "--label", "start")
        for _ in range(5):
            bench.edit()
            bench.measure("gemba checkpoint create", lambda: repo.gemba("checkpoint", "create"))
            bench.measure("gemba rollback TARGET", lambda: repo.gemba("rollback", "start"))
            confirm = ("rollback", "--confirm", repo.gemba("rollback", "start")["nonce"])
            bench.measure("gemba rollback --confirm", lambda words=confirm: repo.gemba(*words))
            bench.edit()
            bench.measure("Restore with no checkpoint before it: t3code (replay)", t3code_restore)
    bench.report()


def many_checkpoints(bench: Bench) -> None:
    def stored() -> int:
        return sum(file.stat().st_size for file in open_store(bench.project).packs.iterdir())

    bench.capture()
    before = stored()
    for number in range(MANY):
        bench.edit(1, new=False)
        which = "first 50" if number < 50 else "last 50" if number >= MANY - 50 else "others"
        bench.measure(f"{MANY:,} checkpoints of one edit each: the {which}", bench.capture)
    bench.report()
    time.sleep(2)  # Packs may still be merging.
    print(f"  The store grew by {(stored() - before) / MANY / 1024:.0f} KB a checkpoint")


def idle_project(bench: Bench) -> None:
    """What the service's look at an unchanged main checkout costs, git's processes included."""

    def look() -> float:
        periodic._looks.setdefault(bench.project.root, periodic._Look(0)).due = 0
        before = sum(os.times()[:4])
        periodic.checkpoint_changed_projects()
        return sum(os.times()[:4]) - before

    time.sleep(0.1)
    look()
    took = statistics.mean(look() for _ in range(20))
    report("Processor time of an idle project, each minute", took, f"{took / 60:.3%} of a core")


def a_month(bench: Bench, minutes_a_day: int = WORKING_MINUTES) -> None:
    """Each working minute edits a file, each hour adds to a 90 MB log, and each night prunes."""
    project, log = bench.project, bench.repo.path / "server.log"
    log.write_bytes(base64.encodebytes(bench.choose.randbytes(66 * 2**20)))
    checkpoint_main(project, "auto")
    store = open_store(project)
    first = peak = own_bytes(store)
    for _ in range(30):
        for each in list_checkpoints(project):
            backdate(bench.repo, each, each.created_at - 86400)
        for minute in range(minutes_a_day):
            bench.edit(1, new=False)
            if minute % 60 == 0:
                with log.open("a") as file:
                    file.write(f"{bench.choose.random()}\n")
            bench.measure("A month: a checkpoint", lambda: checkpoint_main(project, "auto"))
            backdate(bench.repo, latest(project), time.time() - (minutes_a_day - minute) * 60)
        peak = max(peak, own_bytes(store))
        bench.measure("A month: a night's pruning", lambda: prune(project))
    bench.report()
    sizes = ", ".join(f"{size / 2**20:.0f}" for size in (first, peak, own_bytes(store)))
    print(f"  {len(list_checkpoints(project)):,} of {30 * minutes_a_day:,} checkpoints are kept")
    print(f"  The store at first, at most and in the end: {sizes} MB")


def main() -> None:
    trees = {"small": small_tree, "large": large_tree, "month": small_tree}
    for name in sys.argv[1:] or ("small", "large"):
        tree = trees[name]()
        with sandbox() as place:
            bench = Bench(tree, place)
            print(f"Checkpoints, {len(bench.repo.git('ls-files').splitlines()):,} files (medians)")
            if name == "month":
                a_month(bench)
                continue
            first_captures(bench, place)
            after_a_turn(bench, place)
            whole_commands(bench)
            many_checkpoints(bench)
            idle_project(bench)


if __name__ == "__main__":
    main()
