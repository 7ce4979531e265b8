"""From asking for a dispatch to the agent's process, beside a stock runner and bare git."""

import itertools
import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from urllib.parse import urlsplit

import psutil

from benchmarks.harness import ROUNDS, report, sandbox, seconds
from benchmarks.trees import copy_of, large_tree, small_tree
from gemba_deployments.environment import prefect_environment
from gemba_tasks.core.settings import load_settings
from tests.support.repo import Repo
from tests.support.service import Service
from tests.support.waiting import wait_for

STOCK_RUNNER = "from gemba_flows.dispatch import dispatch; dispatch.serve('stock')"
STOCK_POLL_SECONDS = 10


class Timer:
    """Its agent's first act is to create a file, whose time stops the clock."""

    def __init__(self, repo: Repo, service: Service) -> None:
        self.repo, self.service = repo, service
        self.marks = repo.path.with_suffix(".marks")
        self.marks.mkdir()
        repo.configure(f'[sandbox]\nwrite = ["{self.marks}"]')
        self.numbers = itertools.count(1)
        repo.add_agent("marker", f': > "{self.marks}/$GEMBA_BEAD_ID"; exec sleep 9999')

    def launch(self, ask: Callable[[str], object]) -> float:
        self.repo.add_bead(bead := f"app-{next(self.numbers)}")
        asked = time.time()
        ask(bead)
        wait_for((self.marks / bead).exists)
        return (self.marks / bead).stat().st_mtime - asked

    def end(self) -> None:
        for session in self.repo.gemba("status")["sessions"]:
            self.repo.run("end", session["id"])
            self.service.await_state(session["flow_run_id"], "CANCELLED")

    def by_command(self, bead: str) -> None:
        self.repo.run("dispatch", bead)

    def by_prefect(self, deployment: str, bead: str) -> None:
        body = {"parameters": {"project": str(self.repo.path), "bead_id": bead}}
        self.service.api("POST", f"/deployments/{deployment}/create_flow_run", body)


@contextmanager
def stock_runner(service: Service) -> Iterator[tuple[str, psutil.Process]]:
    """The same flow under `flow.serve()` with Prefect's defaults, on the same server."""
    variables = prefect_environment(load_settings(), urlsplit(service.endpoint.url).port)
    runner = subprocess.Popen(
        [sys.executable, "-c", STOCK_RUNNER],
        cwd=service.home,
        env=variables,
        stdout=subprocess.DEVNULL,
    )
    try:
        found = wait_for(lambda: service.api("GET", "/deployments/name/dispatch/stock"))
        yield found["id"], psutil.Process(runner.pid)
    finally:
        runner.terminate()
        runner.wait()


def beside_a_stock_runner(timer: Timer) -> None:
    chance = random.Random(1)
    with stock_runner(timer.service) as (stock, runner):
        asks = {
            "gemba dispatch": timer.by_command,
            "a run started in Prefect": partial(
                timer.by_prefect, timer.service.endpoint.deployments["dispatch"]
            ),
            "the same under a stock runner": partial(timer.by_prefect, stock),
        }
        samples: dict[str, list[float]] = {name: [] for name in asks}
        memory = []
        for _ in range(2 * ROUNDS + 1):
            for name, ask in asks.items():
                # A request may come at any moment between the stock runner's polls.
                time.sleep(chance.uniform(0, STOCK_POLL_SECONDS) if "stock" in name else 2)
                samples[name].append(timer.launch(ask))
                if "stock" in name:
                    process = max(runner.children(True), key=lambda each: each.memory_info().rss)
                    memory.append(process.memory_full_info().uss)
                timer.end()
    *_, slowest = medians = [statistics.median(each) for each in samples.values()]
    for name, took in zip(asks, medians, strict=True):
        report(name, took, f"{slowest / took:.1f}x")
    print(f"  A stock runner's process for one run holds {statistics.median(memory) / 1e6:.0f} MB")


def beside_bare_git(timer: Timer) -> None:
    repo = timer.repo
    report("the first gemba dispatch, with no spare worktree", timer.launch(timer.by_command))
    repo.git("status")  # Until then git rereads the files that are as new as a clone's index.
    ours, gits = [], []
    for number in range(3):
        timer.end()
        wait_for((repo.project.state / "spare.ready").exists, timeout=600)
        os.sync()
        ours.append(timer.launch(timer.by_command))
        wait_for((repo.project.state / "spare.ready").exists, timeout=600)
        os.sync()
        bare = repo.path.with_name(f"bare-{number}")
        gits.append(seconds(partial(repo.git, "worktree", "add", "--detach", str(bare))))
        shutil.rmtree(bare)
        repo.git("worktree", "prune")
    took, by_git = statistics.median(ours), statistics.median(gits)
    report("gemba dispatch, with its spare worktree", took, f"{by_git / took:.1f}x")
    report("git worktree add", by_git)


def main() -> None:
    small, large = small_tree(), large_tree()
    with sandbox() as folder, Service(folder / "state") as service:
        print("A repository of one file")
        beside_a_stock_runner(Timer(Repo.create(folder / "tiny"), service))
        print("The small tree")
        timer = Timer(Repo(copy_of(small, folder / "small")), service)
        report("gemba dispatch", statistics.median(_after_a_rest(timer) for _ in range(ROUNDS)))
        print("The large tree")
        beside_bare_git(Timer(Repo(copy_of(large, folder / "large")), service))


def _after_a_rest(timer: Timer) -> float:
    time.sleep(1.5)
    took = timer.launch(timer.by_command)
    timer.end()
    return took


if __name__ == "__main__":
    main()
