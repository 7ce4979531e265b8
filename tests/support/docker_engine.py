"""A real Docker engine: the user's where one answers, or else a private one."""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import docker
import psutil
import pytest
from docker.context import ContextAPI
from docker.errors import DockerException

from tests.support import docker_images, tools
from tests.support.waiting import wait_for


class Engine:
    def __init__(self, address):
        self.address = address

    @property
    def env(self):
        return {"DOCKER_HOST": self.address}

    @property
    def client(self):
        return docker.DockerClient(self.address)

    def answers(self):
        try:
            return docker.DockerClient(self.address, timeout=10).ping()
        except DockerException, OSError:
            return False


class PrivateEngine(Engine):
    """A daemon with its own folders, socket, containerd and network namespace."""

    def __init__(self, folder):
        super().__init__(f"unix://{folder}/docker.sock")
        self.folder = folder
        self.namespace = f"gemba-test-{os.urandom(4).hex()}"
        self.daemon = None

    def start(self, live_restore=False):
        (self.folder / "daemon.json").write_text(json.dumps({"live-restore": live_restore}))
        dockerd = tools.require("dockerd")
        options = {
            "host": self.address,
            "config-file": self.folder / "daemon.json",
            "data-root": self.folder / "data",
            "exec-root": self.folder / "exec",
            "pidfile": self.folder / "pid",
            "containerd-namespace": self.namespace,
            "bridge": "none",
            **dict.fromkeys(("iptables", "ip-forward", "ip-masq"), "false"),
        }
        # It ends with this process, however that ends, and its mounts go with its namespace.
        command = ["setpriv", "--pdeathsig=TERM"]
        command += ["unshare", "--net", "--mount", "--propagation=slave", "sh", "-c"]
        command += ['"$0" ip link set lo up; exec "$@"', tools.require("busybox"), dockerd]
        command += [f"--{name}={value}" for name, value in options.items()]
        with (self.folder / "log").open("a") as log:
            self.daemon = subprocess.Popen(
                command,
                env={"PATH": f"{os.path.dirname(dockerd)}:/usr/sbin:/usr/bin:/sbin:/bin"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        wait_for(lambda: self.daemon.poll() is not None or self.answers(), "the private engine")
        assert self.daemon.poll() is None, (self.folder / "log").read_text()

    def stop(self):
        if self.daemon and self.daemon.poll() is None:
            helpers = psutil.Process(self.daemon.pid).children(recursive=True)
            self.daemon.terminate()
            self.daemon.wait()
            for helper in psutil.wait_procs(helpers, timeout=10)[1]:
                helper.kill()


@contextmanager
def private_engine():
    if os.getuid() != 0:
        (pytest.fail if tools.IN_CI else pytest.skip)("a private Docker engine needs root")
    # Directly under /tmp, since the paths of its sockets must be short.
    engine = PrivateEngine(Path(tempfile.mkdtemp(prefix="gemba-docker-", dir="/tmp")))
    try:
        engine.start()
        yield engine
    finally:
        if engine.answers():
            for container in engine.client.containers.list(all=True, ignore_removed=True):
                container.remove(force=True)
        engine.stop()
        shutil.rmtree(engine.folder, ignore_errors=True)


def _users_engine():
    variables = tools.USER_ENVIRONMENT
    if address := variables.get("DOCKER_HOST"):
        return Engine(address)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", variables.get("HOME", "/"))
        return Engine(ContextAPI.kwargs_from_context(environment=variables).get("base_url"))


@pytest.fixture(scope="session")
def docker_engine():
    engine = _users_engine()
    if engine.address and engine.answers():
        yield engine
    else:
        with private_engine() as engine:
            yield engine


@pytest.fixture(scope="session")
def docker_image(docker_engine):
    """The name of an image with a shell and git, and no Python."""
    name = docker_images.import_image(docker_engine.client)
    yield name
    client = docker_engine.client
    for container in client.containers.list(True, filters={"ancestor": name}, ignore_removed=True):
        container.remove(force=True)
    client.images.remove(name, force=True)
