"""What Codex's sandbox may write, so that an agent can commit and report, and no more."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gemba_tasks.agents.codex.options import Options
from gemba_tasks.scm.git import try_git
from gemba_tasks.scm.layout import git_folders

_PROFILE = "gemba-session"
_TEMPORARY = {"exclude_slash_tmp": ":slash_tmp", "exclude_tmpdir_env_var": ":tmpdir"}


@dataclass(frozen=True)
class GitPaths:
    """The parts of the repository's `.git` that a commit in one linked worktree needs."""

    shared: Path
    own: Path
    branch: str | None

    @classmethod
    def of(cls, worktree: Path) -> "GitPaths":
        own, shared = git_folders(worktree)
        return cls(shared, own, try_git(worktree, "symbolic-ref", "-q", "HEAD"))

    def access(self) -> dict[str, str]:
        if self.own == self.shared:  # A main checkout's folder holds the hooks too.
            return {}
        stores = [self.shared / name for name in ("objects", "lfs", "reftable")]
        writable = [self.own, *filter(Path.is_dir, stores), *self._branch_folders()]
        # Inside those: packed history, and what could point git at other hooks or configuration.
        folders = [self.shared / "objects/info", self.shared / "objects/pack", self.own / "modules"]
        pointers = [self.own / name for name in ("commondir", "gitdir", "config.worktree")]
        guarded = [*filter(Path.is_dir, folders), *pointers]
        return {str(path): "write" for path in writable} | {str(path): "read" for path in guarded}

    def restore_folders(self) -> None:
        """Git removes a folder whose refs it has packed, and the sandbox cannot remake it."""
        for folder in self._branch_folders():
            folder.mkdir(parents=True, exist_ok=True)

    def _branch_folders(self) -> list[Path]:
        # Git replaces a ref through a lock file beside it, so the ref's own file is not enough.
        if not self.branch or (self.shared / "reftable").is_dir():
            return []
        return [(self.shared / base / self.branch).parent for base in ("", "logs")]


def permissions(
    options: Options, repository: GitPaths, spool: Path, users: dict[str, Any]
) -> dict[str, Any]:
    """Codex settings for the sandbox, on top of `users`, the user's own configuration.

    They make a permission profile, since a plain writable root cannot have read-only parts.
    """
    if options.sandbox == "danger-full-access":
        return {"default_permissions": ":danger-full-access"}
    access = {str(spool.resolve()): "write"}
    profile: dict[str, Any] = {"extends": ":read-only", "filesystem": access}
    if options.sandbox != "read-only":
        access |= dict.fromkeys(options.add_dir, "write") | repository.access()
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
