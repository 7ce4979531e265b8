from gemba_tasks.ledger.sessions import sessions_of
from tests.support.waiting import wait_for

# It logs its start and end, and waits while a file named for its bead is in $GATES.
AGENT = """
log() { echo "$1 $GEMBA_BEAD_ID $GEMBA_AGENT_TYPE" >> "$GATES/log"; }
log start
while [ -e "$GATES/$GEMBA_BEAD_ID" ]; do sleep 0.05; done
trap 'log end' EXIT
ls > "$GATES/$GEMBA_BEAD_ID.saw"
[ -e "$GATES/$GEMBA_BEAD_ID.sh" ] && . "$GATES/$GEMBA_BEAD_ID.sh"
echo done > "$GEMBA_BEAD_ID"
"""


class Crew:
    """Scripted agents that a test can hold back, instruct and watch."""

    def __init__(self, repo, folder):
        self.repo, self.folder = repo, folder
        folder.mkdir()
        (folder / "log").touch()
        self.hire("worker")

    def hire(self, name, **keys):
        self.repo.add_agent(name, f"GATES='{self.folder}'\n{AGENT}", **keys)

    def instruct(self, bead, script):
        (self.folder / f"{bead}.sh").write_text(script)

    def hold(self, *beads):
        for bead in beads:
            (self.folder / bead).touch()

    def release(self, bead):
        (self.folder / bead).unlink()

    def log(self):
        return [line.split() for line in (self.folder / "log").read_text().splitlines()]

    def started(self):
        return [bead for event, bead, _ in self.log() if event == "start"]

    def await_start(self, *beads):
        wait_for(lambda: set(beads) <= set(self.started()), lambda: f"{beads} in {self.log()}")

    def saw(self, bead):
        return set((self.folder / f"{bead}.saw").read_text().split())

    def most_at_once(self, agent=None):
        most = now = 0
        for event, _, name in self.log():
            if agent in (None, name):
                now += 1 if event == "start" else -1
                most = max(most, now)
        return most

    def sessions(self, bead):
        return sessions_of(self.repo.project, bead)
