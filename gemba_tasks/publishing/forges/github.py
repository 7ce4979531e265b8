"""GitHub and GitHub Enterprise, through PyGithub, and what each of their refusals means."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Any

from github import Auth, Github, GithubException
from github.CheckRun import CheckRun
from github.Commit import Commit
from github.GithubObject import NotSet
from github.PaginatedList import PaginatedList
from github.PullRequest import PullRequest as Pull
from github.Repository import Repository

from gemba_tasks.core.clock import duration
from gemba_tasks.core.errors import GembaError, Refused, TransientError
from gemba_tasks.core.masking import masked
from gemba_tasks.core.text import one_line
from gemba_tasks.publishing.forges.contract import Access, Proposal, PullRequest, PullRequestExists
from gemba_tasks.publishing.forges.github_hosts import GitHubHost, Token
from gemba_tasks.scm.remotes import Credential

API_VERSION = "2022-11-28"
PAGE = 100
_RUN_FIELDS = ("name", "status", "conclusion")
_PASSED = ("success", "neutral", "skipped")
_MERGE_STATES = {
    "clean": "clean",
    "has_hooks": "clean",
    "unstable": "clean",  # It can be merged; the checks say the rest.
    "behind": "behind",
    "blocked": "blocked",
    "draft": "blocked",
}
# GitHub asks for at least a minute when a secondary limit names no time.
UNSTATED_WAIT = 60


class GitHubForge:
    name = "GitHub"

    def __init__(
        self, host: GitHubHost, repository: str, upstream: str | None, seconds: float
    ) -> None:
        self.host = host.name
        self._host = host
        self._repository = repository
        self._upstream = upstream
        self._seconds = math.ceil(seconds)

    def credential(self) -> Credential | None:
        return Credential(f"https://{self.host}", self._found.value) if self._found else None

    def access(self) -> Access:
        with self._open(self._repository) as repo:
            facts, headers = repo.raw_data, repo.raw_headers
        target = facts
        if facts["fork"] and self._upstream:
            target = facts.get("parent") or {}
            if target.get("full_name", "").lower() != self._upstream.lower():
                with self._open(self._upstream) as repo:
                    target = repo.raw_data
        names = facts["full_name"], target["full_name"], target["default_branch"]
        access = Access(self._token.source, *names, may_push=True)
        scopes = headers.get("x-oauth-scopes")
        return self._limited(access, facts, None if scopes is None else str(scopes))

    def recent_pull_requests(
        self, access: Access, branches: Sequence[str]
    ) -> dict[str, PullRequest | None]:
        with self._open(access.target) as repo:
            pulls = repo.get_pulls(state="all", sort="updated", direction="desc").get_page(0)
            found = {branch: _current(pulls, access, branch) for branch in branches}
        if len(pulls) < PAGE:
            return found
        return {name: each for name, each in found.items() if each and each.state == "open"}

    def find_pull_request(self, access: Access, branch: str) -> PullRequest | None:
        with self._open(access.target) as repo:
            pulls = list(repo.get_pulls(state="all", head=_label(access, branch)))
            return _current(pulls, access, branch)

    def inspect_pull_request(self, access: Access, listed: PullRequest) -> PullRequest:
        with self._open(access.target) as repo:
            pull = repo.get_pull(listed.number).complete()
            found: dict[str, Any] = {"decision": _decision(pull)}
        # A fine-grained token may read pull requests and not checks, which then stay unknown.
        with suppress(Refused), self._open(access.target) as repo:
            found |= _checks(repo.get_commit(pull.head.sha))
        if pull.mergeable is None:
            # The first request started GitHub's trial merge, which may be done by now.
            with self._open(access.target) as repo:
                pull = repo.get_pull(listed.number).complete()
        if pull.mergeable is not None:
            state = _MERGE_STATES.get(pull.mergeable_state, "unknown")
            found["merge"] = state if pull.mergeable else "conflicts"
        return replace(listed, **found)

    def open_pull_request(self, access: Access, proposal: Proposal) -> PullRequest:
        forked = access.repository != access.target
        with self._open(access.target) as repo:
            pull = repo.create_pull(
                proposal.base,
                _label(access, proposal.branch),
                title=proposal.title,
                body=proposal.body,
                draft=proposal.draft,
                head_repo=access.repository if forked else NotSet,
                # GitHub refuses the default, true, for a fork that an organisation owns.
                maintainer_can_modify=False if forked else NotSet,
            )
            return _from_github(pull)

    def describe_pull_request(self, access: Access, pull: PullRequest, body: str) -> None:
        with self._open(access.target) as repo:
            repo.get_pull(pull.number).edit(body=body)

    @cached_property
    def _found(self) -> Token | None:
        return self._host.token(self._seconds)

    @property
    def _token(self) -> Token:
        fix = self._host.login_fix()
        if not self._found:
            raise Refused("no_token", f"there is no login for {self.host}.", fix)
        if not all("!" <= letter <= "~" for letter in self._found.value):
            message = f"the token from {self._found.source} has a character that no token has."
            raise Refused("bad_token", message, f"Paste it again.\n{fix}")
        return self._found

    @contextmanager
    def _open(self, repository: str) -> Iterator[Repository]:
        """Open the repository with a new client, as threads cannot share one. It never retries."""
        token = self._token
        client = Github(
            auth=Auth.Token(token.value),
            base_url=self._host.api,
            api_version=API_VERSION,
            timeout=self._seconds,
            per_page=PAGE,
            lazy=True,
            retry=None,
            seconds_between_requests=None,
            seconds_between_writes=None,
        )
        try:
            with client:
                yield client.get_repo(repository)
        except GithubException as error:
            raise _explain_refusal(error, self._host, token, repository) from None
        except (OSError, ValueError) as error:  # The connection failed, or the reply was cut off.
            cause = one_line(masked(str(error), token.value), 300)
            message = f"no usable answer from {self._host.api}: {cause}"
            raise TransientError("forge_unreachable", message, "Check the network.") from None
        except (RuntimeError, AssertionError):  # PyGithub follows no link to another host.
            message = f"{self._host.api} pointed to another address, which Gemba does not follow."
            raise GembaError("forge_moved", message, "Correct github.hosts.") from None

    def _limited(self, access: Access, facts: dict[str, Any], scopes: str | None) -> Access:
        def barred(code: str, message: str, fix: str) -> Access:
            return replace(access, may_push=False, obstacle=Refused(code, message, fix))

        repo, kind = access.repository, self._token.value[:4]
        if facts["archived"]:
            return barred("archived", f"{repo} is archived.", f"gh repo unarchive {repo}")
        # An app's token belongs to no user, and `permissions` describes a user's role.
        if kind == "ghs_" or "permissions" not in facts:
            return replace(access, may_push=None, note="GitHub does not say what this token may do")
        if not facts["permissions"]["push"]:
            fix = "Ask for write access, or work in a fork:  gh repo fork --remote"
            return barred("no_push_access", f"this login may not push to {repo}.", fix)
        listed = {scope.strip() for scope in (scopes or "").split(",")} - {""}
        if not listed and (scopes is None or kind not in ("ghp_", "gho_")):
            return replace(access, note="by its role; the token lists no scopes")
        if "repo" in listed or ("public_repo" in listed and not facts["private"]):
            return access
        fix = f"gh auth refresh --hostname {self.host} --scopes repo"
        if access.source in self._host.variables:
            fix = f"Add it to that token at:  https://{self.host}/settings/tokens"
        return barred("scope_missing", f"the token from {access.source} lacks the repo scope.", fix)


def _label(access: Access, branch: str) -> str:
    return f"{access.repository.partition('/')[0]}:{branch}"


def _current(pulls: Sequence[Pull], access: Access, branch: str) -> PullRequest | None:
    """Pick the branch's open pull request, or else its latest.

    Other people's forks have branches of the same name, and GitHub ignores a bad filter.
    """
    own = [
        _from_github(pull)
        for pull in pulls
        if pull.head.ref == branch
        and pull.head.repo is not None
        and pull.head.repo.full_name.lower() == access.repository.lower()
    ]
    return max(own, key=lambda each: (each.state == "open", each.number), default=None)


def _from_github(pull: Pull) -> PullRequest:
    return PullRequest(
        number=pull.number,
        url=pull.html_url,
        state="open" if pull.state == "open" else "merged" if pull.merged_at else "closed",
        draft=bool(pull.draft),
        base=pull.base.ref,
        head=pull.head.sha,
        body=pull.body or "",
    )


def _decision(pull: Pull) -> str:
    """Sum up the reviews. Each reviewer's last verdict counts, and a comment is no verdict."""
    verdicts = {
        review.user.login if review.user else review.id: review.state
        for review in pull.get_reviews()
        if review.state in ("APPROVED", "CHANGES_REQUESTED", "DISMISSED")
    }
    for verdict in ("CHANGES_REQUESTED", "APPROVED"):
        if verdict in verdicts.values():
            return verdict.lower()
    return "requested" if pull.requested_reviewers or pull.requested_teams else "none"


