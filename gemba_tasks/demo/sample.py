"""The demo's sample project: a shop with two beads and an epic."""

import json
import tempfile
from pathlib import Path

from gemba_tasks.core.home import state_folder
from gemba_tasks.core.settings import load_settings
from gemba_tasks.sandbox.enforcement import enforcement_for
from gemba_tasks.scm.git import git

_CHECK = """\
[ ! -f tax.txt ] || grep -qx "tax 20" tax.txt || { echo "tax must be 20"; exit 1; }
[ ! -f total.txt ] || grep -qx "total 125" total.txt || { echo "total must be 125"; exit 1; }
"""
_AGENTS = """\
[[agent]]
name = "scripted"
binary = "sh"
args = [".gemba/scripted-agent.sh"]
model = "none (scripted)"
"""
# Each bead's title, and its blockers.
_BEADS = {
    "shop-1": ("Add the opening hours", ()),
    "shop-2": ("Tidy up the shop", ()),
    "shop-3": ("Checkout", ()),
    "shop-3.1": ("Add the net price", ()),
    "shop-3.2": ("Add tax", ("shop-3.1",)),
    "shop-3.3": ("Add shipping", ("shop-3.1",)),
    "shop-3.4": ("Add up the total", ("shop-3.2", "shop-3.3")),
}
_GIT_SETTINGS = {
    "user.name": "Gemba demo",
    "user.email": "demo@example.com",
    "commit.gpgSign": "false",
    "core.hooksPath": "/dev/null",
    "core.autocrlf": "false",
}


def make_sample_project() -> Path:
    root = Path(tempfile.mkdtemp(prefix="", dir=state_folder("demo"))).resolve() / "shop"
    files = {
        "README.md": "A small shop, made by `gemba demo`.\n",
        "prices.txt": "tea 3\ncake 4\n",
        "check.sh": _CHECK,
        ".gemba/agents.toml": _AGENTS + _unless_sandboxed(),
        ".gemba/config.toml": '[verify]\ncommand = "sh check.sh"\n',
        ".gemba/scripted-agent.sh": Path(__file__).with_name("agent.sh").read_text(),
        ".beads/issues.jsonl": "".join(f"{json.dumps(_bead(id_))}\n" for id_ in _BEADS),
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    git(root, "init", "--quiet", "--initial-branch=main")
    for key, value in _GIT_SETTINGS.items():
        git(root, "config", key, value)
    git(root, "add", "--all", "--force")
    git(root, "commit", "--quiet", "--message=Open the shop")
    return root


def _unless_sandboxed() -> str:
    """Return the line that lets Gemba's own script run on a machine that has no sandbox."""
    return "sandbox = false\n" if enforcement_for(None, load_settings()).fix else ""


def _bead(id_: str) -> dict[str, object]:
    title, blockers = _BEADS[id_]
    edges = [(blocker, "blocks") for blocker in blockers]
    edges += [(id_.partition(".")[0], "parent-child")] if "." in id_ else []
    return {
        "id": id_,
        "title": title,
        "status": "open",
        "priority": 2,
        "issue_type": "epic" if id_ == "shop-3" else "task",
        "dependencies": [
            {"issue_id": id_, "depends_on_id": to, "type": kind} for to, kind in edges
        ],
    }
