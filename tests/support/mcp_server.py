"""A real MCP server: over stdio, or over HTTP on the loopback port given in argv[1]."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
import time

import uvicorn
from mcp import types
from mcp.server import MCPServer
from starlette.responses import Response

server = MCPServer("sample", log_level="ERROR")
call_counts = {"running": 0, "max_concurrent": 0}


@server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def get_pid() -> int:
    return os.getpid()


@server.tool()
def get_environment() -> str:
    return json.dumps({"env": dict(os.environ), "cwd": os.path.abspath(".")})  # noqa: PTH100


@server.tool()
def fail() -> str:
    raise ValueError("no")


@server.tool()
def crash() -> str:
    os._exit(3)


@server.tool()
async def sleep(seconds: float) -> int:
    call_counts["running"] += 1
    call_counts["max_concurrent"] = max(call_counts.values())
    await asyncio.sleep(seconds)
    call_counts["running"] -= 1
    return call_counts["max_concurrent"]


@server.tool()
async def block_event_loop() -> str:
    time.sleep(600)


@server.tool()
def spawn_child() -> str:
    """Spawn a child process, and keep running after EOF on stdin and after SIGTERM."""
    threading.Thread(target=time.sleep, args=(120,), daemon=False).start()
    return f"{os.getpid()} {subprocess.Popen(['sleep', '120']).pid}"


@server.tool()
def register_tool() -> str:
    server.add_tool(lambda: "new", name="registered")
    return "ok"


@server.tool()
def get_media() -> types.CallToolResult:
    blob = types.BlobResourceContents(uri="file:///a/..%2Freport.pdf", blob="UERG")
    note = types.TextResourceContents(uri="note://1", text="a note")
    return types.CallToolResult(
        content=[
            types.TextContent(text="here"),
            types.ImageContent(data="UE5H", mime_type="image/png"),
            types.EmbeddedResource(resource=blob),
            types.EmbeddedResource(resource=note),
            types.ResourceLink(name="more", uri="note://2"),
        ]
    )


@server.tool()
def get_structured_content() -> types.CallToolResult:
    return types.CallToolResult(content=[], structured_content={"städte": 2})


def require_api_key(app):
    async def authenticate(scope, receive, send):
        if scope["type"] == "http" and (b"x-key", b"the-right-key") not in scope["headers"]:
            return await Response(status_code=401)(scope, receive, send)
        return await app(scope, receive, send)

    return authenticate


if __name__ == "__main__":
    if len(sys.argv) > 1:
        app = require_api_key(server.streamable_http_app())
        uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="critical")
    else:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        print("sample is ready", file=sys.stderr, flush=True)
        server.run()
