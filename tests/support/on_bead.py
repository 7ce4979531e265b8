"""An agent on one bead, steered through the real `gemba` command."""

from gemba_tasks.backends.registry import backend_of
from gemba_tasks.ledger import turns
from gemba_tasks.ledger.escalations import open_escalations
from gemba_tasks.ledger.sessions import find_session
from tests.support.waiting import wait_for


class OnBead:
    """Waiting reads the ledger, which is much cheaper than running a command for each look."""

    def __init__(self, repo, bead):
        self.repo, self.bead = repo, bead

    def gemba(self, command, *args, **options):
        return self.repo.gemba(command, self.bead, *args, **options)

    def send(self, text):
        return self.gemba("send", "-", stdin=text)["delivery"]

    def turn(self, text):
        """Send a turn to the idle agent, and see it through."""
        number = len(self.turns) + 1
        assert self.send(text) == "confirmed", self.screen
        return self.ended(number)

    @property
    def session(self):
        return find_session(self.repo.project, self.bead)

    @property
    def turns(self):
        return turns.list_turns(self.session)

    @property
    def screen(self):
        return backend_of(self.session).screen(self.session, 50)

    def until(self, condition, what):
        def report():
            return f"{what}\n{self.session.state} {self.session.notes}\n{self.turns}\n{self.screen}"

        return wait_for(condition, report)

    def shows(self, words):
        self.until(lambda: words in self.screen, f"{words!r} on the screen")

    def ended(self, number):
        def turn():
            return next((each for each in self.turns[number - 1 : number] if each.ending), None)

        return self.until(turn, f"turn {number} to end")

    def waiting(self, kind):
        return [each for each in open_escalations(self.repo.project) if each.kind == kind]

    def escalation(self, kind):
        return self.until(lambda: self.waiting(kind), f"a {kind} escalation")[0]

    def respond(self, escalation, *answer, **options):
        return self.repo.gemba("respond", escalation.id, *answer, **options)
