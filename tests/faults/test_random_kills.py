"""SIGKILL something at random moments of an epic, with checkpoints and restores going on.

`make faults` runs 200 rounds. The seed fixes who dies and when; it cannot fix the scheduler.
"""

import itertools
import json
import random
import threading
import time
from contextlib import suppress

import psutil
import pytest

from gemba_tasks.backends.tmux_server import tmux
from gemba_tasks.core.caller import PROCESS_MARK
from gemba_tasks.ledger.epics import running_epics
from gemba_tasks.ledger.events import events_of
from gemba_tasks.ledger.sessions import all_sessions, live_sessions, live_sessions_everywhere
from tests.support.service import ACTIVE
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.long]

VICTIMS = ("executor", "agent", "server", "cli", "tmux")
DIAMOND = {"e.1": [], "e.2": ["e.1"], "e.3": ["e.1"], "e.4": ["e.2", "e.3"]}
# It writes each deed in a journal, outside the worktree, only once the deed is done.
AGENT = """
exec 8> "$JOURNAL/$GEMBA_BEAD_ID.lock"
python3 -ISc 'import fcntl; fcntl.flock(8, fcntl.LOCK_EX | fcntl.LOCK_NB)' ||
    echo "$GEMBA_BEAD_ID" >> "$JOURNAL/twins"
start=$(od -An -N4 -tx1 /dev/urandom | tr -d ' ')
for step in 1 2 3; do
    name=$GEMBA_BEAD_ID-$start-$step
    echo $name > $name && echo $name >> "$JOURNAL/files"
    gemba-state working --note $name && echo $name >> "$JOURNAL/reports"
    sleep 0.3
    git add $name && git commit -qm $name && git rev-parse HEAD >> "$JOURNAL/commits"
done
if grep -q '^found bad' "$GEMBA_PROMPT_FILE"; then rm -f bad; elif [ $GEMBA_BEAD_ID = e.3 ]; then
    touch bad
fi
"""
CHECK = """
if [ -e bad ]; then touch "$JOURNAL/splitting"; sleep 0.5; echo found bad; exit 1; fi
sleep 0.2; git rev-parse HEAD >> "$JOURNAL/passed"
"""


def pytest_generate_tests(metafunc):
    first, rounds = (metafunc.config.getoption(name) for name in ("fault_seed", "fault_rounds"))
    metafunc.parametrize("seed", range(first, first + rounds))


def test_nothing_is_lost_doubled_or_left_behind(own_service, repo, tmp_path, seed):
    chance = random.Random(seed)
    journal = tmp_path / "journal"
    journal.mkdir()
    repo.env = own_service.env | {"JOURNAL": str(journal)}
    repo.add_bead("e", issue_type="epic")
    for bead, blockers in DIAMOND.items():
        repo.add_bead(bead, parent="e", after=blockers)
    repo.add_agent("journalist", AGENT, max_parallel=2)
    repo.configure(f"[verify]\ncommand = {json.dumps(CHECK)}\nattempts = 10")
    restorer = Restorer(repo)

    restorer.start()
    commands = [repo.start("dispatch", "e", "--wait")]
    wait_for(lambda: (journal / "files").exists(), "the first agent")
    for offset in range(2):
        if offset and seed % 2 == 0:  # While the merge queue looks for a culprit.
            wait_for(lambda: (journal / "splitting").exists() or is_idle(own_service, repo))
            time.sleep(chance.uniform(0, 1))
        else:
            time.sleep(chance.uniform(0, 3))
        kill(
            VICTIMS[(seed * 2 + offset) % 5],
            own_service,
            [*commands, *restorer.commands[-1:]],
            chance,
        )
    restorer.finish()
    for _ in range(4):
        if repo.bead("e")["status"] != "closed":
            last = repo.run("dispatch", "e", "--wait", status=None)
            wait_for(lambda: not active_runs(own_service), lambda: active_runs(own_service))
    commands[0].communicate(timeout=90)

    statuses = {bead["status"] for bead in repo.gemba("beads", "list")}
    assert statuses == {"closed"}, last
    assert not (journal / "twins").exists()
    assert set(entries(journal, "files")) <= set(
        repo.git("ls-tree", "--name-only", "epic/e").split()
    )
    assert set(entries(journal, "commits")) <= set(repo.git("rev-list", "epic/e").split())
    *tips, _ = repo.git("reflog", "--format=%H", "epic/e").split()
    assert tips and set(tips) <= set(entries(journal, "passed"))
    merges = repo.git("log", "--first-parent", "--format=%s", "main..epic/e").splitlines()
    assert sorted(merges) == [f"Merge bead/{bead}: Do {bead}" for bead in DIAMOND]
    restorer.assert_whole()
    wait_for(lambda: not active_runs(own_service), lambda: active_runs(own_service))
    wait_for(lambda: not taken_slots(own_service), "every slot to be free")
    with own_service.at_home():
        wait_for(lambda: not live_sessions(repo.project), "every session to end")
        sessions = all_sessions(repo.project)
        notes = {event.data.get("note") for each in sessions for event in events_of(each)}
        assert set(entries(journal, "reports")) <= notes
        assert not tmux("list-sessions", check=False)
        assert not marked_processes({session.id for session in sessions})


