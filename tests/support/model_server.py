"""A scripted model on loopback, for every agent CLI alike.

    with ModelServer() as model:
        model.when("add a file", Write("a.txt", "A\\n"), Shell("git add -A"), Say("Added."))

Replies depend only on a request's content, so retries and side requests cannot upset a script.
Each reply reports 100 input and 10 output tokens.
"""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.support.model_protocols import PROTOCOLS
from tests.support.model_script import Fail, Hang, Request, Say
from tests.support.waiting import wait_for


class ModelServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        """Every request of the conversation itself, oldest first."""
        self._scripts = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        for _, steps in self._scripts:
            for step in steps:
                if isinstance(step, Hang):
                    step.release()
        self.shutdown()
        self.server_close()

    def when(self, words, *steps):
        """Take these steps, one a request, when the newest user message contains `words`.

        The script given last wins. Without a script, or past its end, the model says "OK."
        """
        self._scripts.insert(0, (words, steps))

    def asked(self, words):
        """The requests whose newest user message contains `words`."""
        return [request for request in self.requests if words in request.prompt]

    def wait_until_asked(self, words):
        """The latest such request, once there is one."""
        return wait_for(lambda: self.asked(words), f"the model to be asked {words!r}")[-1]

    def next_step(self, request):
        if not request.body.get("tools"):
            return Say("A title")  # A side request, which quotes the prompt.
        self.requests.append(request)
        steps = next((steps for words, steps in self._scripts if words in request.prompt), ())
        to_skip = request.calls_made
        for step in steps:
            if isinstance(step, Hang):
                if not to_skip:
                    step.reached.set()
                    step.released.wait()
            elif isinstance(step, Fail):
                if not to_skip and step.failing:
                    return step
            elif not to_skip:
                return step
            else:
                to_skip -= 1
        return Say("OK.")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        sent = self.rfile.read(int(self.headers["Content-Length"]))
        path = urlsplit(self.path).path
        protocol = next((each for each in PROTOCOLS if path.endswith(each.path)), None)
        if protocol is None:
            return self._fail(Fail(404, f"no such endpoint: {self.path}", "not_found_error"))
        body = json.loads(sent)
        step = self.server.next_step(Request(body, list(protocol.entries(body))))
        if isinstance(step, Fail):
            return self._fail(step)
        events = protocol.stream(protocol.native(step, body), body.get("model"))
        return self._reply(200, {"Content-Type": "text/event-stream"}, events)

    def _fail(self, step):
        details = {"type": step.type, "message": step.message} | step.details
        error = {"type": "error", "error": details}
        headers = {"Content-Type": "application/json", **step.headers}
        self._reply(step.status, headers, json.dumps(error))

    def _reply(self, status, headers, text):
        with suppress(ConnectionError):  # An interrupted agent has hung up.
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(text.encode())}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
