import socket
import zlib

from gemba_tasks.backends.environment import session_variables
from gemba_tasks.backends.ports import ports_of
from tests.support.sessions import stage_session


def test_no_two_live_sessions_share_a_port_or_get_a_busy_one(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("GEMBA_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(zlib, "crc32", lambda _: 7)  # They all want the same block.
    first, second, third = (stage_session(repo, bead) for bead in "abc")
    for session in (first, second):
        (session.folder / "environment.json").write_text("{}")
    assert len({*ports_of(first), *ports_of(second)}) == 20
    variables = session_variables(first)
    assert variables["PORT"] == variables["GEMBA_PORT"] == str(ports_of(first)[0])

    (first.folder / "environment.json").unlink()
    with socket.create_server(("127.0.0.1", ports_of(first)[3])):
        assert not {*ports_of(third)} & {*ports_of(first), *ports_of(second)}
