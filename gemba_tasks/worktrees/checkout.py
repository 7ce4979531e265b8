"""Filling a linked worktree as its owner has the main checkout: filters, submodules and hooks.

Gemba's own git fetches what is missing. Whatever could run a file of the checkout runs confined.
"""

import os
import shlex
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gemba_tasks.backends.backend import Finished
from gemba_tasks.backends.confined import confined_git, run_in_folder
from gemba_tasks.backends.environment import hook_settings
from gemba_tasks.core import caller, progress
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import one_line
from gemba_tasks.ledger.sessions import Session, latest_in_worktree
from gemba_tasks.ledger.worktrees import provided_files
from gemba_tasks.sandbox.enforcement import folder_policy, session_policy
from gemba_tasks.sandbox.policy import Policy
from gemba_tasks.scm import submodules
from gemba_tasks.scm.git import GitError, git, has_hook, run_git
from gemba_tasks.scm.includes import copy_files
from gemba_tasks.scm.layout import common_folder, own_folder
from gemba_tasks.scm.sandboxed import MARK, mark_sandboxed, switched_off, untrusted_filters
from gemba_tasks.scm.worktrees import remove_folder
from gemba_tasks.worktrees import workspace

_HOOK_MINUTES = 10
_FILLED = "gemba-filled"
# In a submodule's clone: the commit that Gemba last checked out there.
GIVEN = "refs/gemba/given"


def fill_checkout(
    project: Project, folder: Path, session: Session | None = None, *, commit: str | None = None
) -> None:
    """Give a linked worktree all that the main checkout has for its commit. It is safe to repeat.

    With `commit`, the worktree is detached there, and changes to tracked files are discarded.
    Without, nothing that is there is replaced. `session` is the one that works in `folder`.
    """
    checkout = Checkout(project, folder, session)
    if not session and checkout.is_a_containers:  # A restore is making it again.
        mark_sandboxed(checkout.own)
    if commit or not (checkout.own / "index").exists():
        checkout.write_files(commit)
    checkout.fill_submodules(discard=bool(commit))
    checkout.install_hooks()
    if not (checkout.own / _FILLED).exists():
        checkout.run_post_checkout()
        (checkout.own / _FILLED).touch()


