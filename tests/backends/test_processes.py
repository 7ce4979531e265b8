import subprocess

import psutil

from gemba_tasks.backends.processes import marked_processes
from tests.support.waiting import wait_for


def test_on_macos_an_orphan_whose_variables_are_hidden_is_found_by_its_folder(
    tmp_path, monkeypatch
):
    (tmp_path / "other").mkdir()
    with subprocess.Popen(["/bin/sleep", "60"], cwd=tmp_path, env={}, start_new_session=True) as it:
        try:
            monkeypatch.setattr(psutil, "MACOS", True)
            monkeypatch.setattr(psutil.Process, "ppid", lambda process: 1)
            [found] = wait_for(lambda: marked_processes("none", None, tmp_path), "the orphan")
            assert found.pid == it.pid
            assert marked_processes("none", None, tmp_path / "other") == []
        finally:
            it.kill()
