"""The way out of a sandbox that has no network: an HTTP proxy that knows the allowed hosts."""

import base64
import os
import selectors
import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from urllib.parse import SplitResult, unquote, urlsplit

from gemba_tasks.sandbox.registries import LOOPBACK

_SECONDS = 30
_MAX_HEAD_BYTES = 64 * 1024
_REFUSAL = "Gemba's sandbox does not allow {host}. The user can add it to sandbox.domains."


def allows(domains: Sequence[str], host: str, port: int) -> bool:
    """Say whether one of the domains covers this host and port."""
    names = (host.lower(), f"{host.lower()}:{port}")
    return any(fnmatchcase(name, domain.lower()) for domain in domains for name in names)


def loopback_ports(domains: Sequence[str]) -> list[int]:
    """List the ports of this machine that the domains name, as in `localhost:5432`."""
    pairs = (domain.partition(":") for domain in domains)
    return sorted({int(port) for host, _, port in pairs if host in LOOPBACK and port.isdecimal()})


def proxy_variables(port: int) -> dict[str, str]:
    """Return the variables that send a command's requests to the proxy on that port."""
    variables = dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{port}")
    variables["no_proxy"] = "localhost,127.0.0.1,::1"
    variables |= {name.upper(): value for name, value in variables.items()}
    return variables | {
        "YARN_HTTPS_PROXY": variables["https_proxy"],
        "ALL_PROXY": "",
        "all_proxy": "",
    }


class Proxy:
    """Serves in threads of its own, from `serve` until the end of its `with` block."""

    def __init__(self, domains: Sequence[str], variables: Mapping[str, str]) -> None:
        self.refused: set[str] = set()
        self._domains = domains
        self._upstream = {
            name.lower().removesuffix("_proxy"): value
            for name, value in variables.items()
            if name.lower().endswith("_proxy") and value
        }
        self._closed, self._close = os.pipe()

    def __enter__(self) -> Proxy:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._close)
        os.close(self._closed)

    def serve(self, listen: Callable[[], list[socket.socket]]) -> None:
        """Serve what `listen` returns: the proxy's socket, then one for each loopback port."""
        closed = os.dup(self._closed)
        threading.Thread(target=self._accept, args=(listen, closed), daemon=True).start()

    def _accept(self, listen: Callable[[], list[socket.socket]], closed: int) -> None:
        listeners = listen()
        try:
            with selectors.DefaultSelector() as selector:
                selector.register(closed, selectors.EVENT_READ)
                for listener in listeners:
                    selector.register(listener, selectors.EVENT_READ, listener)
                while (listener := selector.select()[0][0].data) is not None:
                    port = None if listener is listeners[0] else listener.getsockname()[1]
                    with suppress(OSError):
                        call = (listener.accept()[0], port)
                        threading.Thread(target=self._relay, args=call, daemon=True).start()
        finally:
            os.close(closed)
            for listener in listeners:
                listener.close()

    def _relay(self, client: socket.socket, port: int | None) -> None:
        with client, suppress(OSError, ValueError):
            server = _connect("localhost", port) if port else self._open(client)
            if server:
                with server:
                    back = threading.Thread(target=_copy, args=(server, client), daemon=True)
                    back.start()
                    _copy(client, server)
                    back.join()

    def _open(self, client: socket.socket) -> socket.socket | None:
        """Read one request, and return the connection that carries it on, if it may have one."""
        received = b""
        while b"\r\n\r\n" not in received:
            if not (more := client.recv(8192)) or len(received) > _MAX_HEAD_BYTES:
                return None
            received += more
        head, _, body = received.partition(b"\r\n\r\n")
        request, *headers = head.decode("latin-1").split("\r\n")
        method, target, version = request.split(" ")
        tunnel = method == "CONNECT"
        address = urlsplit(f"https://{target}" if tunnel else target)
        host, port = address.hostname or "", address.port or 80
        if not allows(self._domains, host, port):
            self.refused.add(ascii(host)[1:-1][:253])
            _answer(client, 403, _REFUSAL.format(host=ascii(host)))
            return None
        headers = [h for h in headers if not h.lower().startswith(("proxy-", "connection:"))]
        headers += [] if tunnel else ["Connection: close"]
        upstream = self._upstream_for(address)
        if upstream and upstream.username:
            login = unquote(f"{upstream.username}:{upstream.password or ''}").encode()
            headers.append(f"Proxy-Authorization: Basic {base64.b64encode(login).decode()}")
        try:
            if upstream:
                server = _connect(upstream.hostname or "", upstream.port or 80)
            else:
                server = _connect(host, port)
                target = address._replace(scheme="", netloc="").geturl() or "/"
        except OSError as error:
            _answer(client, 502, f"Cannot connect: {error.strerror or 'timed out'}")
            return None
        if tunnel and not upstream:
            client.sendall(b"HTTP/1.1 200 Connected\r\n\r\n")
        else:
            lines = [f"{method} {target} {version}", *headers, "", ""]
            server.sendall("\r\n".join(lines).encode("latin-1"))
        server.sendall(body)
        return server

    def _upstream_for(self, address: SplitResult) -> SplitResult | None:
        """Return the user's own proxy, if their variables send this address through one."""
        from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

        chosen = self._upstream.get(address.scheme)
        if not chosen or proxy_bypass_environment(address.hostname, self._upstream):
            return None
        return urlsplit(chosen if "://" in chosen else f"http://{chosen}")


def _connect(host: str, port: int) -> socket.socket:
    server = socket.create_connection((host, port), _SECONDS)
    server.settimeout(None)
    return server


def _answer(client: socket.socket, status: int, text: str) -> None:
    """Answer in the status line too, which is all that a client shows of a refused tunnel."""
    head = f"HTTP/1.1 {status} {text}\r\nContent-Length: {len(text) + 1}\r\nConnection: close"
    client.sendall(f"{head}\r\n\r\n{text}\n".encode())


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
