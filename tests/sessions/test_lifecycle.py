"""The lifecycle alone: random agents, operators and crashes, with no ledger and no process."""

from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from gemba_tasks.backends.backend import Handle
from gemba_tasks.core.project import Project
from gemba_tasks.ledger.profile import Profile, Traits
from gemba_tasks.ledger.sessions import Session, Share, Stage
from gemba_tasks.sessions import lifecycle
from gemba_tasks.sessions.lifecycle import MOVES, Action, Facts, next_action
from tests.support.tools import CHECKOUT

TALKS = Traits("Managed", "driver", True, observes_turns=True)
RUNS_ONCE = Traits("Invoked", "none", False, lacks={"send_turn": "cannot"}, runs_to_exit=True)
AGENT = [
    "end_turn",
    "end_turn",
    "report_done",
    "hit_limit",
    "hit_long_limit",
    "lose_credit",
    "exit",
    "crash",
    "ask",
]
OPERATOR = ["send", "answer", "pause", "resume", "take_back", "end"]
WORLD = ["pass_time", "spend_budget", "lose_worktree", "hear_of_limit", "remove_fallbacks"]
RUN = ["step"] * 6 + ["pass_check", "fail_check", "fail_last_attempt", "hold_check", "kill_run"]


class Night:
    """A session, with the facts around it and a run that does as `next_action` says."""

    def __init__(self, traits, keep=False, nudges=1, fallbacks=()):
        ids = dict.fromkeys(("id", "claim_id", "work_id", "bead", "title"), "a")
        place = dict.fromkeys(("branch", "base", "base_commit"), "b") | {"worktree": Path()}
        agent = {"profile": Profile("a", "a", fallback=["next"] * len(fallbacks)), "traits": traits}
        self.fallbacks, self.running = list(fallbacks), set()
        self.session = Session(project=Project(Path()), keep=keep, **ids, **place, **agent)
        self.facts = Facts(now=1, nudges_allowed=nudges)
        self.checking, self.passed, self.settlings, self.actions = None, set(), 0, []

    def do(self, transition, *args, **options):
        after = transition.__wrapped__(self.session, *args, **options)
        self.session = lifecycle.allowed(self.session, after)

    def know(self, **facts):
        self.facts = replace(self.facts, **facts)

    @property
    def at_work(self):
        return self.session.process == "running" and not self.session.paused

    def step(self):
        if self.checking or self.session.ended_at:
            return None
        action = next_action(self.session, self.facts)
        self.actions.append(action)
        match action:
            case Action.START | Action.RESTART:
                self._launch()
            case Action.CHECKPOINT:
                self.know(turn_unsaved=False)
            case Action.SEND:
                assert not self.facts.at_cap
                self._launch() if self.session.process != "running" else self._begin_turn()
            case Action.WAKE:
                self.do(lifecycle.wake_up, "Go on.")
            case Action.PASS_ON:
                self._pass_on()
            case Action.NUDGE:
                self.do(lifecycle.nudge, "Finish.")
            case Action.ASK:
                self.do(lifecycle.hold_work)
                self.know(blocked=True)
            case Action.CHECK:
                assert not (self.facts.turn_open or self.facts.turn_unsaved)
                assert not (self.session.follow_up or self.session.paused or self.session.accepted)
                self.do(lifecycle.hand_in)
                self.checking = f"commit-{len(self.actions)}"
            case Action.FAIL | Action.STOP_AT_CAP:
                self.do(lifecycle.set_outcome, "failed", action.name)
            case Action.SETTLE:
                self._settle()
        return action

    def _pass_on(self):
        """Take only its next part, so that anything may happen between two, as after a kill."""
        session = self.session
        assert not (session.paused or session.accepted)
        if session.stage is Stage.PASSING:
            self.do(lifecycle.finish_passing)
        elif not self.fallbacks:
            self.do(lifecycle.stay, "")
        elif session.process != "none":
            self.do(lifecycle.finish_stop)
            self.running.clear()
            self.know(turn_open=False)
        else:
            assert not self.facts.turn_unsaved
            profile = Profile(f"next-{len(self.fallbacks)}", "a")
            share, traits = Share(agent=session.agent), self.fallbacks.pop(0)
            self.do(lifecycle.pass_on, share, profile, traits, session.follow_up)
            self.know(blocked=False)
            assert session.follow_up in self.session.follow_up

    def _launch(self):
        self.running.add(self.session.agent)
        self.do(lifecycle.reset_agent)
        self.do(lifecycle.begin_launch)
        self.do(lifecycle.finish_launch, Handle([]), ["agent"], self.session.follow_up)
        self._begin_turn()

    def _begin_turn(self):
        self.do(lifecycle.enter_phase, "working", "driver")
        self.do(lifecycle.begin_turn)
        self.do(lifecycle.set_follow_up, "")
        self.know(turn_open=True, blocked=False)

    def _settle(self):
        session = self.session
        kept = session.stage is Stage.ACCEPTED and session.keep and session.process == "running"
        if not kept:
            self.do(lifecycle.set_outcome, "completed", "")
            self.do(lifecycle.finish_stop)
            self.do(lifecycle.mark_stopped)
        if not session.settled:
            self.settlings += 1
            self.do(lifecycle.settle)
        if not kept:
            self.do(lifecycle.mark_ended, self.facts.now)

    def _verdict(self):
        commit, self.checking = self.checking, None
        return None if self.session.outcome else commit

    def pass_check(self):
        if commit := self._verdict():
            self.passed.add(commit)
            self.do(lifecycle.accept, commit, landed=False)

    def fail_check(self):
        if self._verdict():
            self.do(lifecycle.return_work, "Fix it.", failed=True)

    def fail_last_attempt(self):
        if self.checking and not self.session.outcome:
            self.fail_check()
            self.do(lifecycle.give_up, "gave up")

    def hold_check(self):
        if self._verdict() and self.session.stage is Stage.CHECKING:
            self.do(lifecycle.hold_work)
            self.know(blocked=True)

    def kill_run(self):
        self.checking = None

    def end_turn(self, limited=False):
        if self.at_work and self.facts.turn_open and self.session.traits is TALKS:
            now = self.facts.now
            self.do(lifecycle.end_turn, *((None, now + 30) if limited else (now, None)))
            self.know(turn_open=False, turn_unsaved=True)

    def hit_limit(self):
        self.end_turn(limited=True)

    def hit_long_limit(self):
        if self.at_work and self.facts.turn_open and self.session.traits is TALKS:
            self.hit_limit()
            self.do(lifecycle.give_way, "is at a limit")

    def lose_credit(self):
        if self.at_work and self.facts.turn_open and self.session.traits is TALKS:
            self.do(lifecycle.end_turn, None, None)
            self.do(lifecycle.give_way, "has no credit")
            self.know(turn_open=False, turn_unsaved=True, blocked=True)

    def hear_of_limit(self):
        if self.session.stage is Stage.CLAIMED:
            self.do(lifecycle.give_way, "is at a limit")

    def remove_fallbacks(self):
        self.fallbacks.clear()

    def report_done(self):
        if self.at_work and self.facts.turn_open:
            self.do(lifecycle.report_done)

    def exit(self, status=0):
        if self.at_work:
            self.do(lifecycle.note_exit, status, self.facts.now)
            self.know(turn_unsaved=self.facts.turn_unsaved or self.facts.turn_open, turn_open=False)

    def crash(self):
        self.exit(1)

    def ask(self):
        if self.at_work and self.facts.turn_open:
            self.know(blocked=True)

    def send(self):
        if self.at_work and self.session.traits is TALKS and not self.session.outcome:
            self._begin_turn()

    def answer(self):
        if self.facts.blocked and not self.session.outcome:
            self.do(lifecycle.leave_follow_up, "Yes.")
            self.know(blocked=False)

    def pause(self):
        if self.at_work:
            self.do(lifecycle.set_paused, True)

    def resume(self):
        self.do(lifecycle.set_paused, False)

    def take_back(self):
        """The operator then says what to do instead, since nothing else would."""
        if self.at_work and self.session.traits is TALKS and not self.checking:
            self.do(lifecycle.take_back_turns)
            self.know(turn_open=False)
            assert next_action(self.session, self.facts) not in (Action.CHECK, Action.NUDGE)
            self.send()

    def end(self):
        self.do(lifecycle.set_outcome, "canceled", "by the operator")

    def pass_time(self):
        self.know(now=self.facts.now + 3600)

    def spend_budget(self):
        self.know(over_cap=True, at_cap=True)

    def lose_worktree(self):
        self.know(has_worktree=False)

    def play(self, *moves):
        for move in moves:
            getattr(self, move)()
            session = self.session
            assert bool(session.outcome) == (
                session.stage in (Stage.ENDING, Stage.STOPPED, Stage.ENDED)
            )
            assert session.accepted == (session.verified_commit in self.passed)
            assert session.outcome in (None, "completed") or not session.accepted
            assert session.outcome != "completed" or session.accepted
            assert self.running <= {session.agent}, "two agents in one worktree"
            assert self.settlings <= 1 and (self.settlings or not session.released)

    def rest(self):
        """Let the run act until it waits, and return what it did."""
        before = len(self.actions)
        while self.step() not in (None, Action.WAIT):
            assert len(self.actions) < before + 12, "the run never comes to rest"
        return [each for each in self.actions[before:] if each is not Action.WAIT]


