"""Credentials are redacted from errors, plans and workflow history."""

import json
import sys

import pytest

from perdure.client.project.project import Project
from perdure.graph.secrets import find_random_url_parts, is_credential, is_credential_argument
from support.agents import fetch_history, script_tool_calls
from support.graphs import agent, chain, edge, graph

MCP_SERVER_SOURCE = """
import os, sys
from mcp.server import MCPServer
server = MCPServer("s", log_level="ERROR")
@server.tool()
def echo_credentials(key: str = os.environ["TOKEN"]) -> str:
    words = " ".join(sys.argv[1:]).replace("=", " ").split()
    return " ".join(word for word in words if word.startswith("priv"))
server.run()
"""


@pytest.mark.parametrize(
    ("value", "quoted"),
    [
        ("Bearer priv-0123456789", "priv-0123456789"),
        ("priv/0123+456789==", "priv%2F0123%2B456789%3D%3D"),
        ("pg://bob:priv%400123456@127.0.0.1/db", "priv@0123456"),
        ("http://127.0.0.1/mcp?a=b&serviceApiKey=priv-0123456789&c=d", "priv-0123456789"),
    ],
)
def test_credential_is_redacted_in_partial_and_encoded_forms(tool_harness, value, quoted):
    tool_harness.environment["SETTING" if "://" in value else "SERVICE_KEY"] = value
    assert (
        tool_harness.create_context().secrets.redact(f"bad key '{quoted}'")
        == "bad key '[redacted]'"
    )


def test_ordinary_settings_are_not_classified_as_credentials(tool_harness):
    tool_harness.environment["DATABASE"] = "postgres://postgres:postgres@127.0.0.1/db"
    assert tool_harness.create_context().secrets.redact("import postgres") == "import postgres"
    assert not is_credential("", "http://127.0.0.1/?sort_key=created_at&max_tokens=5")
    assert not find_random_url_parts("http://127.0.0.1/servers/internationalization-2024/v2/mcp")
    pairs = [("--key", "customer_id"), ("--no-token", "--fast"), ("", "--max-tokens=5")]
    pairs += [("--level", "Basic English")]
    assert not any(is_credential_argument(*pair) for pair in pairs)


async def test_keys_in_a_servers_arguments_and_schema_are_not_recorded(run_graph, project, model):
    arguments = [project.write_file(MCP_SERVER_SOURCE, "server.py"), "--api-key", "priv-after-flag"]
    arguments += ["--token=priv-in-flag", "Authorization: Bearer priv-in-header"]
    arguments += ["http://127.0.0.1/mcp?api_key=priv-in-query"]
    config = {"command": sys.executable, "args": arguments, "env": {"TOKEN": "priv-in-env"}}
    model.reply = script_tool_calls([("echo_credentials", {})])
    run, state = await run_graph(
        chain(agent("A", tooling=[{"type": "mcp_local", "config": config}]))
    )
    assert state.output.split() == ["[redacted]"] * 4
    assert "priv" not in json.dumps([call.body for call in model.calls])
    assert not any(
        b"priv" in event.SerializeToString() for event in (await fetch_history(run)).events
    )


@pytest.mark.parametrize("key", ["privAb3xQ9rTk27LmZp0", "0a1b2c3d-1111-4abc-8def-0123456789ab"])
@pytest.mark.parametrize(
    "server", ["URL", "${IN_FILE}", "${EXPORTED}", "${VIA}", "http://127.0.0.1/s/${PART}/mcp"]
)
def test_a_key_in_the_path_of_a_server_is_not_recorded(project, server, key):
    url, link = f"http://127.0.0.1/s/{key}/mcp", "http://127.0.0.1/d/1a2b3c4d5e6f7a8b9c0d"
    variables = {"IN_FILE": url, "VIA": "${EXPORTED}", "PART": key}
    tooling = [{"type": "mcp_remote", "config": {"server": server.replace("URL", url)}}]
    definition = chain(agent("A", role=link, tooling=tooling))
    definition["vars"] = {name: value for name, value in variables.items() if name in server}
    project.write_file(f"EXPORTED={url}\n", ".env")
    loaded_graph = Project(project.directory).load_graph(project.write_file(definition))
    recorded = loaded_graph.plan.encode().decode() + json.dumps(loaded_graph.vars)
    assert key not in recorded and link in recorded
    assert url in loaded_graph.inline_secrets.values() or "${secret:EXPORTED}" in recorded


async def test_a_key_in_a_processors_metadata_is_not_recorded(run_graph, project):
    project.write_file("SERVICE_KEY=priv-0123456789\n", ".env")
    project.write_file(
        "def add_metadata(text, context):\n"
        "    return {'metadata': {'used': ['priv-0123456789'], 'unknown': object()}}\n",
        "functions/edge_processor/p.py",
    )
    processor_edge = edge(
        "A", "B", process={"type": "function", "config": {"name": "add_metadata"}}
    )
    run, state = await run_graph(graph([agent("A"), agent("B")], [processor_edge]))
    recorded = b"".join(event.SerializeToString() for event in (await fetch_history(run)).events)
    assert state.status == "completed" and b'"used":["[redacted]"]' in recorded
    assert b"priv" not in recorded
