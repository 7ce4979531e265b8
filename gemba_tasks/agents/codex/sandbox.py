"""The policy as a permission profile of Codex's own sandbox."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gemba_tasks.agents.codex.options import Options
from gemba_tasks.sandbox.repository import Repository
from gemba_tasks.scm.git import try_git
from gemba_tasks.scm.layout import git_folders

if TYPE_CHECKING:  # The driver has no use for the ledger.
    from gemba_tasks.sandbox.policy import Policy

_PROFILE = "gemba-session"
_RESERVED = (".git", ".agents", ".codex", ".aws")
_TEMPORARY = {"exclude_slash_tmp": ":slash_tmp", "exclude_tmpdir_env_var": ":tmpdir"}


def translated(policy: Policy, options: Options, variables: dict[str, str]) -> dict[str, Any]:
    """Return the Codex settings that hold commands to the policy, and give them `variables`."""
    access = _access(policy.hidden_whole(), "deny") | _access(policy.read, "read")
    access |= _access(policy.write, "write") | dict.fromkeys(options.add_dir, "write")
    access |= dict.fromkeys(map(str, _needless_placeholders(policy)), "write")
    if policy.repository and policy.has_guard:
        # The guard has rebuilt git's folder, and left writable only what may be.
        access |= _access([policy.repository.shared, policy.repository.own], "write")
    elif policy.repository:
        access |= _git_access(policy.repository)
        access[str(policy.repository.shared / "logs/refs/stash")] = "deny"
    # Codex's proxy knows no ports.
    hosts = ["*"] if policy.domains is None else policy.domains
    domains = {host.partition(":")[0].replace("127.0.0.1", "localhost"): "allow" for host in hosts}
    network = {"enabled": True, "allow_local_binding": True, "domains": domains}
    variables = variables | {"TMPDIR": str(policy.temporary)} | dict.fromkeys(policy.withheld, "")
    return {
        "default_permissions": _PROFILE,
        f"permissions.{_PROFILE}": {
            "extends": ":read-only",
            "filesystem": access,
            "network": network,
        },
        "features.network_proxy": True,
        **{f"shell_environment_policy.set.{name}": value for name, value in variables.items()},
    }


def permissions(options: Options, spool: Path, users: dict[str, Any]) -> dict[str, Any]:
    """Return the session's settings for the sandbox.

    Without a policy they build on `users`, the user's own configuration, so that an agent can
    commit and report. They make a profile, since a plain writable root has no read-only parts.
    """
    if options.policy:
        settings = dict(json.loads(Path(options.policy).read_bytes()))
        settings[f"permissions.{_PROFILE}"]["filesystem"] |= _denied_by(users)
        return settings
    if options.sandbox == "danger-full-access":
        return {"default_permissions": ":danger-full-access"}
    access = {str(spool.resolve()): "write"}
    profile: dict[str, Any] = {"extends": ":read-only", "filesystem": access}
    if options.sandbox != "read-only":
        access |= dict.fromkeys(options.add_dir, "write")
        if repository := _repository_here():
            repository.lay_out()
            access |= _git_access(repository)
        chosen = users.get("default_permissions") or ":workspace"
        if options.sandbox or chosen.startswith(":"):
            wishes = users.get("sandbox_workspace_write") or {}
            access |= dict.fromkeys(wishes.get("writable_roots", []), "write")
            access |= {place: "read" for wish, place in _TEMPORARY.items() if wishes.get(wish)}
            network = {"enabled": wishes.get("network_access", False)}
            profile |= {"extends": ":workspace", "network": network}
        else:
            profile["extends"] = chosen
    return {"default_permissions": _PROFILE, f"permissions.{_PROFILE}": profile}


def _needless_placeholders(policy: Policy) -> list[Path]:
    """List the names that Codex would reserve in writable folders beside the worktree.

    Unless a rule names them, it makes and removes them around each command. In a folder that
    sessions share, such as the cache, one's removal then fails another's command.
    """
    folders = (each for each in policy.write if each != policy.folder and each.is_dir())
    paths = (folder / name for folder in folders for name in _RESERVED)
    return [path for path in paths if not path.exists() and policy.may_write(path)]


def _denied_by(users: dict[str, Any]) -> dict[str, str]:
    """Return what the user's own permission profile hides, which stays hidden."""
    chosen = (users.get("permissions") or {}).get(users.get("default_permissions")) or {}
    return {
        path: "deny" for path, kind in (chosen.get("filesystem") or {}).items() if kind == "deny"
    }


def _access(paths: Iterable[Path], kind: str) -> dict[str, str]:
    return {str(path): kind for path in paths if path.exists()}


def _git_access(repository: Repository) -> dict[str, str]:
    """Open what a commit needs. Codex can open only folders, so the reflog's is opened whole."""
    logs = [repository.reflog.parent] if repository.reflog else []
    return _access([*repository.writable(), *logs], "write") | _access(repository.guarded(), "read")


def _repository_here() -> Repository | None:
    """Return None in a main checkout, whose git folder holds the hooks too."""
    here = Path.cwd()
    own, shared = git_folders(here)
    branch = try_git(here, "symbolic-ref", "-q", "HEAD")
    if own == shared:
        return None
    return Repository(shared, own, here, branch and branch.removeprefix("refs/heads/"))