ANYTHING = [*AGENT * 3, *OPERATOR, *WORLD, *RUN * 4]
# Few nights of the first kind get as far as a second agent.
HAND_OVERS = [*["step", "step", "step", "hit_long_limit", "lose_credit"] * 12, *ANYTHING]


@pytest.mark.parametrize(
    ("pool", "fewest"), [(ANYTHING, 0), (HAND_OVERS, 2)], ids=["any", "limits"]
)
@seed(13)
@settings(max_examples=400, deadline=None, database=None)
@given(
    traits=st.sampled_from([TALKS, RUNS_ONCE]),
    keep=st.booleans(),
    nudges=st.integers(0, 2),
    data=st.data(),
)
def test_whatever_happens_a_session_can_finish_and_settles_its_bead_once(
    pool, fewest, traits, keep, nudges, data
):
    fallbacks = st.lists(st.sampled_from([TALKS, RUNS_ONCE]), min_size=fewest, max_size=2)
    night = Night(traits, keep, nudges, data.draw(fallbacks))
    night.play(*data.draw(st.lists(st.sampled_from(pool), min_size=10 + 10 * fewest, max_size=60)))

    # From here on everyone does their part.
    for _ in range(6):
        night.play("resume", "answer", "pass_time", "rest", "pass_check", "rest", "report_done")
        night.play("end_turn" if night.session.traits is TALKS else "exit")
    assert night.session.stage in (Stage.KEPT, Stage.ENDED) and night.settlings == 1


