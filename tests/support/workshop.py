"""Beads taken through the gate in this process: real git and checks, and the test as the agent."""

import json

from gemba_tasks.ledger import escalations, evidence
from gemba_tasks.ledger.session_settings import session_settings
from gemba_tasks.ledger.sessions import Stage, new_id, reload
from gemba_tasks.sessions import lifecycle
from gemba_tasks.work import acceptance, merge_queue
from gemba_tasks.work.claim import Order, claim
from gemba_tasks.work.ending import finalize
from gemba_tasks.work.starting_point import move_up
from gemba_tasks.work.verdict import apply_verdict
from gemba_tasks.worktrees import preparation, setup
from tests.support.repo import Repo
from tests.support.sessions import force


class Workshop:
    def __init__(self, repo):
        self.repo = repo
        self.batches = []
        repo.add_agent("hands", "true")
        repo.add_bead("e", issue_type="epic")

    def check(self, command, setup=None):
        tables = [f"[verify]\ncommand = {json.dumps(command)}"]
        tables += [f"[worktrees]\nsetup = {json.dumps(setup)}"] if setup else []
        self.repo.write({".gemba/config.toml": "\n".join(tables)})

    def start(self, bead, files=None, *, epic="e", new=True):
        """Claim a bead and make its worktree, with these files committed."""
        if new:
            self.repo.add_bead(bead, parent=epic)
        order = Order(bead, "hands", epic=epic, reuse=not new)
        session = move_up(claim(self.repo.project, order, new_id(), "", lambda: 1e12))
        preparation.make_worktree(session)
        setup.set_up(session, session_settings(session))
        if files:
            Repo(session.worktree).commit(files, f"Do {bead}")
        return force(session, stage=Stage.WORKING, process="exited", launches=1)

    def hand_in(self, session):
        """Commit the work and, in an epic, queue it. A lone bead gets its verdict at once."""
        session = lifecycle.hand_in(lifecycle.set_follow_up(session, ""))
        settings = session_settings(session)
        verdict = acceptance.commit_work(session, settings)
        if verdict.passed and session.epic:
            merge_queue.enqueue(session, verdict.commit)
            return verdict
        if verdict.passed:
            verdict = acceptance.check_work(session, verdict.commit, settings)
        apply_verdict(session, verdict, settings)
        return verdict

    def land(self, *sessions):
        """Hand all of them in, and work the queue until it can do no more."""
        for session in sessions:
            self.hand_in(session)
        while any(merge_queue.take_turn(each, self._check) for each in sessions):
            pass
        return [reload(each) for each in sessions]

    def close(self, session):
        return finalize(lifecycle.set_outcome(session, "completed", ""))

    def files(self, commit="epic/e"):
        return set(self.repo.git("ls-tree", "-r", "--name-only", commit).split()) - {"README.md"}

    def flags(self, session):
        found = evidence.flags_among(evidence.evidence_of(reload(session)))
        return "\n".join(each["summary"] for each in found)

    def questions(self):
        return [each.kind for each in escalations.open_escalations(self.repo.project)]

    def _check(self, batch):
        self.batches.append("".join(batch.beads))
        return merge_queue.check_batch(batch)
