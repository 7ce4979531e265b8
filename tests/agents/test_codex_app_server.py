import pytest

from gemba_tasks.agents.codex import app_server


def test_a_server_that_never_answers_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(app_server, "REPLY_SECONDS", 0.1)
    mute = tmp_path / "mute"
    mute.write_text("#!/bin/sh\nwhile read -r _; do :; done\n")
    mute.chmod(0o755)
    server = app_server.AppServer(str(mute), lambda *_: None)
    with pytest.raises(app_server.ServerGone, match="did not answer turn/interrupt"):
        server.call("turn/interrupt")
    assert "exited with status 0" in server.gone().message
