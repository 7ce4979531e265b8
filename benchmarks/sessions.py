"""The everyday commands, and the service's own cost, with 1 and with 100 live sessions."""

import statistics
import time

import psutil

from benchmarks.harness import ROUNDS, medians, report, running, sandbox, seconds
from gemba_tasks.backends.registry import backend_of
from gemba_tasks.backends.tmux_server import tmux
from gemba_tasks.ledger import database
from gemba_tasks.ledger.escalations import open_escalations
from gemba_tasks.ledger.sessions import find_session
from tests.support.repo import GEMBA, Repo
from tests.support.service import Service
from tests.support.sessions import stage_session

LIVE, ENDED = 100, 10_000
IDLE_SECONDS = 30
COMMANDS = (
    "--help",
    "status",
    "status --json",
    "show app-0",
    "peek app-0",
    "escalations",
    "agents",
)
# It asks a question for each line that is typed at it.
ASKER = 'while read line; do gemba-ask --kind question --text "Number $((n += 1))?"; done'


def commands(repo: Repo) -> None:
    timed = medians(*(running(repo, GEMBA, *words.split()) for words in COMMANDS), rounds=9)
    for words, took in zip(COMMANDS, timed, strict=True):
        report(f"gemba {words}", took)
    asked = statistics.median(_question(repo) for _ in range(ROUNDS))
    report("an agent's question to an open escalation", asked)


def _question(repo: Repo) -> float:
    """Only the ledger is read here, so it is the service that must notice the question."""
    session = find_session(repo.project, "app-0")
    before = len(open_escalations(repo.project))
    time.sleep(0.5)

    def ask() -> None:
        backend_of(session).press(session, "Enter")
        while len(open_escalations(repo.project)) == before:
            time.sleep(0.002)

    return seconds(ask)


def add_ended_sessions(repo: Repo) -> None:
    ended = {"ended_at": time.time(), "outcome": "completed", "state": "completed"}
    with database.transaction(repo.project):
        for number in range(ENDED):
            stage_session(repo, f"old-{number}", flow_run_id=f"old-{number}", **ended)


def own_processes(service: Service) -> list[psutil.Process]:
    """The service, the tmux server, and what the latter runs beside the agents."""
    supervisor = psutil.Process(service.endpoint.pid)
    panes = set(tmux("list-panes", "-a", "-F", "#{pane_pid}"))
    server = psutil.Process(int(tmux("display-message", "-p", "#{pid}")[0]))
    helpers = [each for each in server.children() if str(each.pid) not in panes]
    return [supervisor, service.process("server"), service.process("executor"), server, *helpers]


def idle_cost(service: Service) -> tuple[float, float]:
    """Megabytes, and the share of one core."""
    time.sleep(30)
    processes = own_processes(service)
    before = sum(sum(each.cpu_times()[:4]) for each in processes)
    time.sleep(IDLE_SECONDS)
    busy = sum(sum(each.cpu_times()[:4]) for each in processes) - before
    return sum(each.memory_full_info().uss for each in processes) / 1e6, busy / IDLE_SECONDS


def main() -> None:
    with sandbox() as folder, Service(folder / "state") as service:
        repo = Repo.create(folder / "app")
        repo.add_agent("asker", ASKER)
        for number in range(LIVE):
            repo.add_bead(f"app-{number}")
        repo.run("dispatch", "app-0")
        print("1 live session")
        few_megabytes, share = idle_cost(service)
        print(f"  idle: {few_megabytes:.0f} MB, {share:.1%} of a core")
        commands(repo)
        for number in range(1, LIVE):
            repo.run("dispatch", f"app-{number}")
        add_ended_sessions(repo)
        print(f"{LIVE} live and {ENDED:,} ended sessions")
        megabytes, share = idle_cost(service)
        each = (megabytes - few_megabytes) / (LIVE - 1)
        print(f"  idle: {megabytes:.0f} MB ({each:.1f} for each more), {share:.1%} of a core")
        commands(repo)


if __name__ == "__main__":
    main()
