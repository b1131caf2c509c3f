import codecs
import json
import runpy
import sys
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as HttpServer

from perdure.activities.mcp import call_tool, list_tools
from perdure.activities.mcp.unicode import JSON_ENCODING
from perdure.graph.config.mcp import McpLocal, McpRemote
from support.graphs import agent, chain
from support.model import ModelReply

pytestmark = pytest.mark.integration

SERVER_SCRIPT = str(Path(__file__).with_name("scripted_server.py"))
build_response = runpy.run_path(SERVER_SCRIPT)["build_response"]
OBJECT_SCHEMA = {"type": "object"}


def build_config(tools, result=None):
    results = {"tools/list": {"tools": tools}} | ({"tools/call": result} if result else {})
    return {"command": sys.executable, "args": [SERVER_SCRIPT, json.dumps(results)]}


def build_text_blocks(*texts):
    return [{"type": "text", "text": text} for text in texts]


@pytest.fixture(params=["stdio", "json", "gzip", "sse"])
async def start_server(request):
    results = {}

    async def handle_post(http_request):
        if "id" not in (message := await http_request.json()):
            return web.Response(status=202)
        body = build_response(message, results)
        if request.param == "sse":
            return web.Response(text=f"data: {body}\n\n", content_type="text/event-stream")
        response = web.json_response(text=body)
        if request.param == "gzip":
            response.enable_compression(web.ContentCoding.gzip)
        return response

    def start(tools, result=None):
        config = build_config(tools, result)
        results.update(json.loads(config["args"][1]))
        if request.param == "stdio":
            return McpLocal(**config)
        return McpRemote(server=str(server.make_url("/mcp")), timeout=60)

    app = web.Application()
    app.router.add_post("/mcp", handle_post)
    async with HttpServer(app, host="127.0.0.1") as server:
        yield start


async def test_malformed_tools_do_not_disable_the_server(create_context, start_server):
    untyped_schema = {"properties": {"a": {"type": "string"}}, "required": ["a"]}
    tools = [
        {"name": "empty", "inputSchema": {}},
        {"name": "missing"},
        {"name": "null", "inputSchema": None, "description": 3, "annotations": []},
        {"name": "php", "inputSchema": {"type": ["object"], "properties": [], "required": True}},
        {"name": "output", "inputSchema": OBJECT_SCHEMA, "outputSchema": {}},
        {"name": "untyped", "inputSchema": untyped_schema},
        {"name": "missing"},
        {"description": "no name"},
        None,
    ]
    context, server = create_context(), start_server(tools)
    schemas = [(spec.name, spec.parameters) for spec in await list_tools(context, server)]
    expected = [(name, OBJECT_SCHEMA) for name in ("empty", "missing", "null", "php", "output")]
    assert schemas == [*expected, ("untyped", untyped_schema | OBJECT_SCHEMA)]
    output = await call_tool(context, server, "output", {})
    assert (output.is_error, await context.store.get_text(output.text)) == (False, "output")


async def test_lone_surrogates_are_replaced(create_context, start_server):
    tool = {"name": "t", "description": "cut \ud83d", "inputSchema": OBJECT_SCHEMA}
    result = {"content": build_text_blocks("😀 \ud83d"), "structuredContent": {"\udc00": "\ud800"}}
    context, server = create_context(), start_server([tool], result)
    assert (await list_tools(context, server))[0].description == "cut \ufffd"
    output = await call_tool(context, server, "t", {})
    assert not output.is_error
    assert await context.store.get_text(output.text) == '😀 \ufffd\n{"\ufffd": "\ufffd"}'


@pytest.mark.parametrize("chunk_size", [1, 2, 5, 7, 1000])
def test_decoding_is_independent_of_chunk_boundaries(chunk_size):
    data = rb'"\ud83d\uD83D\uDE00\\ud83d\\\ude00\u00e9 ' + "é".encode() + b'\xff"\n'
    decoder = codecs.getincrementaldecoder(JSON_ENCODING)()
    chunks = [data[index : index + chunk_size] for index in range(0, len(data), chunk_size)]
    assert json.loads("".join(map(decoder.decode, chunks))) == "\ufffd😀\\ud83d\\\ufffdé é\ufffd"


@pytest.mark.parametrize(
    ("texts", "structured", "expected"),
    [
        (["Found 2 rows."], {"rows": [1, 2]}, 'Found 2 rows.\n{"rows": [1, 2]}'),
        (['{"a": 1}'], {"a": 1, "b": 2}, '{"a": 1}\n{"a": 1, "b": 2}'),
        (["42"], {"celsius": 42}, '42\n{"celsius": 42}'),
        (["Done", '{"b":2,"a":1}'], {"a": 1, "b": 2}, 'Done\n{"b":2,"a":1}'),
        (["3"], {"result": "3"}, "3"),
        (["1", "2"], {"result": [1, 2]}, "1\n2"),
        (["x"], {"content": build_text_blocks("x")}, "x"),
    ],
)
async def test_structured_content_is_included_once(create_context, texts, structured, expected):
    result = {"content": build_text_blocks(*texts), "structuredContent": structured}
    context, server = create_context(), McpLocal(**build_config([{"name": "t"}], result))
    assert (
        await context.store.get_text((await call_tool(context, server, "t", {})).text) == expected
    )


async def test_tools_with_colliding_model_names_are_all_callable(run_graph, model):
    names = ["cal.list", "cal_list", "cal/list", "cal.add", "cal list"]
    tooling = [
        {"type": "mcp_local", "config": build_config([{"name": name} for name in server_names])}
        for server_names in (names[:-1], names[-1:])
    ]

    def get_model_names(call):
        return [tool.get("function", tool)["name"] for tool in call.body["tools"]]

    model.reply = lambda call: (
        "done" if call.results else ModelReply(calls=[(name, {}) for name in get_model_names(call)])
    )
    _, state = await run_graph(chain(agent("A", tooling=tooling)))
    assert state.status == "completed"
    assert model.calls[-1].results == names
    model_names = get_model_names(model.calls[0])
    assert (model_names[1], model_names[3]) == ("cal_list", "cal_add")
