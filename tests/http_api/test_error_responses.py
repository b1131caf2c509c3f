"""Status codes and messages of failed requests."""

import asyncio

import httpx2
from temporalio.service import RPCError, RPCStatusCode

import perdure
from perdure.http_api.app import create_app
from perdure.http_api.dependencies import AppState
from support.graphs import agent, chain


def test_invalid_request_returns_an_error_message(api_server):
    for method, path, status, expected_message in (
        ("GET", "runs/nothing", 404, "no run 'nothing'"),
        ("GET", "runs/nothing/events", 404, "no run 'nothing'"),
        ("GET", "runs?status=odd", 400, "status:"),
        ("POST", "runs", 400, "graph:"),
    ):
        response = api_server.api.request(method, path)
        assert response.status_code == status
        assert expected_message in response.json()["error"]
    assert "NAME=VALUE" in api_server.post_run(chain(agent("A")), var=["X"]).json()["error"]


async def test_unavailable_temporal_error_returns_503(isolated_project, monkeypatch):
    async def raise_unavailable(**filters):
        raise RPCError("connection refused", RPCStatusCode.UNAVAILABLE, b"")

    async with perdure.connect() as client:
        monkeypatch.setattr(client, "runs", raise_unavailable)
        app = create_app(AppState(client, "token", "localhost", None, asyncio.Event()))
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as http:
            headers = {"Authorization": "Bearer token"}
            response = await http.get("http://localhost/api/runs", headers=headers)
    assert response.status_code == 503
    assert "connection refused" in response.json()["error"]


def test_malformed_request_error_names_the_field(api_server):
    name = api_server.project.write_file(chain(agent("A")), "plain.yaml")
    run = f"runs/{api_server.run_graph(chain(agent('A')))['run_id']}"

    def request_error(status, method, path, **options):
        response = api_server.api.request(method, path, **options)
        assert response.status_code == status
        return response.json()["error"]

    def build_json_options(text):
        return {"content": text, "headers": {"Content-Type": "application/json"}}

    assert request_error(400, "POST", "runs", data={"graph": name, "file": "a.md"}).startswith(
        "file: "
    )
    assert request_error(400, "POST", f"{run}/fork", **build_json_options('{"at":')).startswith(
        "body: "
    )
    assert request_error(
        400, "POST", f"{run}/fork", **build_json_options(r'{"at": "\ud83d"}')
    ).startswith("at: ")
    lone_surrogate = build_json_options(r'{"text": "graph: \ud83d"}')
    assert request_error(400, "PUT", "graph?name=half.yaml", **lone_surrogate).startswith("text: ")
    assert request_error(400, "POST", "graph/check?name=half.yaml", **lone_surrogate).startswith(
        "text: "
    )
    assert "no run" in request_error(404, "GET", f"{run}/diff?against=%00")
    for invalid_name in (f"{name}/inner.yaml", f"{'x' * 300}.yaml"):
        assert "another name" in request_error(
            400, "PUT", f"graph?name={invalid_name}", json={"text": "graph:"}
        )
