import plistlib
import shutil
import subprocess
from pathlib import Path

from gemba_tasks.service import install


def test_install_writes_a_unit_that_spares_agents_and_holds_no_secret(repo, tmp_path):
    (tmp_path / "empty").mkdir()
    variables = {"HOME": str(tmp_path), "PATH": str(tmp_path / "empty"), "API_KEY": "hidden"}

    unit = repo.gemba(
        "serve", "--install", env=variables | {"GEMBA_HOME": str(tmp_path / "a 100%")}
    )

    text = Path(unit["path"]).read_text()
    assert unit["enabled"] is False and "hidden" not in text
    assert "KillMode=process" in text or "AbandonProcessGroup" in text
    if checker := shutil.which("systemd-analyze"):
        assert f'"GEMBA_HOME={tmp_path}/a 100%%"' in text
        subprocess.run([checker, "verify", unit["path"]], check=True)


def test_the_launchd_agent_starts_the_service_at_login():
    _, content, _ = install._launchd("gemba-test", {"GEMBA_HOME": "/a <b>"})

    agent = plistlib.loads(content)
    assert agent["RunAtLoad"] and agent["ProgramArguments"][-1] == "gemba_deployments.service"
    assert agent["EnvironmentVariables"] == {"GEMBA_HOME": "/a <b>"}
