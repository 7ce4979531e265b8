"""Which hosts are GitHub, where their APIs are, and which token is for which."""

import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from gemba_tasks.core import caller
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.settings import Settings, user_config_path
from gemba_tasks.scm.addresses import Address

PUBLIC = "github.com"
_ALIASES = {"www.github.com": PUBLIC, "ssh.github.com": PUBLIC}
_CLOUD_TOKENS = ("GH_TOKEN", "GITHUB_TOKEN")
_SERVER_TOKENS = ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_REPOSITORY = re.compile(r"[\w-][\w.-]*/(?!\.\.?$)[\w.-]+", re.ASCII)


@dataclass(frozen=True)
class Token:
    source: str
    value: str = field(repr=False)


@dataclass(frozen=True)
class GitHubHost:
    name: str
    api: str
    variables: tuple[str, ...]
    """The variables whose token is meant for this host."""

    def login_fix(self) -> str:
        other = f"\nOr set {self.variables[0]}." if self.variables else ""
        return f"Log in:  gh auth login --hostname {self.name}{other}"

    def token(self, seconds: float) -> Token | None:
        variables = caller.environment()
        for name in self.variables:
            if value := variables.get(name, "").strip():
                return Token(name, value)
        if not (gh := caller.which("gh")):
            return None
        # gh would answer with these for any host.
        withheld = _CLOUD_TOKENS + _SERVER_TOKENS
        env = {name: value for name, value in variables.items() if name not in withheld}
        try:
            answer = subprocess.run(
                [gh, "auth", "token", "--hostname", self.name],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=env | {"GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1"},
                timeout=seconds,
                start_new_session=True,
            )
        except subprocess.TimeoutExpired:
            return None
        value = answer.stdout.decode(errors="replace").strip()
        return Token("gh auth token", value) if value and not answer.returncode else None


def find_repository(
    address: Address, upstreams: Sequence[Address], settings: Settings
) -> tuple[GitHubHost, str, str | None] | None:
    """Return the GitHub host, the repository and its upstream there; None for another forge."""
    host = find_host(address.host, settings)
    if not host or not _REPOSITORY.fullmatch(address.path):
        return None
    beside = (each.path for each in upstreams if _ALIASES.get(each.host, each.host) == host.name)
    return host, address.path, next(filter(_REPOSITORY.fullmatch, beside), None)


def find_host(name: str, settings: Settings) -> GitHubHost | None:
    """github.com, or a host that the user's own settings list. No other is ever sent a token."""
    name = _ALIASES.get(name, name)
    listed = {host.strip().lower(): api.strip() for host, api in settings.github.hosts.items()}
    apis = {PUBLIC: "https://api.github.com"} | listed
    if name not in apis:
        return None
    api = urlsplit(apis[name])
    private = api.scheme == "https" or (api.scheme == "http" and api.hostname in _LOOPBACK)
    if not private or not api.hostname or api.username:
        raise Refused(
            "bad_settings",
            f"github.hosts: the API address of {name} must start with https:// and hold no login.",
            f'Write it like "https://{name}/api/v3" in {user_config_path()}',
        )
    return GitHubHost(name, apis[name].rstrip("/"), _token_variables(name, list(apis)))


def _token_variables(name: str, hosts: list[str]) -> tuple[str, ...]:
    """gh's variables. Where they could mean several hosts, `GH_HOST` must say which."""
    cloud = [host for host in hosts if host == PUBLIC or host.endswith(".ghe.com")]
    rivals = cloud if name in cloud else [host for host in hosts if host not in cloud]
    chosen = caller.environment().get("GH_HOST", "").lower()
    if name in cloud:
        meant = chosen if chosen.endswith(".ghe.com") else PUBLIC
        return _CLOUD_TOKENS if name == meant else ()
    sole = len(rivals) == 1 and chosen in ("", *cloud)
    return _SERVER_TOKENS if name == chosen or sole else ()
