from support.graphs import chain, node


def test_repeated_id_with_a_different_task_is_rejected(api_server):
    form = {
        "graph": api_server.project.write_file(chain(node("A", "passthrough"))),
        "id": "repeated",
    }
    assert api_server.api.post("runs", data={**form, "task": "a"}).is_success
    response = api_server.api.post("runs", data={**form, "task": "b"})
    assert response.is_client_error
    assert "another task" in response.text
