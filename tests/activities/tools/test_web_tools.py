"""The built-in web tools, against a mock service on loopback."""

import asyncio
import json
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from perdure.activities.tools import web


@pytest.fixture
def web_service(tool_harness):
    state = SimpleNamespace(replies=[], requests=[], closed=threading.Event())

    class Handler(BaseHTTPRequestHandler):
        def handle_request(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            state.requests.append((self.path, self.headers, body))
            if not state.replies:
                state.closed.wait()
                return
            status, text = state.replies.pop(0)
            self.send_response(status)
            self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write(text.encode())

        do_GET = do_POST = handle_request

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        tool_harness.environment |= {"PERDURE_SEARCH_URL": url, "PERDURE_READER_URL": f"{url}/read"}
        tool_harness.environment |= {
            "SERPER_DEV_API_KEY": "search-secret",
            "JINA_API_KEY": "read-secret",
        }
        yield state
        state.closed.set()
        server.shutdown()


async def test_web_search_and_page_read_requests(tool_harness, web_service):
    search_response = {"organic": [{"title": "T", "link": "L", "snippet": "S"}]}
    web_service.replies += [
        (200, json.dumps(search_response)),
        (429, "slow down"),
        (200, "the pagé"),
    ]
    assert await tool_harness.call_tool("web_search", query="q") == "## Results\n\n1. [T](L)\n   S"
    assert (
        await tool_harness.call_tool("read_webpage_content", url="http://127.0.0.1/a?b=c")
        == "the pagé"
    )
    search_request, _, read_request = web_service.requests
    assert search_request[1]["X-API-KEY"] == "search-secret"
    assert json.loads(search_request[2]) == {"q": "q", "page": 1, "hl": "en", "gl": "us"}
    assert read_request[0] == "/read/http://127.0.0.1/a?b=c"
    assert read_request[1]["Authorization"] == "Bearer read-secret"


async def test_web_error_is_reported_without_the_key(tool_harness, web_service):
    web_service.replies += [(403, "bad key search-secret"), (200, '{"message": "No credits"}')]
    assert "answered 403: bad key [redacted]" in await tool_harness.call_failing_tool(
        "web_search", query="q"
    )
    assert "No credits" in await tool_harness.call_failing_tool("web_search", query="q")
    web_service.replies += [(403, "x" * 290 + "search-secret")]
    assert (await tool_harness.call_failing_tool("web_search", query="q")).endswith("x[redacted]")


async def test_web_request_times_out(tool_harness, web_service, monkeypatch):
    monkeypatch.setattr(web, "REQUEST_TIMEOUT_SECONDS", 0.2)
    assert "no answer within" in await tool_harness.call_failing_tool(
        "read_webpage_content", url="http://127.0.0.1/"
    )


async def test_web_connection_reset_is_not_reported_as_a_timeout(tool_harness):
    async def reset_connection(reader, writer):
        await reader.read(1)
        linger = struct.pack("ii", 1, 0)
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        writer.close()

    async with await asyncio.start_server(reset_connection, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        tool_harness.environment["PERDURE_SEARCH_URL"] = f"http://127.0.0.1:{port}"
        assert "the connection was closed" in await tool_harness.call_failing_tool(
            "web_search", query="q"
        )