class Restorer(threading.Thread):
    """Edits the main checkout, checkpoints it and restores it, until told to stop."""

    NAMES = tuple(f"mine/{number}.txt" for number in range(20))

    def __init__(self, repo):
        super().__init__(daemon=True)
        self.repo, self.commands, self.saved = repo, [], {}
        self.stopping = threading.Event()
        self.edit("first")
        self.saved[repo.gemba("checkpoint", "create", "--label", "first")["id"]] = "first"

    def edit(self, version):
        self.repo.write(dict.fromkeys(self.NAMES, version))

    def run(self):
        for number in itertools.count():
            # A command that died may still have its run going, so no edit is made until that ends.
            if self.stopping.is_set() or not self.cycle(f"version {number}"):
                return

    def cycle(self, version):
        self.edit(version)
        if taken := self.ask("checkpoint", "create", "--label", version):
            self.saved[taken["id"]] = version
            plan = self.ask("rollback", "first", "--path", "mine")
            return plan and self.ask("rollback", "--confirm", plan["nonce"])
        return None

    def ask(self, *args):
        self.commands.append(command := self.repo.start("--json", *args))
        answer = command.communicate()[0]
        return json.loads(answer) if command.returncode == 0 else None

    def finish(self):
        self.stopping.set()
        self.join(200)

    def assert_whole(self):
        self.repo.gemba("checkpoint", "verify")
        assert len({(self.repo.path / name).read_text() for name in self.NAMES}) == 1
        for checkpoint, version in self.saved.items():
            folder = self.repo.path.with_name(checkpoint)
            self.repo.gemba("checkpoint", "export", checkpoint, folder)
            assert {(folder / name).read_text() for name in self.NAMES} == {version}


def kill(victim, service, commands, chance):
    with suppress(psutil.Error), service.at_home():
        if victim in ("executor", "server"):
            wait_for(lambda: service.process(victim), f"the {victim}").kill()
        elif victim == "cli":
            for command in commands:
                command.kill()
        elif victim == "tmux":
            for pid in tmux("display-message", "-p", "#{pid}", check=False):
                psutil.Process(int(pid)).kill()
        else:
            live = {session.id for session in live_sessions_everywhere()}
            agents = [each for each in marked_processes(live) if AGENT in each.cmdline()]
            if agents:
                chance.choice(agents).kill()


def marked_processes(session_ids):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(PROCESS_MARK, "").partition("/")[0] in session_ids:
                found.append(process)
    return found


def entries(journal, name):
    return (journal / name).read_text().split()


def is_idle(service, repo):
    with service.at_home():
        return not running_epics(repo.project)


def active_runs(service):
    runs = service.api("POST", "/flow_runs/filter", {"flow_runs": ACTIVE})
    return [(run["name"], run["state_name"]) for run in runs]


def taken_slots(service):
    return sum(
        each["active_slots"] for each in service.api("POST", "/v2/concurrency_limits/filter", {})
    )
