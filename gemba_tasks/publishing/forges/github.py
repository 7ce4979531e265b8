"""GitHub and GitHub Enterprise, through PyGithub, and what each of their refusals means."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from functools import cached_property
from itertools import count
from typing import Any
from urllib.parse import quote

import requests
from github import Auth, Github, GithubException
from github.GithubObject import NotSet
from github.PullRequest import PullRequest as Pull
from github.Repository import Repository

from gemba_tasks.core.clock import duration
from gemba_tasks.core.errors import GembaError, Refused, TransientError
from gemba_tasks.core.masking import masked
from gemba_tasks.core.text import one_line
from gemba_tasks.publishing.forges import github_replies
from gemba_tasks.publishing.forges.contract import (
    Access,
    Checks,
    Comment,
    FailedCheck,
    Issue,
    LogUnavailable,
    MergeState,
    Proposal,
    PullRequest,
    PullRequestExists,
)
from gemba_tasks.publishing.forges.github_hosts import GitHubHost, Token
from gemba_tasks.scm.remotes import Credential

API_VERSION = "2022-11-28"
PAGE = 100
_NO_TOKEN = Token("no login", "")
_LOG_BYTES = 1 << 20
_LOG_SECONDS = 120
_MERGE_STATES: dict[str, MergeState] = {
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
        self._known: dict[str, tuple[str, Any]] = {}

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
            found: dict[str, Any] = {"decision": _decision(pull), "merge": _merge_state(pull)}
        # A fine-grained token may read pull requests and not checks, which then stay unknown.
        with suppress(Refused):
            checks = self.checks(access, pull.head.sha)
            state = "pending" if checks.pending else "passing" if checks.total else "none"
            found["checks"] = "failing" if checks.failed else state
            found["failing_checks"] = tuple(each.name for each in checks.failed)
        if pull.mergeable is None:
            # The first request started GitHub's trial merge, which may be done by now.
            found["merge"] = self.read_pull_request(access, listed.number).merge
        return replace(listed, **found)

    def read_pull_request(self, access: Access, number: int) -> PullRequest:
        with self._open(access.target) as repo:
            pull = repo.get_pull(number).complete()
            return replace(_from_github(pull), merge=_merge_state(pull))

    def checks(self, access: Access, commit: str) -> Checks:
        with self._open(access.target) as repo:
            return github_replies.checks(
                self._list(repo, f"commits/{commit}/check-runs", "check_runs"),
                self._list(repo, f"commits/{commit}/status", "statuses"),
            )

    def check_output(self, access: Access, check: FailedCheck) -> str:
        if check.run is None:
            return ""
        with self._open(access.target) as repo:
            path = f"{repo.url}/check-runs/{check.run}/annotations"
            _, annotations = repo.requester.requestJsonAndCheck("GET", path, {"per_page": PAGE})
        notes = github_replies.annotation_lines(annotations)
        if not check.has_log:
            return notes
        try:
            with self._open(access.target) as repo:
                # A job of GitHub Actions has the number of its check run.
                path = f"{repo.url}/actions/jobs/{check.run}/logs"
                headers, _ = repo.requester.requestJsonAndCheck("GET", path)
            log = self._download(headers.get("location", ""))
        except TransientError:
            raise
        except GembaError as error:  # It has expired, is not stored yet, or may not be read.
            gone = error.code == "repository_not_found"
            raise LogUnavailable("GitHub has none." if gone else error.message, notes) from None
        except requests.RequestException:  # Its text would show the signed address.
            raise LogUnavailable("its host did not answer.", notes) from None
        except ValueError as error:
            raise LogUnavailable(f"{error}.", notes) from None
        return f"{github_replies.up_to_last_error(log)}\n\n{notes}".strip()

    def comments(self, access: Access, number: int) -> list[Comment]:
        with self._open(access.target) as repo:
            reviews = self._list(repo, f"pulls/{number}/reviews")
            return github_replies.comments(reviews, self._list(repo, f"pulls/{number}/comments"))

    def may_write(self, access: Access, login: str) -> bool:
        with self._open(access.target) as repo:
            path = f"{repo.url}/collaborators/{quote(login, safe='')}/permission"
            try:
                _, reply = repo.requester.requestJsonAndCheck("GET", path)
            except GithubException as error:
                if error.status == 404:  # No user, as some bots are not.
                    return False
                raise
        # Maintain is given as write, triage as read, and a custom role as the one it builds on.
        return reply["permission"] in ("admin", "write")

    def read_issue(self, number: int) -> Issue:
        """Read an issue. A public one needs no login."""
        named = f"{self._repository}#{number}"
        with self._open(self._repository, None if self._found else _NO_TOKEN) as repo:
            try:
                _, issue = repo.requester.requestJsonAndCheck("GET", f"{repo.url}/issues/{number}")
            except GithubException as error:
                if error.status not in ((404, 410) if self._found else (401, 404, 410)):
                    raise
                message = f"{named} is not on {self.host}, or may not be seen with this login."
                fix = f"Check the address.\n{self._host.login_fix()}"
                raise Refused("issue_not_found", message, fix) from None
        if "pull_request" in issue:
            raise Refused("not_an_issue", f"{named} is a pull request.", "Give an issue's address.")
        return Issue(issue["title"], issue.get("body") or "", issue["html_url"])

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
    def _open(self, repository: str, token: Token | None = None) -> Iterator[Repository]:
        """Open the repository with a new client, as threads cannot share one. It never retries."""
        token = token or self._token
        client = Github(
            auth=Auth.Token(token.value) if token.value else None,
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
        except RuntimeError, AssertionError:  # PyGithub follows no link to another host.
            message = f"{self._host.api} pointed to another address, which Gemba does not follow."
            raise GembaError("forge_moved", message, "Correct github.hosts.") from None

    def _list(self, repo: Repository, path: str, key: str | None = None) -> list[dict[str, Any]]:
        """Read every page of a list. One that is as last time costs nothing of the rate limit.

        Pages go by number: the links of an unchanged page would not show that one has been added.
        """
        items: list[dict[str, Any]] = []
        for page in count(1):
            url = f"{repo.url}/{path}?per_page={PAGE}&page={page}"
            etag, known = self._known.get(url, ("", None))
            asked = {"If-None-Match": etag} if etag else {}
            headers, reply = repo.requester.requestJsonAndCheck("GET", url, headers=asked)
            if reply is not None:
                known = reply[key] if key else reply
                self._known[url] = headers.get("etag", ""), known
            items += known
            if len(known) < PAGE:
                break
        return items

    def _download(self, url: str) -> str:
        """Return the end of a log. Its address is signed and on another host, so no token goes."""
        if not url.startswith(("https://", self._host.api.partition("//")[0])):
            raise ValueError("its address is not encrypted")
        end, deadline = b"", time.monotonic() + _LOG_SECONDS
        with requests.get(url, stream=True, timeout=self._seconds) as reply:
            if not reply.ok:
                raise ValueError(f"its host answered {reply.status_code}")
            for chunk in reply.iter_content(_LOG_BYTES):
                end = (end + chunk)[-_LOG_BYTES:]
                if time.monotonic() > deadline:
                    raise ValueError(f"it takes over {_LOG_SECONDS} s")
        return end.decode("utf-8-sig", errors="replace")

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


def _merge_state(pull: Pull) -> MergeState:
    if pull.mergeable is None:
        return "unknown"
    return _MERGE_STATES.get(pull.mergeable_state, "unknown") if pull.mergeable else "conflicts"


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
    except KeyError, ValueError:
        pass
    return UNSTATED_WAIT
