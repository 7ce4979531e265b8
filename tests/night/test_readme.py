import os
import re
import subprocess

import pytest

from tests.support.agent_homes import codex_env
from tests.support.model_script import Say, Shell
from tests.support.night import DONE
from tests.support.tools import CHECKOUT


@pytest.mark.slow
@pytest.mark.long
def test_its_night_works_as_written(service, repo, model, tmp_path):
    blocks = re.findall(r"```(?:sh|markdown)\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.S)
    evening, plan, morning = blocks[:3]
    repo.write({"checkout.md": plan})
    repo.commit({"Makefile": "test:\n\ttest -s README.md\n"})
    work = Shell('touch "$GEMBA_BEAD_ID.txt" && git add -A && git commit -qm Work')
    model.when("Your task is bead", work, DONE, Say("Done."))
    # A reader agrees at the terminal, and reads the epic's id there.
    agreed = "$(gemba plan checkout.md --yes --json | grep -o 'app-[a-z0-9]*' | head -1)"
    evening = evening.replace("gemba plan checkout.md", f"epic={agreed}")
    night = (
        'until gemba beads show EPIC --json | grep -q \'"status": "closed"\'; do sleep 1; done\n'
    )
    script = (evening + night + morning).replace("EPIC", "$epic")

    done = subprocess.run(
        ["sh", "-ec", script],
        cwd=repo.path,
        env=os.environ | codex_env(tmp_path / "home", model),
        capture_output=True,
        text=True,
        timeout=120,
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert "The check passed." in done.stdout
    assert len(list(repo.path.glob("*.txt"))) == 2
