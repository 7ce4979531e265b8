"""Which forge a remote is on."""

import re
from collections.abc import Iterator, Sequence

from gemba_tasks.core.errors import Refused
from gemba_tasks.core.settings import Settings, user_config_path
from gemba_tasks.publishing.forges.contract import Forge, Issue
from gemba_tasks.publishing.forges.github_hosts import find_repository
from gemba_tasks.scm.addresses import Address, behind_alias, parse_address
from gemba_tasks.scm.remotes import Remote

_ISSUE = re.compile(r"(?i)https?://([^/@]+)/([^/]+/[^/]+)/(?:issues|pull)/(\d{1,12})(?:[/?#].*)?")


def _github(address: Address, upstreams: Sequence[Address], settings: Settings) -> Forge | None:
    if not (found := find_repository(address, upstreams, settings)):
        return None
    from gemba_tasks.publishing.forges.github import GitHubForge

    return GitHubForge(*found, settings.readiness.seconds)


# Each takes an address, those of the `upstream` remote and the settings, and gives a Forge or None.
FORGES = [_github]


def find_forge(remote: Remote, upstream: Remote | None, settings: Settings) -> Forge:
    upstreams = list(_addresses(upstream)) if upstream else []
    for address in _addresses(remote):
        for connect in FORGES:
            if forge := connect(address, upstreams, settings):
                return forge
    fix = "Push alone, and open the pull request by hand:  gemba publish BEAD --push-only"
    known = next(filter(None, map(parse_address, remote.urls)), None)
    if known:
        fix += f"\nIf it is GitHub Enterprise, add it to [github.hosts] in {user_config_path()}"
    where = known.host if known else f"{remote.name}, which is on no forge,"
    raise Refused("forge_unsupported", f"pull requests on {where} are not supported yet.", fix)


def read_issue(url: str, settings: Settings) -> Issue:
    """Read a GitHub issue by its address on the web."""
    if not (parts := _ISSUE.fullmatch(url.strip())):
        fix = "Give one like https://github.com/OWNER/REPO/issues/12"
        raise Refused("not_an_issue", "that is not the address of an issue.", fix)
    if not (found := find_repository(Address(parts[1].lower(), parts[2]), [], settings)):
        fix = f"If it is GitHub Enterprise, add it to [github.hosts] in {user_config_path()}"
        raise Refused("forge_unsupported", f"{parts[1]}/{parts[2]} is not on GitHub.", fix)
    from gemba_tasks.publishing.forges.github import GitHubForge

    return GitHubForge(*found, settings.readiness.seconds).read_issue(int(parts[3]))


def _addresses(remote: Remote) -> Iterator[Address]:
    for read in (parse_address, behind_alias):
        yield from filter(None, map(read, dict.fromkeys(remote.urls)))
