"""The variables that let ordinary tools work inside the policy."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gemba_tasks.sandbox.policy import Policy
from gemba_tasks.sandbox.registries import yarn_defaults

# The user's own caches are read-only, and most tools give up if they cannot write theirs.
_CACHES = {
    "XDG_CACHE_HOME": "xdg",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "POETRY_CACHE_DIR": "poetry",
    "PRE_COMMIT_HOME": "pre-commit",
    "npm_config_cache": "npm",
    "YARN_CACHE_FOLDER": "yarn",
    "YARN_GLOBAL_FOLDER": "yarn-berry",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "CARGO_HOME": "cargo",
    "GOCACHE": "go-build",
    "GOMODCACHE": "go/pkg/mod",
    "GOPATH": "go",
    "GRADLE_USER_HOME": "gradle",
}
# The signing key is out of reach, and the others write git's shared folder.
_GIT_SETTINGS = {
    "commit.gpgSign": "false",
    "tag.gpgSign": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "rerere.enabled": "false",
    "core.fsmonitor": "false",
}


def adapted(policy: Policy, variables: Mapping[str, str]) -> dict[str, str]:
    """Return `variables` with caches that can be written, and with git that does not sign."""
    caches = {name: str(policy.cache / folder) for name, folder in _CACHES.items()}
    if (policy.folder / "pnpm-lock.yaml").exists():  # npm warns of a setting that it does not know.
        names = ("npm_config_store_dir", "pnpm_config_store_dir")
        caches |= dict.fromkeys(names, str(policy.cache / "pnpm"))
    # The cache is another mount than the worktree, so uv cannot link between them.
    defaults = {"UV_LINK_MODE": "copy"}
    if (policy.folder / ".yarnrc.yml").exists():
        del caches["YARN_CACHE_FOLDER"]  # It may keep its cache in the repository.
        defaults |= yarn_defaults(policy.folder, variables)
    home = Path(variables.get("HOME") or Path.home())
    _link_cargo_settings(Path(variables.get("CARGO_HOME") or home / ".cargo"), policy.cache)
    browsers = Path(variables.get("XDG_CACHE_HOME") or home / ".cache") / "ms-playwright"
    if browsers.is_dir():
        defaults["PLAYWRIGHT_BROWSERS_PATH"] = str(browsers)
    kept = {name: value for name, value in variables.items() if name != "NPM_CONFIG_CACHE"}
    return with_git_settings(defaults | kept | caches, _GIT_SETTINGS)


def without_secrets(policy: Policy, variables: Mapping[str, str]) -> dict[str, str]:
    """Return `variables` without those that the policy withholds."""
    return {name: value for name, value in variables.items() if name not in policy.withheld}


def with_git_settings(variables: Mapping[str, str], settings: Mapping[str, str]) -> dict[str, str]:
    """Return `variables` with git settings that outrank every file, after any that they hold."""
    count = variables.get("GIT_CONFIG_COUNT", "")
    first = int(count) if count.isdecimal() else 0
    added = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for number, (key, value) in enumerate(settings.items(), first):
        added |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return {**variables, **added}


def _link_cargo_settings(users: Path, cache: Path) -> None:
    """Keep the user's mirrors. Cargo has one folder for both its settings and its cache."""
    if (users / "config.toml").is_file() and not (cache / "cargo").is_symlink():
        with suppress(OSError):
            (cache / "cargo").mkdir(exist_ok=True)
            (cache / "cargo/config.toml").symlink_to(users / "config.toml")