def _checks(commit: Commit) -> dict[str, Any]:
    """Sum up the check runs and the commit statuses. Either list can fail a commit."""
    # Not `get_check_runs`, which fails on a run whose suite is null, as GitHub's may be.
    pages = PaginatedList(
        CheckRun,
        commit.requester,
        f"{commit.url}/check-runs",
        None,
        list_item="check_runs",
        attributesTransformer=lambda run: {key: run[key] for key in _RUN_FIELDS},
    )
    runs = list(pages)
    combined = commit.get_combined_status()
    done = [run for run in runs if run.status == "completed"]
    failing = [run.name for run in done if run.conclusion not in _PASSED]
    failing += [each.context for each in combined.statuses if each.state in ("failure", "error")]
    # The combined state covers every page of statuses, and is "pending" when there are none.
    statuses = combined.state if combined.total_count else None
    if failing or statuses == "failure":
        return {"checks": "failing", "failing_checks": tuple(failing)}
    if len(done) < len(runs) or statuses == "pending":
        return {"checks": "pending"}
    return {"checks": "passing" if runs or statuses else "none"}


def _explain_refusal(
    error: GithubException, host: GitHubHost, token: Token, repo: str
) -> GembaError:
    headers = {name.lower(): value for name, value in (error.headers or {}).items()}
    said = one_line(masked(_words(error.data), token.value), 300)
    login = f"the token from {token.source}"
    if error.status == 429 or (error.status == 403 and _is_rate_limit(headers, said)):
        wait = _wait(headers)
        message = f"{host.name} is limiting requests for the next {duration(wait)}."
        return TransientError("rate_limited", message, "Wait that long, then try again.", wait)
    if error.status >= 500:
        wait = _wait(headers) if "retry-after" in headers else 0
        message = f"{host.name} answered {error.status}."
        return TransientError("forge_unavailable", message, "Try again later.", wait)
    if error.status == 401:
        stale = f"Renew it, or:  unset {token.source}\n" if token.source in host.variables else ""
        message = f"{host.name} rejected {login}: it is wrong, expired or revoked."
        return Refused("bad_token", message, stale + host.login_fix())
    if error.status == 403 and "x-github-sso" in headers:
        page = (
            headers["x-github-sso"].partition("url=")[2] or f"https://{host.name}/settings/tokens"
        )
        message = f"{login} is not authorised for the single sign-on that guards {repo}."
        return Refused("sso_required", message, f"Authorise it at:  {page}")
    if error.status == 403:
        needs = headers.get("x-accepted-github-permissions", "access to the repository")
        message = f"{host.name} forbids this to {login}: {said}"
        return Refused("forbidden", message, f"Give the token {needs}.\n{host.login_fix()}")
    if error.status == 404:
        message = f"{repo} is not on {host.name}, or it is private and {login} may not see it."
        fix = f"Check the address:  git remote -v\n{host.login_fix()}"
        return Refused("repository_not_found", message, fix)
    if error.status == 422 and "already exists" in said:
        return PullRequestExists("review_exists", said, "Try again.")
    fix = "Publish without --draft." if "draft" in said.lower() else "Mend that, and try again."
    return GembaError("forge_refused", f"{host.name} answered {error.status}: {said}", fix)


def _words(data: object) -> str:
    if not isinstance(data, dict):
        return ""
    details = [
        each.get("message") or f"{each.get('field')} is {each.get('code')}"
        for each in data.get("errors") or []
        if isinstance(each, dict)
    ]
    return "; ".join(map(str, [data.get("message", "no reason given"), *details]))


def _is_rate_limit(headers: Mapping[str, str], said: str) -> bool:
    spent = headers.get("x-ratelimit-remaining") == "0"
    return spent or "retry-after" in headers or "rate limit" in said.lower()


def _wait(headers: Mapping[str, str]) -> float:
    """The wait that GitHub's documentation gives, in its order."""
    try:
        if "retry-after" in headers:
            return float(headers["retry-after"])
        if headers.get("x-ratelimit-remaining") == "0":
            # By the server's clock, which set the time of the reset.
            date = headers.get("date")
            now = parsedate_to_datetime(date).timestamp() if date else time.time()
            return max(float(headers["x-ratelimit-reset"]) - now, 0) + 1
    except (KeyError, ValueError):
        pass
    return UNSTATED_WAIT
