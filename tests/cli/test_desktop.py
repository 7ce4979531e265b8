import pytest

from gemba_tasks.cli import desktop


@pytest.mark.parametrize(
    ("entry", "is_snap"), [("firefox_firefox.desktop", True), ("google-chrome.desktop", False)]
)
def test_a_default_browser_that_is_a_snap_is_recognised(tmp_path, monkeypatch, entry, is_snap):
    (tmp_path / "firefox").touch()
    (tmp_path / "xdg-settings").write_text(f"#!/bin/sh\necho {entry}\n")
    (tmp_path / "xdg-settings").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(desktop, "_SNAP_PROGRAMS", tmp_path)
    assert desktop.browser_is_snap() is is_snap
