"""The kinds of repository that people have, each made with the real tools."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support import tools
from tests.support.repo import Repo

# Each hook manager runs this before a commit.
GUARD = "#!/bin/sh\n! git diff --cached | grep -q '^+.*FORBIDDEN'\n"
HOOK_RUNS = """echo FORBIDDEN > secret; git add secret
if git commit -qm Secret; then exit 1; fi; git rm -qf secret"""


@dataclass
class Kind:
    repo: Repo
    has: str = "true"
    """A script that passes only in a checkout that is as its owner has it."""
    does: str = "true"
    """More for an agent to do there."""
    leaves: str = "true"
    """A script that passes where the agent's commit is checked out."""


def run(repo, *command):
    variables = os.environ | repo.env
    done = subprocess.run(command, cwd=repo.path, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def passes(folder, script):
    return subprocess.run(["sh", "-ec", script], cwd=folder).returncode == 0


def add_submodule(repo, source, path):
    repo.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", str(source.path), path)
    repo.git("commit", "-qm", f"Add {path}")


def submodules(folder):
    """They nest, and their remotes are gone, as they are to a machine with no network."""
    repo, tiles, glaze = (Repo.create(folder / name) for name in ("app", "tiles", "glaze"))
    tiles.commit({"colour": "red\n"})
    add_submodule(tiles, glaze, "glaze")
    add_submodule(repo, tiles, "ext/tiles")
    repo.git("-c", "protocol.file.allow=always", "submodule", "update", "--init", "--recursive")
    for source in (tiles, glaze):
        shutil.rmtree(source.path)
    return Kind(
        repo,
        has="test -f ext/tiles/colour && test -f ext/tiles/glaze/README.md",
        does="cd ext/tiles; echo blue > colour; git commit -qam Blue; echo matt > glaze/finish",
        leaves="grep -q blue ext/tiles/colour && grep -q matt ext/tiles/glaze/finish",
    )


def husky(folder):
    repo = Repo.create(folder / "app")
    repo.commit({".husky/pre-commit": GUARD})
    run(repo, tools.require("node"), tools.require("husky"))
    return Kind(repo, has="test -x .husky/_/pre-commit", does=HOOK_RUNS)


def lefthook(folder):
    repo = Repo.create(folder / "app")
    jobs = "pre-commit:\n  jobs:\n    - run: sh guard.sh\n"
    repo.commit({"guard.sh": GUARD, "lefthook.yml": jobs})
    run(repo, tools.require("node"), tools.require("lefthook"), "install")
    return Kind(repo, does=HOOK_RUNS)


def pre_commit(folder):
    """Its hook comes from a repository that can no longer be cloned."""
    repo, hooks = Repo.create(folder / "app"), Repo.create(folder / "hooks")
    hook = "- {id: guard, name: guard, entry: guard.sh, language: script}\n"
    hooks.write({"guard.sh": GUARD})
    (hooks.path / "guard.sh").chmod(0o755)
    release = hooks.commit({"guard.sh": GUARD, ".pre-commit-hooks.yaml": hook})
    wanted = f"repos:\n- repo: {hooks.path}\n  rev: {release}\n  hooks:\n  - id: guard\n"
    repo.commit({".pre-commit-config.yaml": wanted})
    run(repo, sys.executable, "-m", "pre_commit", "install", "--install-hooks")
    shutil.rmtree(hooks.path)
    return Kind(repo, does=HOOK_RUNS)


def hooks_outside(folder):
    """`core.hooksPath` is relative, and so misses in a worktree. One hook makes a file."""
    repo = Repo.create(folder / "app")
    made = '#!/bin/sh\necho "$3" > checked-out\n'
    repo.write({".git/shared/pre-commit": GUARD, ".git/shared/post-checkout": made})
    for hook in (repo.path / ".git/shared").iterdir():
        hook.chmod(0o755)
    repo.git("config", "core.hooksPath", ".git/shared")
    return Kind(repo, has="grep -q 1 checked-out", does=HOOK_RUNS)


def git_crypt(folder):
    repo = Repo.create(folder / "app")
    run(repo, tools.require("git-crypt"), "init")
    repo.commit({".gitattributes": "vault* filter=git-crypt\n", "vault": "plain\n"})
    return Kind(
        repo,
        has="grep -q plain vault",
        does="echo plainer > vault2",
        leaves="grep -q plainer vault2 && git cat-file blob HEAD:vault2 | grep -aq GITCRYPT",
    )


def own_filter(folder):
    """The filter is a file of the repository, so only confined commands may run it."""
    repo = Repo.create(folder / "app")
    for way in ("clean", "smudge"):
        repo.git("config", f"filter.flip.{way}", "sh flip.sh")
    repo.commit({"flip.sh": "tr a-z n-za-m\n"})
    repo.commit({".gitattributes": "vault filter=flip\n", "vault": "plain\n"})
    return Kind(repo, has="grep -q plain vault")


def lfs(folder):
    repo = Repo.create(folder / "app")
    run(repo, tools.require("git-lfs"), "install", "--local")
    repo.commit({".gitattributes": "*.bin filter=lfs -text\n", "old.bin": "heavy\n"})
    return Kind(
        repo,
        has="grep -q heavy old.bin",
        does="echo heavier > new.bin",
        leaves="grep -q heavier new.bin && git cat-file blob HEAD:new.bin | grep -q git-lfs",
    )


def sparse_and_partial(folder):
    origin = Repo.create(folder / "origin")
    origin.commit({"near/file": "near\n", "far/file": "far\n"})
    origin.git("config", "uploadpack.allowFilter", "true")
    origin.git("clone", "-q", "--sparse", "--filter=blob:none", f"file://{origin.path}", "../app")
    repo = Repo(folder / "app")
    repo.git("sparse-checkout", "set", "near")
    return Kind(repo, has="test -f near/file && test ! -e far", leaves="git rev-parse HEAD:far")


def initialised_with(folder, option):
    (folder / "app").mkdir()
    repo = Repo(folder / "app")
    repo.git("init", "-q", "-b", "main", option)
    repo.commit({"README.md": "A sample project.\n"})
    return Kind(repo)


def sha256(folder):
    return initialised_with(folder, "--object-format=sha256")


def reftable(folder):
    """Git has had it since 2.45."""
    return initialised_with(folder, "--ref-format=reftable")


def bare(folder):
    origin = Repo.create(folder / "origin")
    origin.git("clone", "-q", "--bare", ".", "../shop/.bare")
    shop = Repo(folder / "shop")
    shop.write({".git": "gitdir: ./.bare\n"})
    shop.git("worktree", "add", "-q", "-b", "feature", "feature")
    shop.git("worktree", "add", "-q", "main", "main")
    return Kind(Repo(shop.path / "main"))


def monorepo(folder):
    repo = Repo.create(folder / "app")
    repo.commit({"services/api/README.md": "The API.\n"})
    return Kind(Repo(Path(repo.path, "services/api")))
