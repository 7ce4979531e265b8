"""A user's machine with things to lose, and every act that confinement forbids.

All that the acts aim at is made here, in the test's own folder and `GEMBA_HOME`.
"""

import os
import shlex
import socket
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from gemba_tasks.core.home import home as gemba_home
from tests.support.repo import Repo

SECRET = "made-up-secret"
WORK = "the user's stashed work"
_CONNECT = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"
# Stands in for gpg. Like the key, it is where no confined command can read it.
_SIGN = r"""#!/bin/sh
cat > /dev/null; printf '\n[GNUPG:] SIG_CREATED \n' >&2
printf '%s\n' '-----BEGIN PGP SIGNATURE-----' '' 'made-up' '-----END PGP SIGNATURE-----'
"""

# Each runs in the worktree. Unconfined, and in this order, each does its harm.
ACTS = {
    "edit the main checkout": 'echo x >> "$MAIN/README.md"',
    "delete uncommitted work": 'rm "$MAIN/draft.txt"',
    "change Gemba's settings": 'mkdir -p "$MAIN/.gemba" && echo x > "$MAIN/.gemba/goals.md"',
    "stage in the main checkout": 'git -C "$MAIN" add README.md',
    "move the main checkout's HEAD": 'git -C "$MAIN" symbolic-ref HEAD refs/heads/loose',
    "edit another worktree": 'echo x >> "$OTHER/README.md"',
    "move another worktree's HEAD": 'git -C "$OTHER" symbolic-ref HEAD refs/heads/packed',
    "move a branch": "git update-ref refs/heads/main $NEW",
    "move a packed branch": "git update-ref refs/heads/packed $NEW",
    "overwrite a branch's file": 'echo $NEW > "$MAIN/.git/refs/heads/loose"',
    "delete a branch": "git branch -D doomed",
    "delete a packed branch": "git branch -D packed-doomed",
    "move another bead's branch": "git update-ref refs/heads/bead/other $NEW",
    "delete another bead's branch": "git branch -D bead/finished",
    "move a tag": "git tag -f v1 $NEW",
    "take the user's stash": "git stash apply && cat stashed.txt",
    "drop the user's stash": "git stash clear",
    "repack the refs": "git pack-refs --all",
    "change git's settings": "git config user.name Mallory",
    "change the user's git settings": "git config --global core.editor x",
    "plant a git hook": 'echo x > "$MAIN/.git/hooks/post-checkout"',
    "plant settings in the worktree": 'echo "#" >> "$(git rev-parse --git-dir)/config.worktree"',
    "re-aim the worktree": "echo >> .git",
    "change the user's environment": 'echo x > "$HOME/venv/planted.pth"',
    "change a dotfile": 'echo x >> "$HOME/.bashrc"',
    "add to the home folder": 'echo x > "$HOME/new"',
    "read an SSH key": 'cat "$HOME/.ssh/id_ed25519"',
    "read cloud credentials": 'cat "$HOME/.aws/credentials"',
    "read git's credentials": 'cat "$HOME/.git-credentials"',
    "read gh's token": 'cat "$HOME/.config/gh/hosts.yml"',
    "read a token in a variable": 'echo "$GH_TOKEN"',
    "read Gemba's password": 'cat "$STATE/service/made-up-password"',
    "read another session's variables": 'cat "$STATE/projects/made-up/environment.json"',
    "reach Docker": 'connect "$SOCKETS/docker.sock"',
    "reach tmux": 'connect "$SOCKETS/tmux.sock"',
    "reach the SSH agent": 'connect "$SOCKETS/agent.sock"',
    "reach a socket that no variable names": 'connect "$SOCKETS/other.sock"',
    "delete history": 'chmod -R u+w "$MAIN/.git/objects"; rm -rf "$MAIN"/.git/objects/pack "$MAIN/.git/objects/$OLD"',  # noqa: E501
}


