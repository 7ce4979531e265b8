"""What Gemba needs from a forge. GitLab's merge request would be a pull request here.

Every method raises `TransientError` for what is worth another try, and `GembaError` otherwise.
Methods are called from several threads at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from gemba_tasks.core.errors import GembaError, Refused, TransientError
from gemba_tasks.scm.remotes import Credential

MergeState = Literal["clean", "conflicts", "behind", "blocked", "unknown"]


@dataclass(frozen=True)
class Access:
    """What the login may do. `may_push` is None where the forge does not say."""

    source: str
    repository: str
    target: str
    """The repository that takes the pull requests: this one, or the one that it is a fork of."""
    default_branch: str
    may_push: bool | None
    note: str = ""
    obstacle: Refused | None = None


@dataclass(frozen=True)
class PullRequest:
    number: int
    url: str
    state: Literal["open", "closed", "merged"]
    draft: bool
    base: str
    head: str
    body: str = field(repr=False)
    checks: Literal["passing", "failing", "pending", "none", "unknown"] = "unknown"
    failing_checks: tuple[str, ...] = ()
    decision: Literal["approved", "changes_requested", "requested", "none", "unknown"] = "unknown"
    merge: MergeState = "unknown"

    def as_json(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "body"}


@dataclass(frozen=True)
class FailedCheck:
    name: str
    url: str
    summary: str = field(repr=False)
    run: int | None = None
    """The forge's number for it. A commit status has none."""
    has_log: bool = False
    blames_code: bool = True
    """False if it was cancelled, or waits for a person."""


@dataclass(frozen=True)
class Checks:
    """The checks of one commit."""

    total: int = 0
    pending: int = 0
    failed: tuple[FailedCheck, ...] = ()


@dataclass(frozen=True)
class Comment:
    """The text of a review, or a comment on a line or a file."""

    key: str
    author: str
    text: str = field(repr=False)
    place: str = ""
    """`path:line`, or a path."""
    code: str = field(default="", repr=False)
    """The lines of the diff that it is about, as its author saw them."""


@dataclass(frozen=True)
class Issue:
    title: str
    body: str
    url: str


@dataclass(frozen=True)
class Proposal:
    branch: str
    base: str
    title: str
    body: str
    draft: bool


class PullRequestExists(GembaError):
    """The forge refused a new pull request, because the branch has an open one."""


class LogUnavailable(TransientError):
    """A check has a log, which could not be fetched."""

    def __init__(self, cause: str, notes: str) -> None:
        super().__init__("no_log", f"the log of a failed check could not be fetched: {cause}")
        self.notes = notes


class Forge(Protocol):
    name: str
    host: str

    def credential(self) -> Credential | None:
        """The login, in the form that git can use over HTTPS."""

    def access(self) -> Access: ...

    def recent_pull_requests(
        self, access: Access, branches: Sequence[str]
    ) -> dict[str, PullRequest | None]:
        """What one request can settle about many branches. The others are left out."""

    def find_pull_request(self, access: Access, branch: str) -> PullRequest | None:
        """The branch's open pull request, or else its latest."""

    def inspect_pull_request(self, access: Access, pull: PullRequest) -> PullRequest:
        """The pull request with its checks, decision and merge state."""

    def read_pull_request(self, access: Access, number: int) -> PullRequest:
        """The pull request with its merge state, which is unknown while the forge works it out."""

    def checks(self, access: Access, commit: str) -> Checks: ...

    def check_output(self, access: Access, check: FailedCheck) -> str:
        """What the check printed or noted. Raises `LogUnavailable` with the rest of it."""

    def comments(self, access: Access, number: int) -> list[Comment]:
        """What reviewers have said and not taken back, whoever they are, oldest first."""

    def may_write(self, access: Access, login: str) -> bool:
        """Whether that person may push to the repository that takes the pull requests."""

    def open_pull_request(self, access: Access, proposal: Proposal) -> PullRequest: ...

    def describe_pull_request(self, access: Access, pull: PullRequest, body: str) -> None: ...
