"""An embedding server and a Mem0 mock, on one loopback port."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOPICS = [{"cat", "kitten"}, {"car", "engine"}, {"tax", "invoice"}]


def embed_text(text):
    """Embed `text` with one dimension per topic, so that a match needs no shared word."""
    words = re.findall(r"\w+", text.lower())
    return [*(sum(word in topic for word in words) for topic in TOPICS), 0.1]


class MemoryServices(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        """Path, Authorization header and body of each."""
        self.scripted_responses = []
        """Status and body of the next replies. None selects the default response."""
        self.facts = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    @property
    def embedded_texts(self):
        return [text for _, _, body in self.requests for text in body.get("input", ())]

    def build_response(self, path, body):
        if path == "/v1/embeddings":
            vectors = enumerate(map(embed_text, body["input"]))
            return 200, {
                "data": [{"index": index, "embedding": vector} for index, vector in vectors]
            }
        if path == "/v3/memories/add/":
            self.facts.append(body["messages"][0]["content"])
            return 200, {"status": "PENDING"}
        if path == "/v3/memories/search/":
            return 200, {"results": [{"id": "1", "memory": fact} for fact in self.facts]}
        return 404, {}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append((self.path, self.headers["Authorization"], body))
        status, reply = (
            server.scripted_responses and server.scripted_responses.pop(0)
        ) or server.build_response(self.path, body)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *args):
        pass
