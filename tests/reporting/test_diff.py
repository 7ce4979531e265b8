"""`gemba diff`, wherever the work is."""

import os
import shutil

from gemba_tasks.ledger import revisions
from gemba_tasks.work import change
from tests.support.repo import Repo


def paths(repo, *words):
    return {each["path"]: each["action"] for each in repo.gemba("diff", *words)["files"]}


def test_a_live_agents_uncommitted_work_is_shown_and_nothing_is_written(shop, repo):
    repo.commit(
        {"tea.txt": "tea 3\n", "old.txt": "a\nb\nc\n", "gone/file": "x", ".gitignore": "*.o"}
    )
    repo.write({".worktreeinclude": ".env\n", ".env": "KEY=hidden\n"})
    (repo.path / ".git/info/exclude").write_text(".env\n")
    work = Repo(shop.start("a", {"committed.txt": "1\n"}, epic=None).worktree)
    work.git("mv", "old.txt", "new.txt")
    shutil.rmtree(work.path / "gone")
    (work.path / "gone").symlink_to(repo.path / "gone")
    work.write({"tea.txt": "tea 300\n", "é :*\n.txt": "odd\n", "built.o": "", "pic.png": b"\0\1"})
    work.write(
        {"colour.txt": b"\x1b]0;title\x07\x1b[31mred \xff\r\n", "huge.log": "x\n" * 3_000_000}
    )
    os.mkfifo(work.path / "pipe")
    before = work.git("status", "--short"), repo.git("count-objects")

    shown, text = repo.gemba("diff", "a"), repo.run("diff", "A").stdout

    created = ("committed.txt", "é :*\n.txt", "pic.png", "colour.txt", "huge.log", "gone")
    assert {each["path"]: each["action"] for each in shown["files"]} == {
        **dict.fromkeys(created, "create"),
        "tea.txt": "modify",
        "new.txt": "rename",
        "gone/file": "delete",
    }
    assert shown["uncommitted"] and "-tea 3\n+tea 300\n" in shown["patch"] and "+odd" in text
    assert "\x1b" not in text and r"+\x1b]0;title\x07\x1b[31mred" in text
    assert "b/pic.png differ" in text and "Too large to show: huge.log (6 MB)" in text
    assert (work.git("status", "--short"), repo.git("count-objects")) == before
    assert "committed.txt" not in repo.run("diff", "a", "./tea.txt").stdout
    assert "@@" not in repo.run("diff", "a", "--stat").stdout
    assert repo.refused("diff", "a", "README.md")["code"] == "path_unchanged"
    assert repo.refused("diff", "e")["code"] == "no_change_yet"


def test_landed_work_is_shown_alone_after_a_merge_into_a_main_that_moved(shop, repo):
    sessions = [shop.start(name, {f"{name}.txt": name}) for name in "ab"]
    for session in shop.land(*sessions):
        assert not shop.close(session).worktree.exists()
    repo.commit({"mine.txt": "mine"})
    assert paths(repo, "e") == {"a.txt": "create", "b.txt": "create"}

    repo.git("merge", "--no-edit", "epic/e")
    repo.git("branch", "-D", "epic/e", "bead/a", "bead/b")
    assert paths(repo, "b") == {"b.txt": "create"}
    assert paths(repo, "e") == {"a.txt": "create", "b.txt": "create"}


def test_a_bead_that_took_main_in_and_was_merged_and_cleaned_keeps_its_own_diff(shop, repo):
    session = shop.start("a", {"a.txt": "a"}, epic=None)
    repo.commit({"mine.txt": "mine"})
    Repo(session.worktree).git("merge", "--no-edit", "main")
    shop.hand_in(session)
    shop.close(session)
    repo.git("merge", "--no-ff", "--no-edit", "bead/a")
    repo.gemba("clean", "--branches")
    assert not repo.git("branch", "--list", "bead/a")
    assert paths(repo, "a") == {"a.txt": "create"}


def test_a_bead_that_was_told_to_merge_main_shows_only_the_conflict_it_resolved(shop, repo):
    shop.close(*shop.land(shop.start("a", {"README.md": "Theirs\n"})))
    main = repo.commit({"README.md": "Mine\n", "mine.txt": "mine"})
    revisions.record(repo.project, revisions.Revision("key", "fix", "e", "", to_merge=main))
    session = shop.start("fix")
    Repo(session.worktree).git("merge", "main", check=False)
    Repo(session.worktree).write({"README.md": "Both\n"})
    Repo(session.worktree).git("commit", "-am", "Resolve")
    shop.close(*shop.land(session))

    assert paths(repo, "fix") == paths(repo, "e") == {"README.md": "modify"}
    assert "-Mine\n+Both\n" in repo.gemba("diff", "e")["patch"]


def test_a_patch_stops_at_its_limit_and_the_rest_is_read_by_file(shop, repo, monkeypatch):
    files = {f"{name}.txt": f"{name * 700_000}\n" for name in "ab"}
    shop.start("a", files | {"big.txt": "x" * 5_000_000}, epic=None)
    monkeypatch.setattr(change, "LARGEST_PATCH_MB", 1)
    found = change.change_of(repo.project, "a")
    assert found.patch().endswith("show: b.txt (+1 -0)\nToo large to show: big.txt (5 MB)\n")
    assert "+aaa" in found.patch() and "+bbb" in found.patch("b.txt")
