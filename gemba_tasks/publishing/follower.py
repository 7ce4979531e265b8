"""Following a pull request: finding what it needs, counting the rounds and pushing the fixes.

All that must outlast a restart is in the ledger. Nothing here merges a pull request or forces.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

from gemba_tasks.beads.stores import open_store
from gemba_tasks.core import progress
from gemba_tasks.core.clock import duration
from gemba_tasks.core.errors import GembaError, Refused, TransientError
from gemba_tasks.core.masking import masked
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import load_settings
from gemba_tasks.core.text import count, one_line
from gemba_tasks.ledger import audit, pull_requests, revisions
from gemba_tasks.ledger.pull_requests import Followed, Round
from gemba_tasks.publishing import concerns, publish
from gemba_tasks.publishing.concerns import Concern
from gemba_tasks.publishing.forges.contract import (
    Access,
    Checks,
    Comment,
    FailedCheck,
    Forge,
    LogUnavailable,
    PullRequest,
)
from gemba_tasks.publishing.remote_health import ask_remotes
from gemba_tasks.publishing.subjects import subject_named
from gemba_tasks.scm.branches import branch_tip
from gemba_tasks.scm.git import is_ancestor
from gemba_tasks.scm.remotes import Remote, Remotes, fetch_tip
from gemba_tasks.work.revision import epic_of, verified_commit, why_not

# Each of these counts looks in a row.
LOOKS_FOR_OTHER_CHECKS = 5
LOOKS_FOR_A_LOG = 3
REFUSALS_TO_GIVE_UP = 3
FAULTS_TO_TELL = 8
_LONGEST_BACKOFF = 15


class GaveUp(GembaError):
    """Following cannot go on without the user."""


def require_followable(project: Project, reference: str) -> None:
    """Refuse work whose fixes could not be made, or would go to another branch than its own."""
    graph = open_store(project).load()
    bead = graph.get(str(subject_named(project, reference).bead))
    if refusal := why_not(project, bead.id):
        raise refusal
    if (epic := epic_of(project, graph, bead)) not in (None, bead.id):
        message = f"{bead.id} is part of {epic}, where its fixes would go."
        raise Refused("part_of_epic", message, f"Follow that:  gemba publish {epic} --follow")


class Follower:
    """One run's hold on a pull request. `alert` tells the user of something that they must see."""

    def __init__(self, project: Project, record: Followed, alert: Callable[[str], None]) -> None:
        self.project, self.record, self._alert = project, record, alert
        self.run_id = str(record.flow_run_id)
        self.settings = load_settings(project).follow
        self.is_settled = False
        """The pull request has been merged or closed."""
        self._faults = self._refusals = self._waited_for_checks = self._waited_for_log = 0
        self._unheeded: set[str] = set()
        self._told: set[str] = set()

    def is_wanted(self) -> bool:
        """Tell whether this run still follows it, and bring `record` up to date."""
        now = pull_requests.of_run(self.project, self.run_id)
        self.record = now or self.record
        return now is not None

    def is_due(self) -> bool:
        return time.time() >= self.record.due_at

    def look(self) -> PullRequest | None:
        """Return the pull request while it is open. Otherwise following ends."""
        self._change(due_at=time.time() + self.settings.seconds)
        forge, access, _, _ = self._connection
        pull = forge.read_pull_request(access, self.record.number)
        if pull.state != "open":
            self.is_settled = True
            self._end(f"it was {pull.state}.", stuck=False)
        elif now := self.round:
            self._note(f"an agent has {self._this_round}. {now.title}.")
        else:
            self._take_late_fix()
        return pull if self.is_wanted() else None

    @property
    def round(self) -> Round | None:
        """The round that an agent has, or is to be given."""
        return pull_requests.open_round(self.project, self.record.url)

    def can_push(self) -> bool:
        """Tell whether a fix waits, and the remote has nothing that it lacks."""
        if not (fix := self.record.fix):
            return False
        theirs = self._remote_tip()
        if theirs != fix and is_ancestor(self.project.root, fix, theirs):
            self._change(fix=None, pushed=theirs)  # Someone has pushed it already.
            return False
        return is_ancestor(self.project.root, theirs, fix)

    def push(self, pull: PullRequest) -> None:
        """Push the verified commit, and no later one, and bring the body up to date."""
        bead, fix = self.record.bead, str(self.record.fix)
        plan = publish.plan(self.project, bead, push_only=True)
        if not is_ancestor(self.project.root, fix, str(plan.candidate.head)):
            self._change(fix=None)
            raise GaveUp("fix_taken_back", f"{plan.branch} no longer has the fix, {fix[:7]}.")
        publish.push(plan, fix)
        publish.describe(plan, pull)
        resolved = f"{plan.branch} at {fix}"
        audit.record(self.project, "push a fix", asked=bead, resolved=resolved, outcome=pull.url)
        self._change(fix=None, pushed=fix)
        self._note(f"pushed {fix[:7]} after {self._this_round}.")

    def concerns(self, pull: PullRequest) -> list[Concern]:
        """List what needs an agent and has not been given to one."""
        rounds = pull_requests.rounds_of(self.project, self.record.url)
        handled = {key for each in rounds for key in each.concerns}
        comments = self._comments(handled)
        checks = self._checks(pull.head)
        failed = [
            each
            for each in checks.failed
            if each.blames_code and concerns.check_key(pull.head, each) not in handled
        ]
        found = [*self._conflict(pull, handled), *map(concerns.of_comment, comments)]
        # The other checks get a while to finish, so that one round mends all that fail.
        self._waited_for_checks = self._waited_for_checks + 1 if failed else 0
        if found or not checks.pending or self._waited_for_checks > LOOKS_FOR_OTHER_CHECKS:
            found += self._failures(pull.head, failed)
        if found or self.record.fix:
            pushed = self._outside_push(pull)
            found = [each for each in pushed if found or each.key not in handled] + found
        if not found:
            self._note(_standing(pull, checks, rounds[-1] if rounds else None))
        return found

    def begin_round(self, pull: PullRequest, found: list[Concern]) -> None:
        self.settings = load_settings(self.project).follow
        if self.record.rounds >= self.settings.rounds:
            spent, left = count(self.record.rounds, "round"), concerns.summed_up(found)
            raise GaveUp("rounds_spent", f"it has had its {spent}, and still has {left}.")
        taken = concerns.one_round(found)
        credential = self._connection[0].credential()
        token = credential.token if credential else None
        text = masked(concerns.instructions(pull.number, taken), token)
        merge = next((each.merge for each in taken if each.merge), None)
        keys = [each.key for each in taken]
        pull_requests.begin_round(self.project, self.run_id, keys, text, merge, pull.head)
        self._waited_for_checks = 0
        self._change(due_at=time.time())

    def end_round(self, ended: Round, commit: str | None, failure: str) -> None:
        """Record a round's result. The user hears of one that brought no fix."""
        if not self.is_wanted():
            return
        why = None if commit else one_line(masked(failure or "no reason was given"), 300)
        pull_requests.end_round(self.project, self.run_id, ended.id, commit, why)
        self._change(due_at=time.time())
        if why:
            self._tell(f"{self._this_round} brought no fix: {why}")

    @contextmanager
    def outlasting(self) -> Iterator[None]:
        """Put the next look off after a fault, for longer each time. Raise a lasting refusal."""
        try:
            yield
        except GembaError as error:
            passing = isinstance(error, TransientError)
            self._faults += 1
            self._refusals += not passing
            if isinstance(error, GaveUp) or self._refusals >= REFUSALS_TO_GIVE_UP:
                raise GaveUp(error.code, error.message, error.fix) from error
            if not passing:
                vars(self).pop("_connection", None)  # `gh` may have a new token by then.
            backoff = self.settings.seconds * min(2 ** (self._faults - 1), _LONGEST_BACKOFF)
            wait = max(backoff, getattr(error, "retry_after", 0))
            self._change(due_at=time.time() + wait)
            self._note(f"trying again in {duration(wait)}, because {error.message}")
            if self._faults == FAULTS_TO_TELL:
                self._alert(f"still trying, but {error.message}")
        else:
            self._faults = self._refusals = 0

    def give_up(self, why: str) -> None:
        if self.is_wanted():
            self._end(why, stuck=True)
            self._alert(f"gave up: {why}")

    @cached_property
    def _connection(self) -> tuple[Forge, Access, Remote, Remote]:
        """The forge, the login's access, the branch's remote and the base's."""
        health = ask_remotes(self.project, [self.record.branch], details=False)[self.record.branch]
        if isinstance(health.access, GembaError):
            raise health.access
        assert health.forge and health.remote
        target = Remotes(self.project).by_name[health.target_remote]
        return health.forge, health.access, health.remote, target

    @property
    def _this_round(self) -> str:
        return f"round {max(self.record.rounds, 1)} of {self.settings.rounds}"

    def _take_late_fix(self) -> None:
        """Take up a fix that an agent has finished since its round failed, as after an answer."""
        for last in pull_requests.rounds_of(self.project, self.record.url)[-1:]:
            asked = revisions.find(self.project, last.key) if last.failure else None
            commit = asked and asked.done and verified_commit(self.project, asked.bead)
            if asked and commit and commit != asked.start:
                self.end_round(last, commit, "")

    def _comments(self, handled: set[str]) -> list[Comment]:
        """List the new comments whose authors may write. The rest go no further than this."""
        forge, access, _, _ = self._connection
        writers: dict[str, bool] = {}
        heeded = []
        for comment in forge.comments(access, self.record.number):
            if comment.key in handled or comment.key in self._unheeded:
                continue
            if comment.author not in writers:
                writers[comment.author] = False
                with self._unless_forbidden("ask who may write, so it acts on no comment"):
                    writers[comment.author] = forge.may_write(access, comment.author)
                if not writers[comment.author]:
                    who = one_line(comment.author)
                    progress.report(f"Not acting on what {who} wrote: no write access is known.")
            if writers[comment.author]:
                heeded.append(comment)
            else:
                self._unheeded.add(comment.key)
        return heeded

    def _checks(self, head: str) -> Checks:
        forge, access, _, _ = self._connection
        with self._unless_forbidden("read the checks, so it acts on none"):
            return forge.checks(access, head)
        return Checks()

    def _failures(self, head: str, failed: list[FailedCheck]) -> list[Concern]:
        forge, access, _, _ = self._connection
        found, logs = [], 0
        for check in failed:
            output = ""
            try:
                if check.run is not None and (logs := logs + 1) <= concerns.MOST_LOGS:
                    output = forge.check_output(access, check)
            except LogUnavailable as error:
                self._waited_for_log += 1
                if self._waited_for_log < LOOKS_FOR_A_LOG:
                    raise
                output = f"{error.notes}\n[{error.message}]"
            found.append(concerns.of_check(head, check, output))
        self._waited_for_log = 0
        return found

    def _conflict(self, pull: PullRequest, handled: set[str]) -> list[Concern]:
        if pull.merge != "conflicts" or concerns.conflict_key(pull.head) in handled:
            return []
        base = self._tip(self._connection[3], pull.base)
        # Just after a push, the forge may still give the last commit's answer.
        if is_ancestor(self.project.root, base, self._remote_tip()):
            return []
        return [concerns.of_conflict(pull.head, pull.base, base)]

    def _outside_push(self, pull: PullRequest) -> list[Concern]:
        root, theirs = self.project.root, self._remote_tip()
        if theirs != pull.head:
            raise TransientError(
                "forge_behind", "the pull request does not show the last push yet."
            )
        ours = self.record.fix or branch_tip(self.project, self.record.branch) or ""
        return [] if is_ancestor(root, theirs, ours) else [concerns.of_push(theirs)]

    def _remote_tip(self) -> str:
        """Fetch the branch. Gemba puts back no commit that someone has taken off it."""
        root, known, branch = self.project.root, self.record.pushed, self.record.branch
        remote = self._connection[2]
        theirs = self._tip(remote, branch)
        if not is_ancestor(root, known, theirs) and is_ancestor(
            root, known, f"refs/heads/{branch}"
        ):
            raise GaveUp(
                "branch_rewritten",
                f"someone has rewritten {branch} on {remote.name}, and Gemba never force-pushes.",
                f"Fetch it, and reset or rebase {branch} here onto it.",
            )
        return theirs

    def _tip(self, remote: Remote, branch: str) -> str:
        credential = self._connection[0].credential()
        if tip := fetch_tip(self.project, remote, f"refs/heads/{branch}", credential):
            return tip
        raise GembaError("no_branch", f"{remote.name} has no branch {branch}.")

    @contextmanager
    def _unless_forbidden(self, what: str) -> Iterator[None]:
        """Go on without what the token may not do, and tell the user once."""
        try:
            yield
        except Refused as error:
            if error.code != "forbidden":
                raise
            if what not in self._told:
                self._told.add(what)
                self._tell(f"Gemba may not {what}. {error.message}")

    def _tell(self, news: str) -> None:
        self._note(news)
        self._alert(news)

    def _note(self, note: str) -> None:
        if (note := masked(note)) != self.record.note:
            self._change(note=note)
            progress.report(f"{self.record.bead}: {note}")

    def _end(self, why: str, stuck: bool) -> None:
        self._note(why)
        self._change(ended_at=time.time(), stuck=stuck)

    def _change(self, **changes: object) -> None:
        pull_requests.change(self.project, self.run_id, **changes)
        self.is_wanted()


def _standing(pull: PullRequest, checks: Checks, last: Round | None) -> str:
    """Say how a pull request stands that has nothing for an agent."""
    facts = [
        checks.failed and f"{count(len(checks.failed), 'check')} failing",
        checks.pending and f"{count(checks.pending, 'check')} running",
        checks.total and not (checks.failed or checks.pending) and "the checks pass",
        pull.merge == "conflicts" and "it has conflicts",
        last and last.failure and f"the last round brought no fix: {last.failure}",
    ]
    said = "; ".join(str(each) for each in facts if each) or "nothing needs work"
    return f"{said.rstrip('.')}."
