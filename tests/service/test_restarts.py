import os
import signal
from itertools import accumulate
from types import SimpleNamespace

from gemba_deployments.service import restart_delay
from gemba_tasks.service import endpoint
from gemba_tasks.service.endpoint import installation, is_outdated


def test_a_child_that_keeps_crashing_is_restarted_ever_more_slowly():
    delays = accumulate(range(9), lambda last, _: restart_delay(last, 1, 3), initial=0)
    assert list(delays) == [0, 0.5, 1, 2, 4, 8, 16, 32, 60, 60]
    assert restart_delay(60, 1, 3600) == 0
    assert restart_delay(60, -signal.SIGKILL, 3) == 0


def test_a_change_to_any_source_file_outdates_the_service(tmp_path, monkeypatch):
    def find_spec(name):
        return SimpleNamespace(origin=tmp_path / name / "__init__.py")

    monkeypatch.setattr(endpoint, "find_spec", find_spec)
    source = tmp_path / "gemba_flows/deep/dispatch.py"
    source.parent.mkdir(parents=True)
    source.touch()
    before = installation()
    assert not is_outdated(before, installation())
    os.utime(source, (0, source.stat().st_mtime + 1))
    assert is_outdated(before, installation())


def test_two_installations_do_not_restart_each_other(tmp_path):
    (tmp_path / "b").mkdir()
    earlier, later = f"{tmp_path}@1", f"{tmp_path}/b@2"
    assert is_outdated(earlier, later) and not is_outdated(later, earlier)
    (tmp_path / "b").rmdir()
    assert is_outdated(later, earlier)
