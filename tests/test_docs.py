"""The guide's commands work, the reference is current, and links lead somewhere."""

import re
import runpy
import subprocess
from functools import partial

import pytest

from tests.support.tools import CHECKOUT
from tests.support.waiting import wait_for

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
# A reader repeats these until the agent has got that far.
LOOKING = ("gemba status", "gemba peek", "gemba escalations", "gemba report")


def steps(page):
    """Each command of the console blocks, with the lines that its output must have."""
    for block in re.findall(r"```console\n(.*?)```", page, re.S):
        for step in re.split(r"(?m)^\$ ", block)[1:]:
            command, *expected = step.replace("\n> ", "\0").splitlines()
            yield command.replace("\0", "\n"), expected


class Reader:
    """In the guide `…` is any text, and `<NAME>` is a word that is learnt where it first shows."""

    def __init__(self, folder):
        self.folder, self.words, self.output = folder, {}, ""

    def follow(self, command, expected):
        script = f"{self.filled(command)}\nstatus=$?; pwd >&2; exit $status"
        done = subprocess.run(
            ["bash", "-c", script], cwd=self.folder, capture_output=True, text=True
        )
        self.output = done.stdout + done.stderr
        self.folder = done.stderr.splitlines()[-1]
        return done.returncode == 0 and all(map(self.sees, expected))

    def sees(self, line):
        pattern = re.escape(self.filled(line)).replace("…", ".*")
        found = re.search(
            "(?m)^" + re.sub(r"<([A-Z]+)>", r"(?P<\1>[\\w.-]*\\w)", pattern), self.output
        )
        self.words |= found.groupdict() if found else {}
        return found

    def filled(self, text):
        return re.sub(r"<([A-Z]+)>", lambda name: self.words.get(name[1], name[0]), text)


@pytest.mark.slow
def test_the_guide_can_be_followed(service, tmp_path):
    reader = Reader(tmp_path)
    for command, expected in steps((CHECKOUT / "docs/guide.md").read_text()):
        if command.startswith(LOOKING):
            wait_for(partial(reader.follow, command, expected), lambda: reader.output)
        else:
            assert reader.follow(command, expected), f"{command}\n{reader.output}"
    assert reader.words.keys() == {"EPIC", "ID", "NONCE"}


def test_the_reference_is_current():
    written = runpy.run_path(str(CHECKOUT / "scripts/reference.py"))["page"]()
    assert (CHECKOUT / "docs/reference.md").read_text() == written, "run: make reference"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
