"""Reading a change and commenting on it, and the way from a typed task to main."""

import pytest

from gemba_tasks.cli.cockpit import actions
from tests.cli.cockpit.piloting import at_cockpit
from tests.support.sessions import stage_session

pytestmark = pytest.mark.anyio
MARKUP = "[bold]x[@click=app.quit]y"
AGENT = """
if grep -q 'prices.txt:2: Too dear' "$GEMBA_PROMPT_FILE"; then price=4; else price=300; fi
printf 'cake 5\\ntea %s\\n' $price > prices.txt
"""


def stage_change(repo, files):
    start = repo.git("rev-parse", "HEAD")
    worktree = repo.path.with_name("worktree")
    repo.git("worktree", "add", "-q", "-b", "bead/app-1", str(worktree))
    branch = type(repo)(worktree)
    branch.commit(files)
    stage_session(repo, "app-1", worktree=worktree, base_commit=start, launches=1)
    return branch


async def test_a_large_change_is_read_to_its_end_a_file_at_a_time(repo):
    many = {f"many/{number:03}.txt": f"file {number}.\n" for number in range(300)}
    long = "".join(f"line {number}\n" for number in range(1, 100_001))
    odd = f"\x1b]0;title\x07{MARKUP}{'a' * 5000}the-last-word\n"
    stage_change(repo, {"a.txt": long, f"b\x1b{MARKUP}": odd, "c.bin": b"\0\1", **many})

    async with at_cockpit(repo) as operator:
        await operator.sees("d diff")
        await operator.press("d")
        await operator.sees("303 files changed", "a.txt · 1 of 303", "1 + line 1")
        await operator.press("end")
        await operator.sees("100000 + line 100000")
        await operator.press("right")
        await operator.sees(rf"b\x1b{MARKUP} · 2 of 303", rf"\x1b]0;title\x07{MARKUP}")
        assert operator.screen.replace("\n", "").isprintable()
        await operator.press("end")
        await operator.until(lambda: "the-last-word" in operator.words.replace(" ", ""))
        await operator.press("n")
        await operator.sees("Binary files")
        await operator.press("tab", "end")
        await operator.sees("303 of 303", "+ file 299.")


async def test_a_comment_outlives_the_cockpit_a_refusal_and_its_own_line(repo):
    branch = stage_change(repo, {"a.txt": "one\n", "prices.txt": "cake 5\ntea 300\n"})

    async with at_cockpit(repo) as operator:
        await operator.sees("d diff")
        await operator.press("d")
        await operator.sees("+ one")
        await operator.press("right")
        await operator.sees("tea 300")
        await operator.press("end", "c")
        await operator.sees("Comment on prices.txt:2")
        await operator.press(*"Too dear", "escape")
        await operator.sees("2 + tea 300 ✎ ┃ Too dear", "1 comment unsent")
        await operator.press("v", "enter")
        await operator.sees('there is no bead "app-1"', "prices.txt:2: Too dear")

    branch.git("rm", "-q", "prices.txt")
    branch.git("commit", "-qm", "Drop the prices")
    async with at_cockpit(repo) as operator:
        await operator.sees("d diff")
        await operator.press("d")
        await operator.sees("prices.txt:2: Too dear", "(The line was: tea 300)", "+ one")
        await operator.press("c", *["backspace"] * 8, "enter")
        await operator.sees_no("Too dear")
        assert not actions.comments_on(operator.app.board.selected).read()


@pytest.mark.slow
async def test_a_typed_task_is_reviewed_revised_published_and_merged(repo, service, tmp_path):
    repo.add_agent("idle", "true")
    repo.add_agent("pricer", AGENT)
    repo.configure('[verify]\ncommand = "test -f prices.txt"')
    remote = tmp_path / "remote.git"

    async with at_cockpit(repo) as operator:
        await operator.sees("n new task")
        await operator.press("n", *"Set the prices")
        await operator.sees("● idle ○ pricer")
        await operator.press("tab", "enter")
        await operator.sees("unmerged pricer", "m merge")
        bead = operator.app.board.selected.id
        await operator.press("u")
        await operator.sees("Cannot publish: the repository has no remote.")

        await operator.press("d")
        await operator.sees("2 + tea 300")
        await operator.press("end", "c", *"Too dear", "enter", "v", "enter")
        await operator.sees("gets the feedback")
        await operator.sees_no("unsent")
        await operator.press("escape")
        await operator.sees(f"{bead} \N{MULTIPLICATION SIGN}2 unmerged", "m merge")

        repo.git("init", "-q", "--bare", str(remote))
        repo.git("remote", "add", "origin", str(remote))
        await operator.press("u")
        await operator.sees(f"bead/{bead} is pushed to origin", "● pull request")
        await operator.press("tab", "tab", "tab", "y")
        await operator.sees(f"Pushed bead/{bead}.")
        assert repo.git("-C", str(remote), "show", f"bead/{bead}:prices.txt").endswith("tea 4")

        await operator.press("m")
        await operator.sees("goes into main", "1 file changed", "y merge")
        await operator.press("enter", "escape")
        assert not (repo.path / "prices.txt").exists()
        await operator.press("m")
        await operator.sees("y merge")
        await operator.press("y")
        await operator.sees("gemba rollback")
        await operator.sees_no("m merge")

    assert repo.git("show", "main:prices.txt") == "cake 5\ntea 4"
    assert [each["title"] for each in repo.gemba("beads", "list")] == ["Set the prices"]
