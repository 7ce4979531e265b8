"""What Gemba needs from a forge. GitLab's merge request would be a pull request here.

Every method raises `TransientError` for what is worth another try, and `GembaError` otherwise.
Methods are called from several threads at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.scm.remotes import Credential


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
    merge: Literal["clean", "conflicts", "behind", "blocked", "unknown"] = "unknown"

    def as_json(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "body"}


@dataclass(frozen=True)
class Proposal:
    branch: str
    base: str
    title: str
    body: str
    draft: bool


class PullRequestExists(GembaError):
    """The forge refused a new pull request, because the branch has an open one."""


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

    def open_pull_request(self, access: Access, proposal: Proposal) -> PullRequest: ...

    def describe_pull_request(self, access: Access, pull: PullRequest, body: str) -> None: ...
