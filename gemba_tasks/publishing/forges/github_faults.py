"""What each of GitHub's refusals means, and whether to try again."""

import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

from github import GithubException

from gemba_tasks.core.clock import duration
from gemba_tasks.core.errors import GembaError, Refused, TransientError
from gemba_tasks.core.text import one_line
from gemba_tasks.publishing.forges.contract import ReviewExists
from gemba_tasks.publishing.forges.github_hosts import Host, Token
from gemba_tasks.scm.redaction import redacted

# GitHub asks for at least a minute when a secondary limit names no time.
UNSTATED_WAIT = 60


def explain_refusal(error: GithubException, host: Host, token: Token, repo: str) -> GembaError:
    headers = {name.lower(): value for name, value in (error.headers or {}).items()}
    said = one_line(redacted(_words(error.data), token.value), 300)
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
        return ReviewExists("review_exists", said, "Try again.")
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
