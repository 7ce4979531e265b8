"""Nothing of the user's checkout or active environment decides what runs in a worktree."""

import os
import subprocess
import sys

import pytest

from gemba_tasks.backends.environment import path_outside, worktree_variables

SYSTEM = "/usr/bin:/bin"


@pytest.fixture
def aim(tmp_path):
    places = {name: tmp_path / name for name in ("checkout", "worktree", "links")}
    for folder in places.values():
        folder.mkdir()
    return lambda agent=None, **variables: worktree_variables(variables, agent=agent, **places)


def sh(script, variables):
    done = subprocess.run(["/bin/sh", "-c", script], env=variables, capture_output=True, text=True)
    return done.stdout.strip()


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.mark.parametrize("place", ["checkout/.venv", "elsewhere/app"])
@pytest.mark.parametrize("activated", [True, False])
def test_an_editable_install_of_the_users_is_out_of_reach(aim, tmp_path, place, activated):
    venv = tmp_path / place
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (tmp_path / "checkout/till.py").write_text("")
    (next(venv.glob("lib/*/site-packages")) / "till.pth").write_text(str(tmp_path / "checkout"))
    program(venv / "bin/users-pytest", f"#!{venv}/bin/python\nimport till; print('found')")
    users = {"PATH": f"{venv}/bin:{SYSTEM}"} | ({"VIRTUAL_ENV": str(venv)} if activated else {})
    tries = "python -c \"import till; print('found')\"; users-pytest"
    assert sh(tries, users) == "found\nfound"

    variables = aim(**users)

    assert sh(tries, variables) == ""
    assert "VIRTUAL_ENV" not in variables
    assert sh("python -c 'import sys; print(sys.version)'", variables) == sys.version


def test_tools_and_the_agent_that_live_in_a_conda_environment_stay(aim, tmp_path):
    conda = tmp_path / "conda"
    (conda / "conda-meta").mkdir(parents=True)
    for name in ("node", "python", "shadowed"):
        program(conda / "bin" / name, f"#!/bin/sh\necho conda-{name}")
    for name in ("aider", "pip"):
        program(conda / "bin" / name, f"#!{sys.executable}\nprint('conda-{name}')")
    program(tmp_path / "first/shadowed", "#!/bin/sh\necho first")

    variables = aim("aider", PATH=f"{tmp_path}/first:{conda}/bin", CONDA_PREFIX=str(conda))

    printed = sh("node; python; shadowed; aider; pip", variables).split()
    assert printed == ["conda-node", "first", "conda-aider"]
    assert "CONDA_PREFIX" not in variables


def test_paths_into_the_checkout_lead_into_the_worktree(aim, tmp_path):
    checkout, worktree = tmp_path / "checkout", tmp_path / "worktree"
    (tmp_path / "alias").symlink_to(checkout)
    untouched = {"CODEX_HOME": f"{checkout}/.codex", "URL": "http://localhost:1/", "EMPTY": ""}

    variables = aim(
        PATH=f"{checkout}/bin:{SYSTEM}",
        PYTHONPATH=f"{tmp_path}/alias/src:{checkout}-other",
        NODE_PATH=f"{checkout}/node_modules",
        **untouched,
    )

    assert variables["PYTHONPATH"] == f"{worktree}/src:{checkout}-other"
    assert variables["NODE_PATH"] == f"{worktree}/node_modules"
    assert variables["PATH"].endswith(f"{worktree}/bin:{SYSTEM}")
    assert variables.items() >= untouched.items()


def test_the_worktrees_own_programs_come_first_except_for_what_is_unconfined(aim, tmp_path):
    worktree = tmp_path / "worktree"
    path = aim(PATH=f".:{SYSTEM}")["PATH"]

    assert path.split(os.pathsep)[:2] == [f"{worktree}/.venv/bin", f"{worktree}/node_modules/.bin"]
    assert path_outside(worktree, path) == f"{tmp_path}/links:{SYSTEM}"


def test_a_virtualenv_that_a_setup_makes_outlives_its_session(aim, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "own"], check=True)
    variables = aim(PATH=f"{tmp_path}/own/bin:{SYSTEM}")
    made = tmp_path / "worktree/.venv"
    script = f"python3 -m venv --without-pip {made}; rm -r {tmp_path}/links; {made}/bin/python -V"
    assert sh(script, variables) == f"Python {sys.version.split()[0]}"
