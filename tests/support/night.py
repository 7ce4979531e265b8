"""A whole night on a real project: `gemba init`, an epic of six beads, and nobody answering."""

import os
import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

from gemba_tasks.ledger import turns
from gemba_tasks.ledger.escalations import open_escalations
from gemba_tasks.ledger.sessions import find_session
from tests.support import tools
from tests.support.model_script import Say, Shell, Write
from tests.support.repo import Repo
from tests.support.waiting import wait_for

PROJECTS = tools.TOOLS / "projects"
BLOCKERS = {"a": "", "b": "", "c": "", "d": "a", "e": "bc", "f": "de"}
DONE = Shell("gemba-state bead-done")


@dataclass(frozen=True)
class Sample:
    """A project, and how a model would add a module and its test there. `@` is the bead."""

    archive: str
    ignored: str
    """Its repository's ignore rules, which the archive lacks."""
    readme: str
    module: str
    code: str
    test_file: str
    test: str
    run_tests: str
    install: str


PYTHON = Sample(
    archive="cachetools-*.tar.gz",
    ignored="*.egg-info\n__pycache__\n",
    readme="README.rst",
    module="src/cachetools/night_@.py",
    code="VALUE = '@'",
    test_file="tests/test_night_@.py",
    test="from cachetools.night_@ import VALUE\n\n\ndef test_value():\n    assert VALUE == '@'",
    run_tests="python -m pytest -q tests/test_night_*",
    install="pip install -q -e .",
)
NPM = Sample(
    archive="json-stable-stringify-*.tgz",
    ignored="node_modules\n",
    readme="readme.markdown",
    module="night_@.js",
    code="module.exports = '@';",
    test_file="test/night_@.js",
    test="require('tape')('@', t => { t.equal(require('../night_@'), '@'); t.end(); });",
    run_tests="npm test",
    install="npm install --no-package-lock --no-audit",
)


def checkout_of(sample, folder):
    """Unpack the project as a repository whose installers use only what was downloaded."""
    if not (PROJECTS / "installed").exists():
        tools.missing("the folder of sample projects")
    with tarfile.open(next(PROJECTS.glob(sample.archive))) as archive:
        archive.extractall(folder / "unpacked", filter="data")
    repo = Repo(next((folder / "unpacked").iterdir()).rename(folder / "app").resolve())
    repo.write({".gitignore": sample.ignored})
    repo.git("init", "-q", "-b", "main")
    repo.git("add", "-A")
    repo.git("commit", "-q", "-m", "Import the release")
    repo.env = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(PROJECTS / "wheels")}
    repo.env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_COMPILE": "0"}
    repo.env |= {"npm_config_offline": "true", "npm_config_update_notifier": "false"}
    repo.env |= {"npm_config_registry": (PROJECTS / "npm-registry").read_text().strip()}
    shutil.copytree(PROJECTS / "npm-cache", repo.project.state / "cache/npm")
    return repo


