"""The policy: what confined commands may write, read and reach. Each sandbox translates it."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from gemba_tasks.core import caller
from gemba_tasks.core.home import home
from gemba_tasks.core.project import Project
from gemba_tasks.ledger.profile import Grants, Profile
from gemba_tasks.sandbox.registries import registry_hosts
from gemba_tasks.sandbox.repository import Repository
from gemba_tasks.scm.layout import common_folder
from gemba_tasks.scm.worktrees import worktree_root

if TYPE_CHECKING:
    from gemba_tasks.core.settings import Sandbox, Settings

SEATBELT = "/usr/bin/sandbox-exec"
# Below the user's home. The settings of pip and npm stay readable, since installs need them.
CREDENTIALS = (
    *(".ssh", ".gnupg", ".netrc", ".git-credentials", ".git-credential-cache", ".password-store"),
    *(".aws", ".azure", ".kube", ".oci", ".vault-token", ".terraform.d/credentials.tfrc.json"),
    *(".docker", ".colima", ".lima", ".orbstack", ".rd", ".1password", ".pgpass", ".my.cnf"),
    *(".pypirc", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials"),
    *(".prefect", ".cache/huggingface/token", ".cache/git/credential", ".local/share/keyrings"),
    *(".mozilla", "Library/Keychains", "Library/Cookies", "Library/Application Support/gemba"),
)
_CONFIG_CREDENTIALS = (
    *("gemba", "gh", "glab-cli", "hub", "git/credentials", "gcloud", "op", "containers/auth.json"),
    *("google-chrome", "chromium"),
)
# An agent CLI's login is readable to the CLI that is allowed to write the folder around it.
_LOGINS = (
    *(".claude/.credentials.json", ".codex/auth.json", ".local/share/opencode/auth.json"),
    *(".gemini/oauth_creds.json", ".gemini/gemini-credentials.json", ".qwen/oauth_creds.json"),
    ".copilot/config.json",
)
_SOCKET_VARIABLES = ("SSH_AUTH_SOCK", "DOCKER_HOST", "TMUX", "DBUS_SESSION_BUS_ADDRESS")
_SECRET_VARIABLES = (
    *("GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN", "GITLAB_TOKEN"),
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AZURE_CLIENT_SECRET"),
    *("VAULT_TOKEN", "TWINE_PASSWORD", "UV_PUBLISH_TOKEN", "CARGO_REGISTRY_TOKEN"),
    *("GEMBA_NOTIFY__URLS", "GEMBA_NOTIFY__COMMAND"),
)
MODEL_KEYS = frozenset(
    {"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "CODEX_API_KEY"}
    | {"OPENAI_API_KEY", "GEMINI_API_KEY", "OPENROUTER_API_KEY", "DASHSCOPE_API_KEY"}
    | {"COPILOT_GITHUB_TOKEN", "COPILOT_PROVIDER_API_KEY"}
)


@dataclass(frozen=True)
class Policy:
    """Everything is readable and nothing writable, but for these. The deepest path decides."""

    program: str
    """The sandbox that enforces it on this machine."""
    folder: Path
    """Where commands run."""
    temporary: Path
    cache: Path
    write: tuple[Path, ...]
    read: tuple[Path, ...]
    """Readable and no more, even inside a hidden or a writable folder."""
    hidden: tuple[Path, ...]
    repository: Repository | None
    """The parts of git's folder that a commit needs. None if commands may not commit."""
    domains: tuple[str, ...] | None
    """Hosts, as `NAME`, `*.NAME` or `NAME:PORT`. None leaves the network as it is."""
    withheld: frozenset[str]
    """Variables that commands do not get."""

    @property
    def has_guard(self) -> bool:
        """Say whether Gemba can guard the repository around an agent's own sandbox."""
        return self.program != SEATBELT  # It cannot start inside itself.

    def read_only(self) -> Policy:
        """Return the policy for one who only looks: neither its folder nor git can be written."""
        kept = tuple(path for path in self.write if not path.is_relative_to(self.folder))
        return replace(self, write=kept, read=(*self.read, self.folder), repository=None)

    def writing(self, *paths: Path) -> Policy:
        """Return the policy with more writable paths."""
        opened = tuple(path.resolve() for path in paths)
        hidden = tuple(path for path in self.hidden if not _is_opened(path, opened))
        return replace(self, write=(*self.write, *opened), hidden=hidden)

    def reading(self, *paths: Path) -> Policy:
        """Return the policy with more paths that are readable and no more."""
        return replace(self, read=(*self.read, *(path.resolve() for path in paths)))

    def for_whole_agent(self) -> Policy:
        """Return the policy for an agent CLI itself, which must reach its model."""
        return replace(self, domains=None, withheld=self.withheld - MODEL_KEYS)

    def may_write(self, path: Path) -> bool:
        """Say whether a path outside git's folder is writable."""
        path, named = path.resolve(), {*self.read, *self.hidden, *self.write}
        return next((each for each in (path, *path.parents) if each in named), None) in self.write

    def hidden_whole(self) -> list[Path]:
        """List what an agent's own sandbox must hide. It closes all sockets by itself.

        It can open nothing inside a hidden folder, so Gemba's state is left to the guard.
        """
        state = home().resolve()
        secrets = [path for path in self.hidden if path != state and not path.is_socket()]
        return secrets if self.has_guard else [*secrets, state / "service"]


