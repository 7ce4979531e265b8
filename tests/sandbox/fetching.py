"""A command that fetches an address, and a server that says what it was asked for."""

import shlex
import sys
from http.server import BaseHTTPRequestHandler

PYTHON = f"{shlex.quote(sys.executable)} -IS -c"
_GET = """
import sys, urllib.request
try: print(urllib.request.urlopen(sys.argv[1]).read().decode())
except OSError as error: sys.exit(str(error))"""


def get(address):
    return f"{PYTHON} {shlex.quote(_GET)} {address}"


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{self.path} {self.headers.get('Proxy-Authorization', '')}".encode())

    def log_message(self, *_):
        pass
