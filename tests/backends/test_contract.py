"""What every backend must do, shown for tmux and for Docker."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import termios

import pytest

from gemba_tasks.backends.backend import Launch
from gemba_tasks.backends.registry import backend_of
from gemba_tasks.core.errors import Refused
from gemba_tasks.sessions.spool import pending_reports
from tests.support.waiting import wait_for

WAIT = "while :; do sleep 1; done"


@pytest.fixture(params=["bench", pytest.param("sandbox", marks=pytest.mark.slow)])
def place(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def agent(place):
    return place.session()


def test_a_missing_program_is_named_before_anything_starts(place):
    place.check("sh")
    with pytest.raises(Refused, match="no-such-agent") as refusal:
        place.check("no-such-agent")
    assert refusal.value.code == "binary_missing"


def test_an_exited_agent_keeps_its_status_output_and_transcript(agent):
    agent.launch('echo "in $PWD"; printf "no newline"; exit 7')
    assert agent.ending() == (7, "exited with status 7")
    agent.shows(f"in {agent.session.cwd}\nno newline")
    wait_for(lambda: b"no newline" in agent.session.transcript.read_bytes())


def test_starting_twice_finds_the_first_agent_and_stopping_allows_another(agent):
    script = f"echo start >> starts; echo up; {WAIT}"
    assert agent.launch(script) == agent.launch(script)
    agent.shows("up")
    assert agent.poll() is None
    agent.stop()
    agent.launch("echo again >> starts")
    assert agent.ending().status == 0
    assert (agent.session.worktree / "starts").read_text() == "start\nagain\n"


def test_a_long_prompt_arrives_whole_as_an_argument_on_stdin_and_as_a_banner(agent):
    prompt = 'It\'s "$(text)" `é` \\ #{x}\n' * 4000
    agent.session.prompt_file.write_text(prompt)
    (banner := agent.session.kit / "banner").write_text("A banner\n")
    argv = ["sh", "-c", 'printf %s "$0" > argument; cat > input', prompt]
    agent.start(Launch(argv, stdin=agent.session.prompt_file, banner=banner))
    assert agent.ending().status == 0
    for name in ("argument", "input"):
        assert (agent.session.worktree / name).read_text() == prompt
    wait_for(lambda: "A banner" in agent.session.transcript.read_text())


def test_a_long_line_is_typed_whole_in_line_mode_and_ctrl_c_reaches_the_agent(agent):
    agent.launch(f"trap 'echo interrupted' INT; printf 'Say: '; head -n 1 > said; echo OK; {WAIT}")
    agent.shows("Say:")
    assert not agent.reads_keys()
    agent.paste(line := "word " * 2000)
    agent.press("Enter")
    agent.shows("OK")
    assert (agent.session.worktree / "said").read_text() == line + "\n"
    agent.press("C-c")
    agent.shows("interrupted")
    assert agent.poll() is None


def test_a_tui_gets_bracketed_pastes_and_every_key(agent):
    text = "line\n" * 5000
    expected = b"\x1b[200~" + text.replace("\n", "\r").encode() + b"\x1b[201~\x1b\x10\x11\x10"
    agent.launch(f"stty raw -echo; printf '\\033[?2004hup'; head -c {len(expected)} > keys")
    agent.shows("up")
    assert agent.reads_keys()
    agent.paste(text)
    agent.press("Escape", "C-p", "C-q", "C-p")
    assert agent.ending().status == 0
    assert (agent.session.worktree / "keys").read_bytes() == expected


def test_an_attached_terminal_types_sets_the_size_and_leaves_the_agent_running(agent):
    handle = agent.launch('echo up; while read -r word; do echo "$word: $(stty size)"; done')
    agent.shows("up")
    keyboard, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 31, 99, 0, 0))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    seen = bytearray()

    def sees(text, typing=b""):
        os.write(keyboard, typing)
        while select.select([keyboard], [], [], 0.05)[0]:
            seen.extend(os.read(keyboard, 65536))
        return text in seen

    with subprocess.Popen(handle.attach_command, **streams) as client:
        try:
            wait_for(lambda: sees(b"F12"), "the status line")
            wait_for(lambda: sees(b"size: 30 99", typing=b"size\r"), lambda: seen)
            wait_for(lambda: sees(b"detached", typing=b"\x02d"), lambda: seen)
        finally:
            client.kill()
            os.close(keyboard)
            os.close(terminal)
    assert agent.poll() is None


def test_a_frozen_agent_writes_nothing_until_it_is_thawed(agent):
    counter = agent.session.worktree / "counter"
    agent.launch("(while :; do echo x >> counter; sleep 0.01; done) & wait")
    wait_for(counter.exists)
    agent.freeze()
    agent.freeze()
    size = counter.stat().st_size
    assert agent.sh("sleep 0.2; echo commands still run") == "commands still run"
    assert (counter.stat().st_size, agent.poll()) == (size, None)
    agent.thaw()
    wait_for(lambda: counter.stat().st_size > size)


def test_stopping_ends_all_of_a_frozen_sessions_processes_and_no_others(place):
    stopped, other = place.session(), place.session()
    os.mkfifo(pipe := stopped.session.worktree / "pipe")
    other.launch(WAIT)
    stopped.launch(f"(sh -c 'exec 3<> pipe; echo up; {WAIT}' &); {WAIT}")
    stopped.shows("up")
    stopped.freeze()
    stopped.stop()
    with pytest.raises(OSError, match="No such device"):  # Nobody holds the pipe open.
        os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
    assert other.poll() is None


def test_an_agent_reports_through_the_helpers(agent):
    agent.launch("gemba-state working --note 'half way' && gemba-ask --kind blocker --text Why?")
    assert agent.ending().status == 0, agent.screen(20)
    found = {report.channel: report for report in pending_reports(agent.session.spool)}
    assert found["state"].fields()["note"] == "half way"
    assert found["ask"].fields()["text"] == "Why?"


def test_a_command_gives_its_status_and_last_output_and_has_a_time_limit(agent):
    script = 'yes | head -c 3000000; echo "$WORD"; echo wrong >&2; exit 3'
    done = agent.run(["sh", "-c", script], {"WORD": "it's $x"}, 120)
    assert (done.status, len(done.output)) == (3, 1 << 20)
    assert done.output.endswith("it's $x\nwrong\n")
    assert agent.run(["sleep", "1000"], {}, 0.01).status is None


def test_the_worktrees_own_programs_are_on_the_path(agent):
    agent.host.write({"node_modules/.bin/runner": "#!/bin/sh\necho its own"})
    (agent.session.worktree / "node_modules/.bin/runner").chmod(0o755)
    assert agent.sh("runner") == "its own"


def test_a_command_can_run_in_another_checkout(agent, repo):
    checkout = agent.session.worktree.with_name("check")
    repo.git("worktree", "add", "-q", "--detach", checkout)
    (checkout / "here").write_text("in the other checkout")
    done = agent.run(["sh", "-c", "cat here && touch made"], {}, 120, checkout)
    assert done == (0, "in the other checkout")
    assert (checkout / "made").exists() and not (agent.session.worktree / "made").exists()


def test_commits_go_both_ways_between_the_agent_and_the_branch(agent, repo):
    agent.launch("echo one > one.txt; git add one.txt; git commit -qm 'By the agent'")
    assert agent.ending().status == 0, agent.screen(20)
    agent.sync_branch()
    assert repo.git("log", "-1", "--format=%s, %an", "bead/app-1") == "By the agent, Test"
    assert agent.host.git("status", "--porcelain") == ""

    elsewhere = repo.commit({"other.txt": "other\n"})
    assert agent.git(["merge", "--no-edit", elsewhere]).status == 0
    agent.sync_branch()
    assert repo.git("rev-parse", "bead/app-1^2") == elsewhere

    agent.host.git("reset", "--hard", "main~")
    agent.sync_branch()
    assert agent.sh("git log --format=%s; git status --porcelain") == "Start"
    failed = agent.git(["show", "nothing"])
    assert failed.status == 128 and "unknown revision" in failed.output


def test_sweeping_removes_only_what_no_live_session_owns(place):
    orphan, owned = place.session(), place.session()
    for each in (orphan, owned):
        each.launch(f"echo up; {WAIT}")
        each.shows("up")
    backend_of(owned.session).sweep(lambda: {owned.session.id})
    assert orphan.ending().status != 0
    assert owned.poll() is None
