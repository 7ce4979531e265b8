"""Bring ports of this machine into an agent's own sandbox:  ports.py PORT...

On Linux each of its commands has a loopback of its own, and a proxy as the only way out. This
listens on that loopback, returns, and tunnels in the background until the command ends. It runs
without Gemba on its path.
"""

import base64
import os
import select
import socket
import sys
from contextlib import suppress
from urllib.parse import unquote, urlsplit


def _tunnel_to(port: int) -> socket.socket:
    proxy = urlsplit(os.environ["HTTP_PROXY"])
    lines = [f"CONNECT localhost:{port} HTTP/1.1", f"Host: localhost:{port}"]
    if proxy.username:
        login = unquote(f"{proxy.username}:{proxy.password}").encode()
        lines.append(f"Proxy-Authorization: Basic {base64.b64encode(login).decode()}")
    server = socket.create_connection((proxy.hostname, proxy.port or 80))
    server.sendall("\r\n".join([*lines, "", ""]).encode())
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := server.recv(1)):
        head += byte
    return server


def _relay(client: socket.socket, server: socket.socket) -> None:
    other = {client: server, server: client}
    while other:
        for source in select.select(list(other), [], [])[0]:
            if data := source.recv(1 << 16):
                other[source].sendall(data)
            else:
                other.pop(source).shutdown(socket.SHUT_WR)


def main() -> None:
    listeners = []
    for port in sys.argv[1:]:
        with suppress(OSError):  # It is taken, so this is the machine's own loopback.
            listeners.append(socket.create_server(("127.0.0.1", int(port))))
    if not listeners or os.fork():
        return
    while True:
        for listener in select.select(listeners, [], [])[0]:
            with listener.accept()[0] as client:
                if not os.fork():
                    with suppress(OSError):
                        _relay(client, _tunnel_to(listener.getsockname()[1]))
                    return


if __name__ == "__main__":
    main()
