"""Random edits, checkpoints, restores and undos, against plain copies of the tree."""

import os
import random
import shutil
import subprocess
import time

import pytest

from gemba_tasks.checkpoints.capture import checkpoint_project
from gemba_tasks.checkpoints.health import verify
from gemba_tasks.checkpoints.retention import prune
from gemba_tasks.checkpoints.store import open_store
from gemba_tasks.checkpoints.writer import export
from gemba_tasks.core.errors import GembaError
from tests.checkpoints.helpers import (
    actions,
    await_tidying,
    collect_garbage,
    contents,
    refs_of,
    restore,
    spoil,
    take,
)

NAMES = ["a", "b", "c d", ":(top)", "é*", "new\nline", os.fsdecode(b"\xff"), "-n"]
BODIES = [b"", b"one\n", b"two\n", b"one\r\n", b"\0\xff"]
EDITS = [*["write"] * 3, "sly", "chmod", "link", "folder", "delete", "move", "hard", "git"]
SEEDS = range(int(os.environ.get("PYTEST_CHECKPOINT_SEEDS", 4)))


def clear(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def free_path(root, choose):
    *folders, name = choose.choices(NAMES[: choose.choice([2, 8])], k=choose.randint(1, 4))
    for folder in folders:
        root /= folder
        if root.is_symlink() or not root.is_dir():
            clear(root)
            root.mkdir()
    clear(root / name)
    return root / name


def edit(repo, choose):
    present = {repo.path / path: value for path, value in sorted(contents(repo.path).items())}
    files = [path for path, value in present.items() if value != "folder" and value[0] != "link"]
    some, file = choose.choice([*present] or [None]), choose.choice(files or [None])
    kind = choose.choice(EDITS)
    if kind == "sly" and file:
        was = file.stat()
        file.write_bytes(choose.randbytes(was.st_size))
        os.utime(file, ns=(was.st_atime_ns, was.st_mtime_ns))
    elif kind == "chmod" and file:
        file.chmod(file.stat().st_mode ^ 0o111)
    elif kind == "link":
        free_path(repo.path, choose).symlink_to(choose.choice(["a", "..", "nowhere"]))
    elif kind == "folder":
        free_path(repo.path, choose).mkdir()
    elif kind == "delete" and some:
        clear(some)
    elif kind == "move" and some:
        aside = some.rename(repo.path.parent / "aside")
        aside.rename(free_path(repo.path, choose))
    elif kind == "hard" and file:
        (repo.path.parent / "aside").hardlink_to(file)
        (repo.path.parent / "aside").rename(free_path(repo.path, choose))
    elif kind == "git":
        commands = ["add -A", "add -N .", "commit -qm x", "reset -q", "gc -q --prune=now"]
        command = ["git", "-c", "core.safecrlf=false", *choose.choice(commands).split()]
        subprocess.run(command, cwd=repo.path, capture_output=True)  # Its errors are not UTF-8.
    else:
        free_path(repo.path, choose).write_bytes(choose.choice(BODIES))


def state(repo):
    return contents(repo.path), repo.git("-c", "core.quotePath=true", "ls-files", "--stage")


@pytest.mark.parametrize("seed", SEEDS)
def test_every_checkpoint_restore_and_undo_is_exact(repo, tmp_path, seed):
    choose = random.Random(seed)
    repo.write({".git/info/attributes": "* text=auto\n"})
    taken, before_restore = [(take(repo), state(repo))], None
    for step in range(25):
        for _ in range(choose.randint(0, 6)):
            edit(repo, choose)
        if choose.random() < 0.3:
            time.sleep(0.04)  # Only a file older than a clock tick is trusted by its status.
        action = choose.choices(["turn", "manual", "restore", "undo"], [10, 1, 3, 2])[0]
        if action in ("turn", "manual"):
            taken.append((take(repo, action), state(repo)))
            export(repo.project, taken[-1][0].parts[0], tmp_path / f"export-{step}")
            assert contents(tmp_path / f"export-{step}") == taken[-1][1][0]
            continue
        undoing = action == "undo" and before_restore
        target, expected = ("undo", before_restore) if undoing else choose.choice(taken)
        before_restore = state(repo)
        restore(repo, target)
        assert state(repo) == expected
    prune(repo.project)
    assert verify(repo.project)["damaged"] == []


@pytest.mark.parametrize("seed", SEEDS)
def test_whatever_is_ignored_or_nested_a_restore_and_its_undo_lose_nothing(repo, seed):
    choose, taken = random.Random(seed), [take(repo)]
    for _ in range(8):
        for _ in range(choose.randint(1, 8)):
            edit(repo, choose)
        folders = [path for path, value in sorted(contents(repo.path).items()) if value == "folder"]
        folder = repo.path / choose.choice(["", *folders])
        clear(folder / ".gitignore")
        (folder / ".gitignore").write_text(choose.choice(["a", "b/", "*", "/a/b", "*\n!a", ""]))
        if choose.random() < 0.1:
            repo.git("init", "-q", folder)
        taken.append(take(repo, "turn"))
        before = contents(repo.path)
        asked = ["git", "ls-files", "--others", "--ignored", "--exclude-standard", "-z"]
        ignored = os.fsdecode(subprocess.check_output(asked, cwd=repo.path))
        deleted = actions(restore(repo, choose.choice([*taken, "HEAD"])))
        assert all(deleted.get(path) != "delete" for path in ignored.split("\0"))
        # Undo deletes no ignored file either, so one that the restore made can be in its way.
        untouched = restore(repo, "undo")["untouched"]
        blocked = {each["path"] for each in untouched if " in its " in each["reason"]}
        assert dict(before.items() - contents(repo.path).items()).keys() <= blocked


def edit_refs(repo, choose):
    name = choose.choice(["a", "b", "c"])
    commit = repo.git("commit-tree", "-m", str(choose.random()), "-p", "HEAD", "HEAD^{tree}")
    clear(repo.path / "README.md")
    repo.write({"README.md": str(choose.random())})
    commands = [f"branch -f {name} {commit}", f"tag -fam x t{name} {commit}", "stash -q"]
    commands += [f"branch -D {name}", f"tag -d t{name}", "stash drop -q", "commit -qam x"]
    repo.git(*choose.choice(commands).split(), check=False)


@pytest.mark.parametrize("seed", SEEDS)
def test_refs_come_back_and_a_damaged_store_never_costs_what_is_on_disk(repo, seed):
    def whole_state():
        return *state(repo), set(refs_of(repo))

    choose, taken = random.Random(seed), []
    for _ in range(5):
        for _ in range(3):
            edit(repo, choose)
            edit_refs(repo, choose)
        taken.append((checkpoint_project(repo.project, trigger="manual"), whole_state()))
        for _ in range(3):
            edit_refs(repo, choose)
        if choose.random() < 0.3:
            collect_garbage(repo)
        if is_harmed := choose.random() < 0.5:
            await_tidying()
            file = choose.choice(
                sorted(open_store(repo.project).packs.iterdir(), key=os.path.getmtime)
            )
            spoil(file, silently=choose.random() < 0.7, where=choose.random())
        before, (target, (files, index, refs)) = whole_state(), choose.choice(taken)
        try:
            restore(repo, target, whole_project=True, head=True)
        except GembaError as error:
            lost = [each["id"] for each in verify(repo.project)["damaged"]]
            assert (error.code, target.id in lost) == ("store_damaged", True), (is_harmed, error)
            assert whole_state() == before
            continue
        assert state(repo) == (files, index) and refs <= set(refs_of(repo))
        repo.git("fsck", "--connectivity-only")
        collect_garbage(repo)
        restore(repo, "undo")
        assert whole_state() == before