@dataclass
class Checkout:
    project: Project
    folder: Path
    session: Session | None = None

    @cached_property
    def own(self) -> Path:
        return own_folder(self.project, self.folder)

    @cached_property
    def settings(self) -> dict[str, str]:
        listed = run_git(self.project.root, "config", "--list", "-z", hooks=True).stdout
        return dict(each.partition("\n")[::2] for each in os.fsdecode(listed).split("\0"))

    @property
    def has_own_filters(self) -> bool:
        return bool(untrusted_filters(self.settings))

    @cached_property
    def policy(self) -> Policy | None:
        if self.session:
            return session_policy(self.session)
        return None if self.is_a_containers else folder_policy(self.project, self.folder)

    @cached_property
    def is_a_containers(self) -> bool:
        session = self.session or latest_in_worktree(self.project, self.folder)
        return bool(session and session.profile.container)

    @cached_property
    def runs_here(self) -> bool:
        """Whether the checkout's own code may run on this host. A container's may not."""
        if self.session or self.is_a_containers:
            return not self.is_a_containers
        return bool(self.policy) or not (self.own / MARK).exists()

    def write_files(self, commit: str | None = None) -> None:
        """Check out HEAD, or `commit`. Git writes the index last."""
        self._share_keys_and_stores()
        (self.own / _FILLED).unlink(missing_ok=True)
        confined = untrusted_filters(self.settings)
        if commit:
            self._host_git("update-ref", "--no-deref", "HEAD", commit)
        # Parallel checkout is only used from a hundred files up.
        options = (*switched_off(confined), "-c", "checkout.workers=0")
        self._host_git(*options, "read-tree", "--reset", "-u", "--no-recurse-submodules", "HEAD")
        if confined and self.runs_here:
            try:
                self._apply_filters(confined)
            except BaseException:
                (self.own / "index").unlink()  # So that the next try starts again.
                raise

    def fill_submodules(self, *, discard: bool = False, below: str = "", depth: int = 0) -> None:
        """Check out each submodule that the project has, at the commit that the index names."""
        if depth > submodules.MAX_NESTING or not (self.folder / below / ".gitmodules").is_file():
            return
        listing = ("ls-files", "--stage", "-z")
        staged = self.git("-C", below, *listing) if below else self._host_git(*listing)
        for name, commit in submodules.pointers_in(staged).items():
            path = os.path.join(below, name)
            if self._fill_submodule(path, commit, discard):
                self.fill_submodules(discard=discard, below=path, depth=depth + 1)

    def install_hooks(self) -> None:
        """Bring what git does not track of a relative `core.hooksPath`, such as husky's folder."""
        root, chosen = self.project.root, self.settings.get("core.hookspath", "")
        self._share_pre_commit_environments()
        if not chosen or chosen.startswith(("/", "~")):
            return
        hooks = Path(os.path.normpath(root / chosen))
        if hooks.is_relative_to(root) and not hooks.is_relative_to(root / ".git"):
            others = git(root, "--literal-pathspecs", "ls-files", "-z", "--others", "--", hooks)
            copied = copy_files(root, self.folder, others.split("\0"))
            workspace.provide(self.project, self.folder, while_unchanged=copied, always=[])
        elif self.session:
            git(root, "config", "--file", hook_settings(self.session), "core.hooksPath", hooks)

    def run_post_checkout(self) -> None:
        """Run the hook as `git worktree add` does. As there, a failure undoes nothing."""
        if not has_hook(self.project.root, "post-checkout") or not self.runs_here:
            return
        head = self._host_git("rev-parse", "HEAD")
        argv = ["git", "hook", "run", "--ignore-missing", "post-checkout", "--"]
        argv += ["0" * len(head), head, "1"]
        chosen = self.settings.get("core.hookspath", "")
        if chosen and not chosen.startswith("~") and not (self.folder / chosen).is_dir():
            argv[1:1] = ["-c", f"core.hooksPath={self.project.root / chosen}"]
        before = workspace.uncommitted_in(self.project, self.folder)
        if self.session:
            done = workspace.run_command(self.session, shlex.join(argv), _HOOK_MINUTES)
        else:
            place, variables = (self.project, self.folder), caller.environment()
            done = run_in_folder(*place, argv, variables, _HOOK_MINUTES * 60)
        made = set(workspace.uncommitted_in(self.project, self.folder)) - set(before)
        workspace.provide(self.project, self.folder, while_unchanged=[*made], always=[])
        if done.status != 0:
            progress.report(f"The post-checkout hook failed: {one_line(done.output, 500)}")

    def git(self, *args: str) -> str:
        """Run git where it may run what an agent has written, and return what it prints."""
        done = self.try_git(*args)
        if done.status != 0:
            message = f"git failed in {self.folder}: {done.output.strip()}"
            raise GitError("git_failed", message, "Mend what git names, then try again.")
        return done.output.removesuffix("\n")

    def try_git(self, *args: str) -> Finished:
        if self.policy:
            notes = self.session.kit if self.session else self.policy.temporary
            return confined_git(self.policy, args, notes)
        if self.session and not self.runs_here and (self.own / MARK).exists():
            return workspace.try_worktree_git(self.session, *args)
        if not self.runs_here and (self.own / MARK).exists():
            return Finished(1, "there is no sandbox to run git in.")
        return _plain_git(self.folder, *args)

    def _host_git(self, *args: str) -> str:
        pinned = (f"--git-dir={self.own}", f"--work-tree={self.folder}")
        return git(self.folder, *pinned, *args)

    def _share_keys_and_stores(self) -> None:
        common = common_folder(self.project)
        keys = own_folder(self.project, self.project.root) / "git-crypt"
        if keys.is_dir() and not os.path.lexists(self.own / "git-crypt"):
            # git-crypt looks in the worktree's own git folder.
            (self.own / "git-crypt").symlink_to(os.path.relpath(keys, self.own))
        if "filter.lfs.clean" in self.settings:
            (common / "lfs").mkdir(exist_ok=True)  # A sandbox can only open it if it exists.

    def _apply_filters(self, filters: set[str]) -> None:
        """Check out again the files that were written without their filter."""
        wanted = [f":(attr:{name.replace('.', '=', 1)})" for name in filters]
        names = self._host_git("ls-files", "-z", "--", *wanted).split("\0")[:-1]
        present = [name for name in names if (self.folder / name).is_file()]
        for start in range(0, len(present), 500):
            batch = present[start : start + 500]
            for name in batch:
                (self.folder / name).unlink()  # Git leaves alone a file that seems unchanged.
            self.git("checkout-index", "--force", "--index", "--", *batch)

    def _fill_submodule(self, path: str, commit: str, discard: bool) -> bool:
        """Fill one, unless the project lacks it too, and say whether it is now at `commit`."""
        folder, source = self.folder / path, submodules.source_of(self.project, path)
        if not source or not folder.is_dir() or folder.resolve() != self.folder.resolve() / path:
            return False
        populated = submodules.is_populated(self.folder, path)
        if discard:
            made = provided_files(self.project, self.folder) or ()  # By the setup.
            inside = (name.removeprefix(path) for name in made if name.startswith(f"{path}/"))
            kept = map("--exclude={}".format, inside)
            steps = [*_steps_to(source, commit, "--force"), ("clean", "--quiet", "-ffd", *kept)]
            if populated and self.runs_here and self._take_steps(path, steps):
                return True
            remove_folder(folder)
            folder.mkdir()
        if not any(folder.iterdir()):
            return self._clone_submodule(source, folder, commit)
        if not populated:
            return False
        head, given = (self.try_git("-C", path, "rev-parse", ref).output for ref in ("HEAD", GIVEN))
        if head != given or head.strip() == commit:
            return head.strip() == commit  # Where the agent has put it is the agent's work.
        if self.runs_here or not self.session:
            return self._take_steps(path, _steps_to(source, commit, "--no-force"))
        # A container sees the session's kit, and nothing of the project.
        with tempfile.TemporaryDirectory(dir=self.session.kit) as copy:
            submodules.clone(source, Path(copy))
            return self._take_steps(path, _steps_to(Path(copy), commit, "--no-force"))

    def _take_steps(self, path: str, steps: list[tuple[str, ...]]) -> bool:
        return all(self.try_git("-C", path, *step).status == 0 for step in steps)

    def _clone_submodule(self, source: Path, folder: Path, commit: str) -> bool:
        try:
            submodules.clone(source, folder)
            for step in _steps_to(source, commit, "--force"):
                git(folder, *step)
        except GitError as error:
            remove_folder(folder)
            folder.mkdir()
            fix = "Bring the main checkout's up to date:  git submodule update --init --recursive"
            cause = f"the submodule {source} cannot be checked out at {commit[:12]}"
            raise GitError("submodule_failed", f"{cause}: {error.message}", fix) from error
        return True

    def _share_pre_commit_environments(self) -> None:
        """Let pre-commit find the hooks that the user has installed, since it cannot clone any."""
        if not (self.folder / ".pre-commit-config.yaml").exists() or not self.policy:
            return
        variables = caller.environment()
        caches = variables.get("XDG_CACHE_HOME") or f"{variables.get('HOME')}/.cache"
        users = Path(variables.get("PRE_COMMIT_HOME") or f"{caches}/pre-commit") / "db.db"
        confined = self.policy.cache / "pre-commit"
        if users.is_file() and not confined.is_symlink():
            confined.mkdir(exist_ok=True)
            write_atomically(confined / users.name, users.read_bytes())


def _steps_to(source: Path, commit: str, force: str) -> list[tuple[str, ...]]:
    """List the git commands that take a submodule's clone to a commit."""
    quietly = ("--quiet", "--no-recurse-submodules")
    return [
        ("fetch", *quietly, "--no-tags", "--update-shallow", str(source), commit),
        ("checkout", *quietly, force, "--detach", commit),
        ("update-ref", GIVEN, commit),
    ]


def _plain_git(folder: Path, *args: str) -> Finished:
    done = run_git(folder, *args, ok=None)
    return Finished(
        done.returncode, os.fsdecode(done.stdout + (done.stderr if done.returncode else b""))
    )