def pass_the_night(repo, sample, model, *options):
    """`repo.env` already names the agent's home. Nothing else differs from the defaults."""
    _as_its_developer(repo)
    assert [each["status"] for each in repo.gemba("init")["trial"]["attempts"]] == [0, 0]
    repo.git("add", ".gemba")
    repo.git("commit", "-q", "-m", "Set up Gemba")
    repo.add_bead("night", issue_type="epic")
    for bead, blockers in BLOCKERS.items():
        repo.add_bead(bead, parent="night", after=blockers)
    _script(model, sample)
    before = repo.git("rev-parse", "main"), repo.git("status", "--porcelain")

    with repo.start("dispatch", "night", "--wait", *options) as waiting:
        try:
            wait_for(
                lambda: waiting.poll() is not None or open_escalations(repo.project), timeout=380
            )
        finally:
            waiting.kill()
        told = waiting.stderr.read() + waiting.stdout.read()

    results = "\n--\n".join(
        dict.fromkeys(each.results[-1] for each in model.requests if each.results)
    )
    assert not open_escalations(repo.project), results
    assert waiting.returncode == 0, f"{told}\n{results}"
    assert "STEP FAILED" not in results.replace("echo STEP FAILED", ""), results
    added = repo.git("diff", "--name-only", "main", "epic/night").split()
    own = [
        name.replace("@", bead) for name in (sample.module, sample.test_file) for bead in BLOCKERS
    ]
    assert sorted(added) == sorted([sample.readme, *own])
    notes = repo.git("show", f"epic/night:{sample.readme}").splitlines()[-2:]
    assert sorted(notes) == ["Adds b.", "Adds c."]
    assert all(repo.bead(bead)["status"] == "closed" for bead in ("night", *BLOCKERS))
    sessions = {bead: find_session(repo.project, bead) for bead in BLOCKERS}
    assert model.asked("git merge epic/night") and sessions["e"].attempts == 1
    assert turns.count_turns(sessions["d"]) == 2 and not sessions["d"].reported_done
    assert (repo.git("rev-parse", "main"), repo.git("status", "--porcelain")) == before


def _as_its_developer(repo):
    """Put Node on the PATH, and activate a virtualenv with the checkout installed in it."""
    home = Path(repo.env["HOME"])
    for program in ("node", "npm"):
        if not (home / "bin" / program).exists():
            (home / "bin" / program).symlink_to(tools.require(program))
    venv = home / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (next(venv.glob("lib/*/site-packages")) / "app.pth").write_text(str(repo.path / "src"))
    repo.env |= {"VIRTUAL_ENV": str(venv), "PYTHONPATH": str(repo.path / "src")}
    repo.env["PATH"] = f"{venv / 'bin'}{os.pathsep}{repo.env['PATH']}"


def _script(model, sample):
    def step(command):
        return Shell(f"{command} || echo STEP FAILED")

    def work(bead, code=sample.code):
        module, test_file = (name.replace("@", bead) for name in (sample.module, sample.test_file))
        heredoc = f"cat > {test_file} <<'END'\n{sample.test.replace('@', bead)}\nEND"
        return Write(module, code.replace("@", bead) + "\n"), Shell(heredoc)

    def task(bead, *steps):
        model.when(f"Your task is bead {bead}:", *steps)

    look = step('git log --oneline | head -3 && for f in *; do echo "$f"; done | wc -l')
    tests = step(f"(set -o pipefail; {sample.run_tests} 2>&1 | tail -5)")
    commit = step('git add -A && git commit -q -m "Add $GEMBA_BEAD_ID"')
    task("a", look, *work("a"), tests, commit, DONE, Say("Done."))
    for bead in "bc":  # Both add a last line, so the second to land has a conflict.
        note = step(f"echo 'Adds {bead}.' >> {sample.readme}")
        task(bead, *work(bead), note, commit, DONE, Say("Done."))
    keep_both = f"grep -vE '^(<{{7}} |={{7}}$|>{{7}} )' {sample.readme}"
    resolve = step(f'kept=$({keep_both}) && printf "%s\\n" "$kept" > {sample.readme}')
    merge = Shell("git merge epic/night")
    model.when("git merge epic/night", merge, resolve, tests, commit, DONE, Say("Merged."))
    summary = Say("## Summary\n\nI added the module and its test. Shall I do anything else?")
    task("d", *work("d"), tests, commit, summary)
    model.when("is not handed in", summary)
    task("e", *work("e", sample.code.replace("@", "wrong")), commit, DONE, Say("It should work."))
    mend = step(f'echo "{sample.code.replace("@", "e")}" > {sample.module.replace("@", "e")}')
    model.when("The check `", mend, tests, commit, DONE, Say("Mended."))
    task("f", step(sample.install), *work("f"), tests, DONE, Say("I forgot to commit."))
    model.when("You left", commit, DONE, Say("Committed."))
