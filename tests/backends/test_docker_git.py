"""A container commits in a git folder of its own, and the host takes only checked data from it."""

import shutil

import pytest

from gemba_tasks.backends.docker.layout import container_folder
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.locks import locked
from tests.support.repo import Repo
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

COMMIT = 'commit() { echo "$1" > "$1"; git add "$1"; git commit -qm "$1"; }; '


def subjects(repo, revision="bead/app-1"):
    return repo.git("log", "--format=%s", revision).split("\n")


def kept(repo):
    listing = repo.git("for-each-ref", "--format=%(subject)", "refs/gemba/kept")
    return sorted(subject.split()[0] for subject in listing.splitlines())


def test_the_host_sees_what_is_staged_committed_amended_and_repacked(sandbox, repo):
    agent = sandbox.session()
    agent.sh(COMMIT + "commit one; git commit --amend -qm uno; git gc -q; commit two")
    assert subjects(repo) == ["two", "uno", "Start"]

    staging = "echo staged > 'é x'; git add .; echo later > 'é x'; git mv one three; echo > new"
    inside = agent.sh(f"{staging}; git status --porcelain")
    assert agent.host.git("status", "--porcelain") == inside

    shutil.rmtree(container_folder(agent.session) / "git")
    assert agent.host.git("show", ":é x") == "staged"
    repo.git("fsck", "--full", "--strict")


def test_a_commit_reaches_the_branch_with_nobody_asking_and_outlives_a_kill(
    sandbox, repo, docker_engine
):
    agent = sandbox.session()
    script = "commit one; read _; commit two; touch $(git rev-parse --git-dir)/index.lock; echo up"
    handle = agent.launch(f"{COMMIT}{script}; sleep 1000")
    wait_for(lambda: subjects(repo)[0] == "one")
    agent.press("Enter")
    agent.shows("up")
    docker_engine.client.api.remove_container(handle.container_id, force=True)
    assert agent.ending().status in (None, 137)
    assert subjects(repo) == ["two", "one", "Start"]
    agent.sh(COMMIT + "commit three")


def test_other_branches_can_be_read_and_commits_off_the_branch_are_kept_apart(sandbox, repo):
    agent = sandbox.session()
    main = repo.commit({"later.txt": "later\n"}, "Later")
    agent.sh(
        COMMIT + "git switch -q main; commit on-main; git tag v9; git switch -q bead/app-1;"
        "echo x >> README.md; git stash -q; git switch -q --detach; commit detached"
    )
    assert repo.git("rev-parse", "main") == main
    assert (subjects(repo), repo.git("tag"), repo.git("stash", "list")) == (["Start"], "", "")
    assert kept(repo) == ["WIP", "detached", "on-main"]
    agent.sh(COMMIT + "commit further")
    assert kept(repo) == ["WIP", "further", "on-main"]
    agent.sh("git switch -q bead/app-1; git merge -q main")
    assert kept(repo) == ["WIP", "further"]


def test_when_both_sides_commit_the_hosts_holds_and_nothing_is_lost(sandbox, repo):
    agent = sandbox.session()
    agent.launch(COMMIT + "echo up; read _; commit inside")
    agent.shows("up")
    # Held, so that no sync comes between the two commits.
    with locked(container_folder(agent.session) / "sync.lock"):
        agent.host.commit({"outside": "outside\n"}, "outside")
        agent.press("Enter")
        wait_for((container_folder(agent.session) / "ending.json").exists)
    agent.ending()
    assert (subjects(repo), kept(repo)) == (["outside", "Start"], ["inside"])
    assert agent.sh("git log -1 --format=%s; git status --porcelain") == "outside\n?? inside"


