"""A loopback receiver for notifications."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class WebhookReceiver(ThreadingHTTPServer):
    """Responds with 503 to the first request for each path and records the later requests."""

    def __init__(self):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(handler):
                body = handler.rfile.read(int(handler.headers["Content-Length"]))
                handler.send_response(200 if handler.path in self.seen_paths else 503)
                if handler.path in self.seen_paths:
                    self.deliveries.append((handler.path, handler.headers, body))
                self.seen_paths.add(handler.path)
                handler.end_headers()

            def log_message(handler, *args):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.seen_paths, self.deliveries = set(), []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def get_event_types(self):
        return {json.loads(body)["type"] for path, _, body in self.deliveries if path == "/hook"}


@contextmanager
def run_webhook_receiver(project):
    """Yield a receiver, which the `.env` of `project` names as its webhook and Slack URL."""
    server = WebhookReceiver()
    url = f"http://127.0.0.1:{server.server_port}"
    settings = f"PERDURE_WEBHOOK_URL={url}/hook\nPERDURE_SLACK_WEBHOOK_URL={url}/slack\n"
    project.write_file(settings + "PERDURE_WEBHOOK_SECRET=hook-secret\n", ".env")
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
