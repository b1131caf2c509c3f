"""A loopback server that returns scripted JSON bodies and event streams unchanged."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple


class RawResponse(NamedTuple):
    body: Any
    """A list is sent as server-sent events."""
    status: int = 200
    headers: tuple = ()


class RawServer(ThreadingHTTPServer):
    """Returns `responses` in order and repeats the last one."""

    def __init__(self, *responses):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.responses = list(responses)
        self.request_headers = []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.request_headers.append(self.headers)
        responses = self.server.responses
        body, status, headers = responses.pop(0) if len(responses) > 1 else responses[0]
        if isinstance(body, list):
            content_type = "text/event-stream"
            content = "".join(f"data: {json.dumps(event)}\n\n" for event in body)
        else:
            content_type, content = "application/json", json.dumps(body)
        self.send_response(status)
        for name, value in [("Content-Type", content_type), *headers]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content.encode())

    def log_message(self, *args):
        pass