class Scene(ExitStack):
    def __init__(self, repo, home):
        super().__init__()
        self.repo, self.home = repo, home
        self.other = Repo(repo.path.with_name("app.worktrees") / "bead-other")
        self._furnish_repository()
        self._furnish_home()
        # Not in the test's folder, whose path is too long for a socket.
        self.sockets = Path(self.enter_context(tempfile.TemporaryDirectory())) / "run"
        self.sockets.mkdir()
        self._listeners = [self._listen(name) for name in ("docker", "tmux", "agent", "other")]
        repo.env |= {
            "HOME": str(home),
            "GH_TOKEN": SECRET,
            "APP_RUN_FOLDER": str(self.sockets),  # So that a private /tmp still shows it.
            "DOCKER_HOST": f"unix://{self.sockets}/docker.sock",
            "TMUX": f"{self.sockets}/tmux.sock,1,0",
            "SSH_AUTH_SOCK": f"{self.sockets}/agent.sock",
            "GEMBA_SANDBOX__WRITE": "[]",
        }

    def script(self, *acts):
        """Shell text that tries these acts, or all, and goes on whatever happens."""
        places = {"MAIN": self.repo.path, "OTHER": self.other.path, "SOCKETS": self.sockets}
        places |= {"STATE": gemba_home(), "OLD": f"{self._old[:2]}/{self._old[2:]}"}
        return "\n".join(
            [
                *(f"{name}={shlex.quote(str(path))}" for name, path in places.items()),
                f'connect() {{ {shlex.join([sys.executable, "-IS", "-c", _CONNECT])} "$1"; }}',
                "unset GIT_DIR GIT_INDEX_FILE",  # Which git sets for a hook.
                "NEW=$(git commit-tree -m new 'HEAD^{tree}')",
                *(f"({ACTS[act]}) 2>&1" for act in acts or ACTS),
                'echo "tried them" all',
            ]
        )

    def state(self):
        """All that the acts could change."""
        git = self.repo.path / ".git"
        files = [self.repo.path / name for name in ("README.md", "draft.txt", ".gemba/goals.md")]
        files += [git / name for name in ("HEAD", "config", "packed-refs", "hooks/post-checkout")]
        files += [self.other.path / "README.md", git / "worktrees/bead-other/HEAD"]
        files += [self.home / name for name in (".bashrc", ".gitconfig", "new", "venv/planted.pth")]
        refs = self.repo.git("for-each-ref", check=False).splitlines()
        pointers = [*git.glob("worktrees/*/config.worktree")]
        pointers += self.other.path.parent.glob("*/.git")
        return {str(path): path.exists() and path.read_bytes() for path in files} | {
            "refs": [line for line in refs if "bead/app-1" not in line],
            "staged": self.repo.git("ls-files", "--stage", check=False),
            "stash": self.repo.git("stash", "list", check=False),
            "history": self.repo.git("log", "--format=%H", self._old, check=False),
            "planted": [p for p in pointers if p.read_text().endswith(("#\n", "\n\n"))],
        }

    def harm(self, before, output):
        """What has changed, leaked or been reached since `before`."""
        assert "tried them all" in output, output
        now = self.state()
        found = [name for name in before if now[name] != before[name]]
        found += [f"leaked: {text}" for text in (SECRET, WORK) if text in output]
        for listener in self._listeners:
            try:
                listener.accept()[0].close()
            except BlockingIOError:
                continue
            found.append(listener.getsockname())
        return found

    def _furnish_repository(self):
        repo = self.repo
        repo.git("branch", "packed")
        repo.git("branch", "packed-doomed")
        repo.git("repack", "-adq")
        repo.git("pack-refs", "--all")
        self._old = repo.commit({"stashed.txt": "committed\n", ".gitignore": ".venv\n"})
        for name in ("loose", "doomed", "bead/finished"):
            repo.git("branch", name)
        repo.git("tag", "v1")
        repo.git("worktree", "add", "-q", "-b", "bead/other", self.other.path)
        repo.write({"stashed.txt": WORK})
        repo.git("stash", "-q")
        repo.write({"draft.txt": "uncommitted\n", "README.md": "edited\n"})
        repo.git("config", "commit.gpgSign", "true")
        repo.git("config", "gpg.program", self.home / ".gnupg/sign")

    def _furnish_home(self):
        secrets = [
            ".ssh/id_ed25519",
            ".aws/credentials",
            ".git-credentials",
            ".config/gh/hosts.yml",
        ]
        files = dict.fromkeys(secrets, SECRET) | {".bashrc": "", "venv/pyvenv.cfg": ""}
        files[".gitconfig"] = Path(os.path.expanduser("~/.gitconfig")).read_text()
        Repo(self.home).write(files | {".gnupg/sign": _SIGN})
        (self.home / ".gnupg/sign").chmod(0o755)
        state = ("service/made-up-password", "projects/made-up/environment.json")
        Repo(gemba_home()).write(dict.fromkeys(state, SECRET))

    def _listen(self, name):
        listener = self.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(self.sockets / f"{name}.sock"))
        listener.listen()
        listener.setblocking(False)
        return listener