def policy_for(
    project: Project,
    settings: Settings,
    folder: Path,
    temporary: Path,
    *,
    program: str,
    profile: Profile | None = None,
    branch: str | None = None,
) -> Policy:
    """Build the caller's policy for commands in `folder`, which may commit to `branch`."""
    variables = caller.environment() | (profile.env if profile else {})
    grants: list[Sandbox | Grants] = [settings.sandbox, *([profile.sandbox] if profile else ())]
    users_home = Path(variables.get("HOME") or Path.home())

    def resolved(names: Iterable[str]) -> tuple[Path, ...]:
        expanded = (users_home / n[2:] if n == "~" or n[:2] == "~/" else n for n in names)
        return tuple((project.root / name).resolve() for name in expanded)

    write = resolved(name for each in grants for name in each.write)
    read = resolved(name for each in grants for name in each.read)
    domains = [*registry_hosts(project.root, variables), *(d for g in grants for d in g.domains)]
    passed = {name for each in grants for name in each.env} | {*(profile.env if profile else ())}
    folder, temporary = folder.resolve(), temporary.resolve()
    cache = (project.state / "cache").resolve()
    for made in (temporary, cache):
        made.mkdir(parents=True, exist_ok=True)
    checkouts = (project.root, worktree_root(project, settings.worktrees.root))
    secrets = dict.fromkeys(path.resolve() for path in _secret_paths(users_home, variables))
    return Policy(
        program=program,
        folder=folder,
        temporary=temporary,
        cache=cache,
        write=(folder, temporary, cache, *write),
        read=(*checkouts, common_folder(project).resolve(), *read),
        hidden=tuple(path for path in secrets if not _is_opened(path, (*read, *write))),
        repository=Repository.of(project, folder, branch),
        domains=None if "*" in domains else tuple(dict.fromkeys(domains)),
        withheld=frozenset({*_SOCKET_VARIABLES, *_SECRET_VARIABLES, *MODEL_KEYS} - passed),
    )


def _secret_paths(users_home: Path, variables: Mapping[str, str]) -> Iterator[Path]:
    yield home()
    yield from (users_home / name for name in (*CREDENTIALS, *_LOGINS))
    config = Path(variables.get("XDG_CONFIG_HOME") or users_home / ".config")
    yield from (config / name for name in _CONFIG_CREDENTIALS)
    moved = ("GNUPGHOME", "GH_CONFIG_DIR", "KUBECONFIG", "AWS_SHARED_CREDENTIALS_FILE")
    for name in (*moved, "GOOGLE_APPLICATION_CREDENTIALS", *_SOCKET_VARIABLES):
        # As in `unix:///run/docker.sock`, and tmux's `/tmp/tmux-0/default,812,0`.
        path = variables.get(name, "").removeprefix("unix://").partition(",")[0]
        if os.path.isabs(path) and not path.startswith("/dev/"):
            yield Path(path)


def _is_opened(secret: Path, grants: tuple[Path, ...]) -> bool:
    """Say whether a grant names it. One for a wider folder, such as the home, reveals nothing."""
    return secret in grants or (secret.parent in grants and str(secret).endswith(_LOGINS))
