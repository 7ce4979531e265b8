from tests.support.repo import Repo


def test_add_starts_the_file_and_the_other_commands_read_it(repo):
    assert "gemba beads add" in repo.run("beads", "ready").stdout
    epic = repo.gemba("beads", "add", "Ship", "--type", "epic")["id"]
    first = repo.gemba("beads", "add", "Build", "--parent", epic, "-p", "P0", "-l", "a,b")
    options = ["--parent", epic, "--blocked-by", first["id"], "-d", "- a list"]
    second = repo.gemba("beads", "add", "Red \x1b[31malert", *options)

    assert epic.startswith("app-")
    assert (first["id"], first["priority"], first["labels"]) == (f"{epic}.1", 0, ["a", "b"])
    assert [bead["id"] for bead in repo.gemba("beads", "ready")] == [first["id"], epic]
    assert "blocked  Red alert" in repo.run("beads", "list").stdout
    shown = repo.run("beads", "show", second["id"]).stdout
    assert f"{first['id']} (open)  Build" in shown
    assert "- a list" in shown
    assert repo.refused("beads", "show", "nope")["code"] == "unknown_bead"
    assert repo.git("status", "--short", "-uall") == "?? .beads/issues.jsonl"


def test_a_worktree_uses_the_main_checkouts_beads(repo, tmp_path):
    repo.commit({".beads/issues.jsonl": '{"id": "app-1", "title": "Committed"}\n'})
    repo.git("worktree", "add", "-q", str(tmp_path / "side"))
    side = Repo(tmp_path / "side")
    adding = [side.start("beads", "add", f"Bead {number}") for number in range(4)]
    assert [process.communicate()[1] for process in adding] == [""] * 4
    assert len(repo.gemba("beads", "list")) == 5
    assert side.git("status", "--short") == ""