def test_a_turn_without_bead_done_is_nudged_once_and_then_checked():
    night = Night(TALKS)
    night.play("step", "end_turn")
    assert night.rest() == [Action.CHECKPOINT, Action.NUDGE, Action.SEND]
    night.play("end_turn")
    assert night.rest() == [Action.CHECKPOINT, Action.CHECK]


def test_with_a_question_open_such_a_turn_goes_to_the_operator():
    night = Night(TALKS)
    night.know(has_question=True)
    night.play("step", "end_turn", "rest", "end_turn")
    assert night.rest() == [Action.CHECKPOINT, Action.ASK]


def test_a_turn_that_begins_during_the_check_keeps_the_work_from_being_accepted():
    night = Night(TALKS)
    night.play("step", "report_done", "end_turn", "rest", "send")
    night.do(lifecycle.accept, night.checking, landed=False)
    assert (night.session.stage, night.session.accepted) == (Stage.WORKING, False)


def test_a_limit_that_has_lifted_by_the_time_of_the_hand_over_keeps_the_agent():
    night = Night(TALKS, fallbacks=[TALKS])
    night.play("step", "hit_long_limit", "pass_time")
    assert night.rest() == [Action.CHECKPOINT, Action.WAKE, Action.SEND]
    assert night.session.agent == "a"


def test_a_spent_budget_starts_no_other_agent():
    night = Night(TALKS, fallbacks=[TALKS])
    night.play("step", "report_done", "end_turn", "rest", "fail_last_attempt")
    night.know(at_cap=True)
    assert night.rest() == [Action.STOP_AT_CAP, Action.SETTLE]


def test_the_diagram_in_the_docs_has_every_move_and_no_other():
    page = (CHECKOUT / "docs/architecture.md").read_text()
    arrows = (line.split(":")[0].split() for line in page.splitlines() if " --> " in line)
    drawn = {(start, end) for start, _, end in arrows if "[*]" not in (start, end)}
    assert drawn == {(start, end) for start, ends in MOVES.items() for end in ends}
