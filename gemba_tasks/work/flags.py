"""Changes that a passing check says nothing about, since they change the check itself."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from gemba_tasks.core.settings import Settings
from gemba_tasks.ledger import database, evidence, revisions
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.scm.epic_branches import listed
from gemba_tasks.scm.git import git
from gemba_tasks.scm.merges import commit_tree, merged_in, try_merge

_TEST = re.compile(
    r"(^|/)(tests?|specs?|__tests__|__snapshots__|testdata|e2e)/"
    r"|(^|/)(test_[^/]*|tests?\.\w+)$|[._-](test|spec)s?\.\w+$|[a-z]Tests?\.\w+$"
)
_SKIP = re.compile(
    r"\b(mark|unittest|pytest)\.(skip|xfail|expectedFailure|importorskip)|@skip|\.skipTest\("
    r"|\b(it|test|describe|context)\.(skip|only|todo|failing)\b|\b[xf](it|describe)\(|\bxtest\("
    r"|\bt\.Skip|#\[ignore|@(Disabled|Ignore)\b|^\s*(skip|pending)\b"
)
# A test that lives beside the code, as in Rust.
_INLINE_TEST = re.compile(r"#\[(\w+::)?test\b|^\s*(async )?def test_|^func Test")
_RUNNER_FILE = re.compile(
    r"(^|/)(conftest\.py|pytest\.ini|tox\.ini|noxfile\.py|\.coveragerc|\.mocharc.*|phpunit\.xml.*"
    r"|(jest|vitest|playwright|karma)\.conf(ig)?\..*|\.pre-commit-config\.yaml)$"
)
# A program in the command, the files that tell it what to run, and the lines there that matter.
_RECIPES = (
    (r"make", r"(GNUm|M|m)akefile|.*\.mk", r""),
    (r"just", r"\.?[jJ]ustfile", r""),
    (r"npm|pnpm|yarn|bun", r"package\.json", r'"((pre|post)?(test|check|lint)[^"]*|jest)"\s*:'),
    (r".*", r"pyproject\.toml|setup\.cfg", r"pytest[.:\]]|addopts|testpaths|python_files"),
)


@dataclass(frozen=True)
class Change:
    path: str
    status: str
    """`A`, `D` or `M`."""
    removed: Sequence[str] = ()
    added: Sequence[str] = ()


def flags_for(changes: Sequence[Change], command: str) -> dict[str, str]:
    """Word each kind of change that a person should look at, by the flag's name."""
    tests = [each for each in changes if _is_test(each) and each.status != "A"]
    found = {
        "deleted tests": [each for each in tests if each.status == "D"],
        "skipped tests": [each for each in changes if _skips(each)],
        "changed existing tests": [each for each in tests if each.status != "D" and each.removed],
        "changed Gemba's settings": [each for each in changes if each.path.startswith(".gemba/")],
        "changed what the check runs": [each for each in changes if _is_run(each, command)],
    }
    return {
        name: f"it {name}: {listed([each.path for each in which])}"
        for name, which in found.items()
        if which
    }


def record_flags(session: Session, commit: str, settings: Settings) -> None:
    """Flag the bead's own changes in its evidence, in place of those of its last hand-in."""
    root, start = session.project.root, evidence.fork_point(session, commit)
    asked = revisions.commits_to_merge(session.project, session.bead, done=True)
    for merged in merged_in(root, start, commit, asked):
        merge = try_merge(root, start, merged)
        start = commit_tree(root, merge.tree, merge.parents, "What the bead did not write")
    changes = list(_changes(session, start, commit))
    with database.transaction(session.project):
        evidence.unflag(session, "diff:")
        for name, text in flags_for(changes, settings.verify.command or "").items():
            evidence.flag(session, f"diff:{name}", text)


def _changes(session: Session, old: str, new: str) -> Iterator[Change]:
    root, compare = session.project.root, ("diff-tree", "-r", "--no-renames")
    fields = git(root, *compare, "-z", "--name-status", old, new).split("\0")
    patches = iter(re.split(r"(?m)^diff --git ", git(root, *compare, "-p", "-U0", old, new))[1:])
    for status, path in zip(fields[::2], fields[1::2], strict=False):
        # Git shows a change of type as a removal and an addition.
        patch = next(patches, "") + (next(patches, "") if status == "T" else "")
        lines = patch.partition("\n@@")[2].split("\n")
        removed, added = ([each[1:] for each in lines if each[:1] == sign] for sign in "-+")
        binary = ["(binary)"] if "\nBinary files " in patch.partition("\n@@")[0] else []
        yield Change(path, status, [each for each in removed if each.strip()] or binary, added)


def _is_test(change: Change) -> bool:
    return bool(_TEST.search(change.path)) or any(map(_INLINE_TEST.search, change.removed))


def _skips(change: Change) -> bool:
    in_tests = _is_test(change) or change.path.endswith(".rs")
    return in_tests and change.status != "A" and any(map(_SKIP.search, change.added))


def _is_run(change: Change, command: str) -> bool:
    if not command:
        return False
    words = {str(PurePosixPath(word)) for word in re.split(r"""[\s;&|()<>="']+""", command)}
    is_new_test = change.status == "A" and _is_test(change)
    if (change.path in words and not is_new_test) or _RUNNER_FILE.search(change.path):
        return True
    lines = [*change.removed, *change.added]
    return any(
        any(re.fullmatch(programs, word) for word in words)
        and re.fullmatch(files, PurePosixPath(change.path).name)
        and any(re.search(telling, line) for line in lines)
        for programs, files, telling in _RECIPES
    )