def test_a_conflicted_merge_shows_on_the_host_and_can_be_finished_on_either_side(sandbox, repo):
    agent = sandbox.session()
    theirs = repo.commit({"README.md": "theirs\n"})
    agent.sh(f"echo ours > README.md; git commit -qam ours; git merge {theirs}", status=1)
    assert agent.host.git("status", "--porcelain") == "UU README.md"
    agent.host.commit({"README.md": "both\n"}, "Merged")
    assert repo.git("rev-parse", "bead/app-1^2") == theirs
    assert agent.sh("git status --porcelain; git rev-parse -q --verify MERGE_HEAD || :") == ""


@pytest.mark.parametrize(
    "damage",
    [
        "echo 1234567890123456789012345678901234567890 > $G/refs/heads/bead/app-1",
        "commit one; rm -f $(file HEAD:one)",
        "commit one; commit two; cp -f $(file HEAD:one) $(file HEAD:two)",
    ],
    ids=["unknown commit", "missing file", "wrong content"],
)
def test_damaged_history_is_refused_and_the_branch_stays(sandbox, repo, damage):
    agent = sandbox.session()
    helpers = (
        'G=$(git rev-parse --git-dir); file() { git rev-parse $1 | sed "s,..,$G/objects/&/,"; }'
    )
    with pytest.raises(GembaError, match="fails git's checks"):
        agent.sh(f"{COMMIT}{helpers}; {damage}")
    assert subjects(repo) == ["Start"]
    repo.git("fsck", "--full")


def test_links_and_pipes_in_the_private_folder_are_never_followed(sandbox, repo, tmp_path):
    (outside := tmp_path / "outside").write_text("mine")
    agent = sandbox.session()
    agent.sh(
        f"cd $(git rev-parse --git-dir); ln -sf {outside} index; mkfifo refs/heads/pipe;"
        f"ln -sf {outside} refs/heads/bead/app-1; ln -s {tmp_path} objects/ab"
    )
    agent.host.commit({"file": "content\n"}, "On the host")
    assert agent.sh("git log -1 --format=%s; git status --porcelain") == "On the host"
    assert outside.read_text() == "mine"


def test_the_users_ignore_rules_hold_and_filtered_files_are_never_stored_raw(
    sandbox, repo, tmp_path
):
    (tmp_path / "ignore").write_text(".env\n")
    repo.git("config", "core.excludesFile", tmp_path / "ignore")
    for key, value in {"clean": "rev", "smudge": "rev", "required": "true"}.items():
        repo.git("config", f"filter.crypt.{key}", value)
    repo.commit({".gitattributes": "*.key filter=crypt\n", "a.key": "plain\n"})
    agent = sandbox.session()
    agent.sh("echo x > .env; echo x > work; git add -A; git commit -qm work")
    assert repo.git("show", "--name-only", "--format=", "bead/app-1") == "work"
    merged = repo.commit({"a.key": "changed\n"})
    assert agent.sh(f"git merge -q {merged}; touch -d 2037-01-01 a.key; git status -s") == ""
    refusal = agent.sh("echo more >> a.key; touch -d 2037-01-01 a.key; git add -A", status=128)
    assert "a.key needs a git filter" in refusal


@pytest.mark.parametrize("options", [("--depth=1",), ("--shared",), ()], ids=str)
def test_shallow_borrowing_and_sha256_repositories_work(sandbox, repo, tmp_path, options):
    sandbox.repo = clone = Repo(tmp_path / "clone")
    if options:
        repo.commit({"second": "2\n"})
        source = f"file://{repo.path}" if "--depth=1" in options else repo.path
        repo.git("clone", "-q", *options, source, clone.path)
    else:
        repo.git("init", "-q", "-b", "main", "--object-format=sha256", clone.path)
        clone.commit({"first": "1\n"})
    clone.git("config", "core.splitIndex", "true")
    agent = sandbox.session()
    assert agent.sh(COMMIT + "commit one; git log > /dev/null; git status --porcelain") == ""
    assert (subjects(clone)[0], agent.host.git("status", "--porcelain")) == ("one", "")
