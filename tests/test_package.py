"""The wheel, built from a clone's git URL, works away from the checkout."""

import json
import os
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from tests.support import tools
from tests.support.repo import Repo
from tests.support.service import Service

pytestmark = [pytest.mark.slow, pytest.mark.long]


def test_the_installed_wheel_runs_the_demo_and_survives_an_upgrade(tmp_path):
    tools.require("tmux")
    source = Repo.create(tmp_path / "source")
    names = Repo(tools.CHECKOUT).git("ls-files", "-co", "--exclude-standard").splitlines()
    paths = [name for name in names if (tools.CHECKOUT / name).is_file()]
    source.commit({name: (tools.CHECKOUT / name).read_bytes() for name in paths})
    pip = [sys.executable, "-m", "pip", "--quiet"]
    build = ["wheel", "--no-deps", "--no-build-isolation", f"git+file://{source.path}"]
    subprocess.run([*pip, *build], cwd=tmp_path, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert all(name.startswith("gemba") for name in zipfile.ZipFile(wheel).namelist())

    # Its libraries are borrowed from this environment, whose editable install stays unseen.
    python = tmp_path / "venv/bin/python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    install = [*pip, "--python", python, "install", "--no-deps", "--force-reinstall", wheel]
    subprocess.run(install, check=True)
    (packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    service = Service(tmp_path / "home")

    def gemba(*args):
        command = [python.with_name("gemba"), *args, "--json"]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | service.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout), done.stderr

    try:
        result, told = gemba("demo")
        assert service.endpoint.installation.startswith(str(packages))
        assert result["beads"].pop("shop-2") == "open" and set(result["beads"].values()) == {
            "closed"
        }
        for part in ("scripted", "(as committed)", "failed with status 1", "total 125"):
            assert part in told

        before = service.endpoint.installation
        subprocess.run(install, check=True)
        gemba("-C", result["project"], "checkpoint", "create")
        assert service.endpoint.installation != before
    finally:
        service.close()
