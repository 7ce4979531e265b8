import pytest

from gemba_tasks.work.flags import Change, flags_for
from tests.support.repo import Repo
from tests.support.sessions import force


@pytest.mark.parametrize(
    ("change", "command", "flags"),
    [
        (Change("tests/test_a.py", "D", ["x"]), "", {"deleted tests"}),
        (Change("a_test.go", "M", [], ["\tt.Skip()"]), "", {"skipped tests"}),
        (Change("tests/a.py", "M", [], ["@pytest.mark.skip"]), "", {"skipped tests"}),
        (Change("src/lib.rs", "M", [], ["#[ignore]"]), "", {"skipped tests"}),
        (Change("a.spec.ts", "M", ["toBe(1)"], ["toBe(2)"]), "", {"changed existing tests"}),
        (Change("src/lib.rs", "M", ["#[test]"]), "", {"changed existing tests"}),
        (Change(".gemba/config.toml", "A"), "", {"changed Gemba's settings"}),
        (Change("ci/run.sh", "M", ["x"]), "./ci/run.sh", {"changed what the check runs"}),
        (Change("Makefile", "M", ["\tpytest"]), "make test", {"changed what the check runs"}),
        (Change("conftest.py", "A"), "pytest", {"changed what the check runs"}),
        (Change("package.json", "M", ['"test": "x"']), "npm t", {"changed what the check runs"}),
        (Change("package.json", "M", [], ['"left-pad": "1"']), "npm test", set()),
        (Change("tests/test_a.py", "M", [], ["def test_more():"]), "pytest", set()),
        (Change("tests/test_new.py", "A", [], ["@pytest.mark.skipif(x)"]), "pytest", set()),
        (Change("src/latest.py", "M", ["x"], ["skip = 1"]), "pytest", set()),
    ],
)
def test_what_is_flagged(change, command, flags):
    assert set(flags_for([change], command)) == flags


def test_a_bead_is_flagged_for_its_own_last_changes_only(shop, repo):
    repo.commit({"tests/test_a.py": "assert 1\n", "tests/test b.py": "assert 2\n"})
    shop.check("test ! -e bad")
    first = shop.start("a", {"tests/test b.py": "pass\n"})
    second = shop.start("b", {"tests/test_a.py": "", "bad": ""})
    shop.land(first, second)
    assert shop.flags(first) == "Flag: it changed existing tests: tests/test b.py"
    assert "tests/test_a.py" in shop.flags(second)
    assert "a: it changed existing tests: tests/test b.py" in repo.run("show", "e").stdout
    assert list(repo.gemba("show", "e")["flags"]) == ["a"]

    side = Repo(second.worktree)
    side.git("reset", "--hard", "epic/e")
    side.commit({"b": ""})
    assert shop.land(second)[0].accepted and shop.flags(second) == ""


def test_work_that_a_live_agent_never_called_done_is_flagged(shop):
    session = force(shop.start("a", {"half": ""}), process="running")
    assert shop.land(session)[0].accepted and "never said it was done" in shop.flags(session)
